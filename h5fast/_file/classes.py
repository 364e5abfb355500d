"""Lets the drop-in's classes pass for h5py's, and turns the objects that h5py makes into the drop-in's."""

from abc import ABCMeta
from collections.abc import Callable
from typing import Any

from h5fast._core import Origin

ADOPTERS: dict[int, Callable[[Origin, Any], Any]] = {}  # by the `id` of h5py's class


def adopt(origin: Origin | None, found: Any) -> Any:
    """`found`, an object that h5py has just made, as the `File` of `origin` hands it out."""
    adopter = ADOPTERS.get(id(type(found)))
    return found if adopter is None or origin is None else adopter(origin, found)


class StandIn(ABCMeta):
    """A class with `_stands_for` equals that class of h5py's, for libraries that look the exact class up in a dict."""

    def __hash__(cls) -> int:
        return type.__hash__(vars(cls).get("_stands_for", cls))

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is vars(cls).get("_stands_for", cls)

    # `ABCMeta` caches its answers by equality, so it would take h5py's objects for ours.
    __instancecheck__ = type.__instancecheck__
    __subclasscheck__ = type.__subclasscheck__

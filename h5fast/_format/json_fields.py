"""Makes a dataclass from a JSON object that came from a file, and so may hold anything."""

from collections.abc import Mapping
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin

Made = TypeVar("Made")


def from_json(kind: type[Made], stored: Mapping[str, Any], **others: Any) -> Made:
    """Raises TypeError unless each of `stored` has the type that its field is annotated with."""
    for name, value in stored.items():
        if not _has_type(value, kind.__annotations__.get(name)):
            raise TypeError(f"{name} cannot be {value!r:.40}")
    return kind(**stored, **others)


def _has_type(value: Any, annotation: Any) -> bool:
    container = get_origin(annotation)
    if container is None:
        return type(value) is annotation or (type(value) is int and annotation is float)
    inner = get_args(annotation)
    if container is UnionType:
        return any(_has_type(value, each) for each in inner)
    if type(value) is not container:
        return False
    members = value.values() if container is dict else value
    return set(map(type, members)) <= {inner[-1]} or all(_has_type(member, inner[-1]) for member in members)

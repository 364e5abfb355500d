"""Writes reference.md from the signatures and docstrings of h5fast's public names."""

import inspect
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import h5py

import h5fast

PAGE = Path(__file__).with_name("reference.md")
HEAD = """# Reference

Every public name, with its arguments. `make reference` writes this page from the docstrings. The other pages have the
examples, and the README explains the [terms](../README.md#terms).
"""
# `File` and `Dataset` have all of h5py's members. Of those, only these are listed, as they do more here.
EXTENDED = {"flush", "close"}


def public_names(module: ModuleType) -> Iterator[tuple[str, Any]]:
    for name in module.__all__:
        member = getattr(module, name)
        yield from public_names(member) if inspect.ismodule(member) else [(f"{module.__name__}.{name}", member)]


def parameters_of(function: Any) -> list[inspect.Parameter] | None:
    """None for a property, and for a class whose objects h5fast makes itself."""
    if inspect.isclass(function):
        if issubclass(function, Exception) or function.__name__ in ("Follower", "Recovery", "Rows"):
            return None
        function = function.__init__
    if not callable(function):
        return None
    found = inspect.signature(function).parameters.values()
    return [each.replace(annotation=each.empty) for each in found if each.name != "self"]


def members_of(owner: type) -> Iterator[tuple[str, Any]]:
    is_h5pys = issubclass(owner, h5py.HLObject)
    for name in sorted(name for name in dir(owner) if not name.startswith("_")):
        definer = next(base for base in owner.__mro__ if name in vars(base))
        if not definer.__module__.startswith("h5fast"):
            continue
        if is_h5pys and name not in EXTENDED and (hasattr(h5py.File, name) or hasattr(h5py.Dataset, name)):
            continue
        member = getattr(owner, name)
        if not inspect.ismemberdescriptor(member) and (callable(member) or inspect.isdatadescriptor(member)):
            yield name, member


def described(name: str, member: Any) -> tuple[str, str]:
    """The call, and the docstring. Raises if that is missing, or leaves out an argument."""
    text, parameters = inspect.cleandoc(member.__doc__ or ""), parameters_of(member)
    if not text:
        raise ValueError(f"{name} has no docstring")
    if missing := [each.name for each in parameters or () if f"`{each.name}" not in text]:
        raise ValueError(f"the docstring of {name} does not explain {missing}")
    return name if parameters is None else f"{name}{inspect.Signature(parameters)}", text


def page() -> str:
    parts = [HEAD]
    for name, member in public_names(h5fast):
        call, text = described(name, member)
        if inspect.isclass(member) and issubclass(member, Exception):
            call += f", a {member.__base__.__module__}.{member.__base__.__name__}".replace("builtins.", "")
        parts.append(f"## {name.removeprefix('h5fast.')}\n\n`{call}`\n\n{text}\n")
        rows = [described(*each) for each in members_of(member)] if inspect.isclass(member) else []
        if rows:
            lines = [f"| `{call}` | {' '.join(text.split())} |" for call, text in rows]
            parts.append("\n".join(["| member | meaning |", "| --- | --- |", *lines, ""]))
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")

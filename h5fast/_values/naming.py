"""Matches the arguments of a call, and the parts of a nested row, to the columns of a table."""

import dataclasses
from collections.abc import Container, Mapping, Sequence
from typing import Any

from h5fast._values.frames import refuse_described_index, with_labels
from h5fast._values.refusals import SHORT
from h5fast._values.wrappers import as_mapping, field_names

Tree = dict[str, "int | Tree"]


def flattened(row: Any, prefix: str = "") -> dict[str, Any]:
    """The leaves of nested mappings, dataclasses and named tuples, under names such as "obs/image"."""
    leaves: dict[str, Any] = {}
    for key, value in _named(row).items():
        if not isinstance(key, str):
            raise TypeError(f"expected strings as names, got {key!r}")
        for name, leaf in flattened(value, f"{prefix}{key}/").items() if is_nested(value) else [(prefix + key, value)]:
            if name in leaves:
                raise ValueError(f"the column {name!r} is named twice")
            leaves[name] = leaf
    return leaves


def is_nested(value: Any) -> bool:
    """Whether `flattened` takes `value` apart."""
    is_instance = dataclasses.is_dataclass(value) and not isinstance(value, type)
    return isinstance(value, Mapping) or _is_named_tuple(value) or (is_instance and not hasattr(value, "__array__"))


def _is_named_tuple(value: Any) -> bool:
    return isinstance(value, tuple) and hasattr(value, "_asdict")


def _named(value: Any, wanted: Container[str] = ()) -> Any:
    refuse_described_index(value, wanted)
    return value._asdict() if _is_named_tuple(value) else with_labels(as_mapping(value), wanted)


def _is_empty_group(value: Any) -> bool:
    """Whether `value` is a mapping with no leaves, such as `info={}`. `Column.like` makes no column for it."""
    return is_nested(value) and not flattened(value)


class ColumnNames:
    """The names of a table's columns. Those that are `optional` may be left out, and then get None.

    `tree` leads from each name to the number of its column: whole, or group by group.
    """

    def __init__(self, names: Sequence[str], optional: Sequence[bool]) -> None:
        self._names, self._optional = list(names), optional
        self.tree: Tree = {name: column for column, name in enumerate(names)}
        for column, name in enumerate(names):
            node: int | Tree = self.tree
            while "/" in name and isinstance(node, dict):
                group, name = name.split("/", 1)
                if isinstance(node := node.setdefault(group, {}), dict):
                    node[name] = column

    def arrange(self, positional: Sequence[Any], named: dict[str, Any]) -> list[Any]:
        """One value for each column, in their order."""
        names = self._names
        lone = positional[0] if len(positional) == 1 and not named else None
        row = _named(lone, self.tree) if lone is not None else None
        keys = field_names(row)
        if keys is not None and (len(names) > 1 or self._names_the_only_column(row, keys)):
            found: dict[int, Any] = {}
            if fault := self._match(self.tree, row, keys, "", found) or self._left_out(found):
                raise ValueError(f"expected the columns {_listed(names)}, got {_listed(keys)}: {fault}")
        else:
            found = dict(enumerate(positional))
            fault = self._match(self.tree, named, list(named), "", found) or self._left_out(found)
            if fault or len(positional) > len(names) or (isinstance(lone, tuple) and len(names) > 1):
                raise TypeError(
                    f"expected one value for each of {_listed(names)}, got {len(positional)} by position "
                    f"and {_listed(list(named))} by name{fault and ': '}{fault}; give each column as an "
                    "argument of its own, as in append(*row) or extend(*zip(*rows))"
                )
        return [found.get(column) for column in range(len(names))]

    def _names_the_only_column(self, row: Any, keys: list[Any]) -> bool:
        """Whether `row` names the table's only column. If not, it is that column's value: a record, or a Series."""
        if type(row) is dict:
            keys = [key for key in keys if key in self.tree or not _is_empty_group(row[key])]
        return keys[0] in self.tree if len(keys) == 1 else not keys and isinstance(row, Mapping)

    def _match(self, tree: Tree, row: Any, keys: list[Any], prefix: str, found: dict[int, Any]) -> str:
        """Note the value of each column in `found`. Returns what is wrong, if anything."""
        for key in keys:
            target = tree.get(key)
            if target is None and _is_empty_group(row[key]):
                continue
            if target is None:
                return f"there is no column {prefix + key if isinstance(key, str) else key!r}"
            if isinstance(target, int):
                if target in found:
                    return f"{self._names[target]!r} is given twice"
                found[target] = row[key]
            elif (group := _named(row[key], target)) is not None:
                if (inner := field_names(group)) is None:
                    return f"{prefix + key!r} is a group of columns, and got {SHORT.repr(group)}"
                if fault := self._match(target, group, inner, f"{prefix}{key}/", found):
                    return fault
        return ""

    def _left_out(self, found: dict[int, Any]) -> str:
        for column, name in enumerate(self._names):
            if column not in found and not self._optional[column]:
                return f"{name!r} is left out, and has no missing= value"
        return ""


def _listed(names: list[Any]) -> str:
    return str(names) if len(names) <= 50 else f"{str(names[:50])[:-1]}, ... {len(names)} in all]"

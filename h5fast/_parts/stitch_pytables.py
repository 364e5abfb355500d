"""What `stitch` must know of the tables of PyTables, and of those that pandas stores through it."""

import contextlib
import io
import pickle
import re
from typing import Any

import h5py

from h5fast._append.pytables import has_class, mark_indexes_dirty

# pandas keeps the names, types and time zones of a table's columns in these attributes of its group,
_OF_GROUP = ("pandas_type", "table_type", "non_index_axes", "values_cols", "levels", "info", "nan_rep", "encoding")
_OF_TABLE = ("_kind", "_dtype", "_meta")  # and in those of the table whose names end so.


def is_index(name: str) -> bool:
    """Whether the dataset `name` belongs to a table's index, which is of use only for its own part."""
    return "/_i_" in f"/{name}".rpartition("/")[0]


def why_not_joined(file: h5py.File, name: str) -> str | None:
    """For a dataset of pandas that has no meaning end to end: why all parts must have the same one."""
    if (match := re.fullmatch(r"(.+)/meta/[^/]+/meta/table", name)) and "pandas_type" in file[match[1]].attrs:
        return f"it holds categories of {match[1]!r}; give the column the same categories in every part"
    group = name.rpartition("/")[0]
    if group and "pandas_type" in file[group].attrs and "table_type" not in file[group].attrs:
        return f"pandas stored {group!r} in its fixed format, which cannot be joined; write it with format='table'"
    return None


def is_pandas_table(dataset: h5py.Dataset) -> bool:
    return bool(dataset.dtype.names) and "table_type" in dataset.parent.attrs


def check_pandas_table(name: str, model: h5py.Dataset, dataset: h5py.Dataset) -> None:
    """Refuse a table whose fields pandas would read as other columns under the attributes of `model`."""
    pairs = [(key, model.parent, dataset.parent) for key in _OF_GROUP]
    pairs += [(key, model, dataset) for key in model.attrs if key.endswith(_OF_TABLE)]
    for key, *owners in pairs:
        expected, found = (_value(owner.attrs.get(key)) for owner in owners)
        if expected != found:
            raise ValueError(
                f"{dataset.file.filename}: expected the pandas table {name!r} to have the {key} {expected}, "
                f"as in {model.file.filename}, got {found}"
            )


def update_table(dataset: h5py.Dataset) -> None:
    """If a joined `dataset` is a table, count its rows, and keep the first part's indexes from hiding the others'."""
    if dataset.id.get_type().get_class() == h5py.h5t.COMPOUND and has_class(dataset, "TABLE"):
        mark_indexes_dirty(dataset)
        if "NROWS" in dataset.attrs:
            dataset.attrs.modify("NROWS", len(dataset))


def _value(stored: Any) -> str:
    """An attribute as text. PyTables pickles lists and dicts, and equal ones may have different pickles."""
    if isinstance(stored, bytes):
        stored = bytes(stored)
        with contextlib.suppress(Exception):  # plain text, which fails in many ways
            stored = _InertUnpickler(io.BytesIO(stored)).load()
    if isinstance(stored, dict):  # `info`. An index's frequency is only a hint, which pandas checks as it reads.
        stored = {
            column: {key: value for key, value in facts.items() if key != "freq"} if isinstance(facts, dict) else facts
            for column, facts in stored.items()
        }
    return repr(stored)


class _Inert:
    """Stands for any object in a pickle, and only keeps what it was made from."""

    def __new__(cls, *arguments: object) -> "_Inert":
        self = super().__new__(cls)
        vars(self)["arguments"] = arguments
        return self

    def __call__(self, *arguments: object) -> "_Inert":
        return _Inert(self, *arguments)

    def __setstate__(self, state: object) -> None:
        vars(self)["state"] = state

    def __repr__(self) -> str:
        return f"{type(self).__name__}{tuple(vars(self).values())}"


class _InertUnpickler(pickle.Unpickler):
    """Imports nothing and runs no code that the file names."""

    def find_class(self, module: str, name: str) -> type:
        return type(name, (_Inert,), {})

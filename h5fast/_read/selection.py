"""Which datasets a name stands for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import h5py
import numpy as np

from h5fast._format.catalogue import Catalogue
from h5fast._format.entry import Entry, join
from h5fast._read.identity import SAMPLED
from h5fast._read.members import extent_of, leads_out

ColumnPaths = dict[str | None, str]  # the path of each dataset by its key in a batch; None for a lone one


class NoSuchStreamError(KeyError):
    def __str__(self) -> str:
        return str(self.args[0])


@dataclass
class Selection:
    """`counted` are the datasets with an entry for each row. The shortest tells how many rows are whole."""

    columns: ColumnPaths
    counted: list[str]
    ragged: Mapping[str, Sequence[str]] = field(default_factory=dict)  # as in an Entry
    stream: Entry | None = None  # None in another program's file
    times: "dict[str, np.dtype[Any] | None]" = field(default_factory=dict)  # each `time_dtype`, once it is known
    others: ColumnPaths = field(default_factory=dict)  # the stream's columns, chosen or not

    def path_of(self, key: object, file: str, name: str) -> str:
        """The dataset of a column, which need not be among those chosen. None is a lone dataset's."""
        if key is not None and not isinstance(key, str):
            raise TypeError(f"expected the name of a column, got {key!r}")
        if None in self.columns and key == name.rpartition("/")[2]:
            return self.columns[None]
        if key and not self.stream and None not in self.columns:
            return join(name, key)
        return _narrowed(self.others, [key], file, name)[key]


def select(file: h5py.File, catalogue: Catalogue | None, name: str, keys: Sequence[str] | None) -> Selection:
    """What `name` means in `file`, narrowed to the columns `keys`."""
    joined = _joined_one_by_one(catalogue, name) if catalogue else []
    if catalogue and not joined:
        stream, columns = _in_run(file, catalogue, name)
        counted = [path for path in stream.paths if path not in stream.ragged]
        return Selection(_narrowed(columns, keys, file.filename, name), counted, stream.ragged, stream, others=columns)
    found = _in_other_file(file, name, keys or joined)
    columns = _narrowed(found, keys, file.filename, name)
    for path in columns.values():
        if place := leads_out(file, path):
            raise ValueError(
                f"{file.filename}: {path!r} is a link into {place.path}; read it by itself, "
                "or name the others in columns="
            )
        if not catalogue and file[path].is_virtual:
            raise ValueError(f"{file.filename}: {path!r} is virtual; read the files that it shows, or stitch them")
    return Selection(columns, list(columns.values()), others=found)


def _joined_one_by_one(catalogue: Catalogue, name: str) -> list[str]:
    """A stitched master of other writers' files has a stream for each dataset. These are those in the group `name`."""
    is_of_runs = any(not identity.startswith(SAMPLED) for identity in catalogue.parts.values())
    if catalogue.kind != "stitched" or is_of_runs or name in catalogue.streams:
        return []
    lone = [
        each.name.rpartition("/") for each in catalogue.entries.values() if each.columns is None and not each.ragged
    ]
    return [key for group, _, key in lone if group == name]


def _in_run(file: h5py.File, catalogue: Catalogue, name: str) -> tuple[Entry, ColumnPaths]:
    """The stream that `name` is or belongs to, and the columns that it stands for."""
    if stream := catalogue.find(file, name):
        return stream, stream.column_paths
    if name in (owners := catalogue.owners):
        return owners[name], {None: name}
    if (member := _member(file, name)) is not None:  # perhaps another name for a stream, or for some of its columns
        known = {file.get(path or "/"): path for path in [*owners, *catalogue.streams]}
        if member in known:
            return _in_run(file, catalogue, known[member])
        keys = member if isinstance(member, h5py.Group) else ()
        linked = {key: known.get(_member(file, join(name, key))) for key in keys if isinstance(key, str)}
        columns: ColumnPaths = {key: path for key, path in linked.items() if path in owners and path != join(name, key)}
        if len(streams := {owners[path] for path in columns.values()}) == 1:
            return streams.pop(), columns
    names = list(catalogue.streams)
    listed = f"{names[:20]} and {len(names) - 20} more" if len(names) > 20 else names
    raise NoSuchStreamError(f"{file.filename} has no stream {name!r}; its streams are {listed}")


def _in_other_file(file: h5py.File, name: str, keys: Sequence[str] | None) -> ColumnPaths:
    """A dataset, or those of a group. Unless `keys` names them, those that cannot grow pass for metadata."""
    member = _member(file, name)
    if extent_of(member):
        return {None: name}
    extents = {}
    for key in (keys or member) if isinstance(member, h5py.Group) else ():
        if (
            isinstance(key, str)
            and (extent := extent_of(file.get(path := join(name, key))))
            and not _is_dimension(file, path)
        ):
            extents[key] = extent
    if not extents and not (keys and isinstance(member, h5py.Group)):
        raise NoSuchStreamError(f"{file.filename} has no stream {name!r}")
    growing = [key for key, (rows, most) in extents.items() if rows != most or keys]
    return {key: join(name, key) for key in growing or extents}


def _is_dimension(file: h5py.File, name: str) -> bool:
    """netCDF-4 stands a dataset in for a dimension that has no variable. It holds no values, and need not grow."""
    label = getattr(_member(file, name), "attrs", {}).get("NAME")
    return isinstance(label, bytes) and label.startswith(b"This is a netCDF dimension but not a netCDF variable")


def _member(file: h5py.File, name: str) -> Any:
    return None if leads_out(file, name) else file.get(name or "/")


def _narrowed(columns: ColumnPaths, keys: Sequence[str | None] | None, file: str, name: str) -> ColumnPaths:
    if keys is None:
        return columns
    if unknown := [key for key in keys if key not in columns]:
        known = "it is a single dataset" if None in columns else f"it has {list(columns)}"
        raise NoSuchStreamError(f"{file}: {name!r} has no column {unknown[0]!r}; {known}")
    return {key: columns[key] for key in keys}

"""Which datasets a follower reads, and how their stored rows become a batch."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from h5fast._format.catalogue import Catalogue
from h5fast._format.entry import Entry, join
from h5fast._read.blocks import chunks_per_row, read_rows
from h5fast._read.members import extent_of, leads_out
from h5fast._values.conventions import as_times, time_dtype
from h5fast._values.ragged import ragged_rows

BATCH_BYTES = 2**23
BATCH_CHUNKS = 2**12  # tiny chunks cost time rather than bytes, and one poll should be short
OBJECT_BYTES = 128  # about what Python takes for one ragged row, beside its values

Columns = dict[str | None, str]  # the path of each dataset by its key in a batch; None for a lone one


class NoSuchStreamError(KeyError):
    def __str__(self) -> str:
        return str(self.args[0])


@dataclass
class Selection:
    """`counted` are the datasets with an entry for each row. The shortest tells how many rows are whole."""

    columns: Columns
    counted: list[str]
    ragged: Mapping[str, Sequence[str]] = field(default_factory=dict)  # as in an Entry
    stream: Entry | None = None  # None in another program's file

    def open(self, file: h5py.File, home: Entry | None) -> "Rows":
        """`home` is the stream as `file` has it now, which may be under other names."""
        if not (self.stream and home):
            return Rows(self, file, {}, {})
        paths = {path: home.path_of[self.stream.origin(path)] for path in (*self.counted, *self.ragged)}
        return Rows(self, file, paths, {path: home.bounds_of(paths[path])[0] for path in self.ragged})


def select(file: h5py.File, catalogue: Catalogue | None, name: str, keys: Sequence[str] | None) -> Selection:
    """What `name` means in `file`, narrowed to the columns `keys`."""
    if catalogue:
        stream, columns = _in_run(file, catalogue, name)
        counted = [path for path in stream.paths if path not in stream.ragged]
        return Selection(_narrowed(columns, keys, file, name), counted, stream.ragged, stream)
    columns = _narrowed(_in_other_file(file, name, keys), keys, file, name)
    for path in columns.values():
        if place := leads_out(file, path):
            raise ValueError(
                f"{file.filename}: {path!r} is a link into {place.path}; follow it by itself, "
                "or name the others in columns="
            )
    return Selection(columns, list(columns.values()))


def _in_run(file: h5py.File, catalogue: Catalogue, name: str) -> tuple[Entry, Columns]:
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
        columns: Columns = {key: path for key, path in linked.items() if path in owners and path != join(name, key)}
        if len(streams := {owners[path] for path in columns.values()}) == 1:
            return streams.pop(), columns
    names = list(catalogue.streams)
    listed = f"{names[:20]} and {len(names) - 20} more" if len(names) > 20 else names
    raise NoSuchStreamError(f"{file.filename} has no stream {name!r}; its streams are {listed}")


def _in_other_file(file: h5py.File, name: str, keys: Sequence[str] | None) -> Columns:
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


def _narrowed(columns: Columns, keys: Sequence[str] | None, file: h5py.File, name: str) -> Columns:
    if keys is None:
        return columns
    if unknown := [key for key in keys if key not in columns]:
        known = "it is a single dataset" if None in columns else f"it has {list(columns)}"
        raise NoSuchStreamError(f"{file.filename}: {name!r} has no column {unknown[0]!r}; {known}")
    return {key: columns[key] for key in keys}


class Rows:
    """The rows of a selection in one look at one file. `length` counts those that are whole.

    `lacking` names a dataset of values that is shorter than its index says, as it may be in the middle of a flush.
    """

    def __init__(
        self, selection: Selection, file: h5py.File, paths: Mapping[str, str], starts: Mapping[str, int]
    ) -> None:
        """`paths` has the place of each dataset in `file`, and `starts` the ragged values before that file."""
        self._columns, self._ragged, self._starts = selection.columns, selection.ragged, starts
        self._datasets = {path: file[paths.get(path, path)] for path in (*selection.counted, *selection.ragged)}
        for path, dataset in self._datasets.items():
            if dataset.is_virtual and not (selection.stream and selection.stream.replaced):
                raise ValueError(f"{file.filename}: {path!r} is virtual; follow the files that it shows")
        self.length = min(len(self._datasets[path]) for path in selection.counted)
        self.lacking: str | None = None
        for path in self._ragged:
            self._keep_rows_with_values(path)

    def _keep_rows_with_values(self, path: str) -> None:
        held = len(self._datasets[path])
        while self.length and self._bounds(path, self.length, self.length)[0] > held:
            start = max(0, self.length - BATCH_CHUNKS)
            self.length = start + int(np.count_nonzero(self._bounds(path, start, self.length)[1:] <= held))
            self.lacking = path

    def _bounds(self, path: str, start: int, stop: int) -> NDArray[np.int64]:
        """Where in this file's values row `start` begins, and then where each row up to `stop` ends."""
        index = self._datasets[self._ragged[path][0]]
        ends = read_rows(index, max(0, start - 1), stop).astype("i8") - self._starts.get(path, 0)
        bounds = ends if start else np.concatenate([[0], ends])
        if bounds[0] < 0 or (bounds[1:] < bounds[:-1]).any():
            raise OSError(f"{index.file.filename}: the index {index.name!r} is damaged, as its entries decrease")
        return bounds

    def read(self, start: int) -> tuple[Any, int]:
        """The batch that starts at row `start`, and its number of rows."""
        paths = list(self._columns.values())
        ragged = [path for path in paths if path in self._ragged]
        plain = [self._ragged[path][0] if path in ragged else path for path in paths]
        share = sum(_share_of_a_batch(self._datasets[path]) for path in plain)
        share += len(ragged) * OBJECT_BYTES / BATCH_BYTES
        stop = min(self.length, start + max(1, int(1 / max(share, 1 / BATCH_BYTES))))
        bounds = {path: self._bounds(path, start, stop) for path in ragged}
        if ragged:
            shares = share * np.arange(1, stop - start + 1)
            for path, each in bounds.items():
                shares += (each[1:] - each[0]) * _share_of_a_batch(self._datasets[path])
            stop = start + max(1, int(np.searchsorted(shares, 1, "right")))
        batch = {
            key: self._split(path, bounds[path][: stop - start + 1]) if path in bounds else self._get(path, start, stop)
            for key, path in self._columns.items()
        }
        return batch.get(None, batch), stop - start

    def _get(self, path: str, start: int, stop: int) -> NDArray[Any]:
        return as_times(read_rows(self._datasets[path], start, stop), time_dtype(self._datasets[path]))

    def _split(self, path: str, bounds: NDArray[np.int64]) -> NDArray[Any]:
        first, last = int(bounds[0]), int(bounds[-1])
        return ragged_rows(self._get(path, first, last), bounds[1:], first, self._ragged[path][1])


def _share_of_a_batch(dataset: h5py.Dataset) -> float:
    """The fraction of a batch that one row of `dataset` takes up."""
    row_bytes = math.prod(dataset.shape[1:]) * dataset.dtype.itemsize
    return max(row_bytes / BATCH_BYTES, chunks_per_row(dataset) / BATCH_CHUNKS)

"""Training shards for Caffe's HDF5Data layer, which MATLAB reads too."""

import math
import os
import re
from collections.abc import Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING

import h5py
from h5py import h5f, h5z

from h5fast._append.appender import TableAppender, column_names
from h5fast._append.columns import Column
from h5fast._append.options import Options
from h5fast._append.pipeline import assemble
from h5fast._append.stream import Stream
from h5fast._arguments import one_of, optional_count
from h5fast._core import Sink, compiled_methods
from h5fast._format.overlay import Overlay
from h5fast._os.drafts import Draft, put_file
from h5fast._os.durability import Durability
from h5fast._os.files import StrPath, exists, resolve
from h5fast._os.locks import Lock, claim
from h5fast._runs.open_file import OpenFile
from h5fast._runs.series import Series, part_name, parts_in
from h5fast._runs.streams import Streams

__all__ = ["ShardWriter"]

_MOST_ELEMENTS = 2**31 - 1  # of a blob
_FILTERS = {h5z.FILTER_DEFLATE, h5z.FILTER_SHUFFLE, h5z.FILTER_FLETCHER32}


class ShardWriter(TableAppender):
    """Writes rows to numbered shards beside `list_path`, and lists each there once it is finished.

    A shard ends at `rows_per_file` rows, or when its rows take `bytes_per_file` uncompressed. `mode`
    is "x" (a new list), "w" (replace the list and its shards) or "a" (add shards).
    """

    __slots__ = ()

    def __init__(
        self,
        list_path: StrPath,
        columns: Mapping[str, Column],
        mode: str = "x",
        *,
        rows_per_file: int | None = None,
        bytes_per_file: int | None = 2**30,
    ) -> None:
        one_of("mode", mode, ("x", "w", "a"))
        spelled = os.fsdecode(list_path)
        if re.search(r"\s", spelled, re.ASCII):
            raise ValueError(f"Caffe splits its list at white space, so it cannot find shards at {spelled!r}")
        names = column_names(columns)
        for name in names:
            _check_column(name, columns[name])
        with ExitStack() as undo:
            streams = Streams({"/": columns})
            undo.callback(streams.close)
            rows = _shard_rows(streams, rows_per_file, bytes_per_file)
            shelf = _List(spelled, streams, mode, undo)
            sink = Sink(shelf.earlier)
            stream = Stream(names, list(streams.layouts.values()), [columns[name].strict for name in names], sink)
            store = Series(shelf, [sink], rows, None)
            undo.pop_all()
        lease, (buffer,) = assemble(f"the ShardWriter of {spelled}", store, Options(), [stream])
        self._attach(lease, buffer, names)


if not TYPE_CHECKING:
    ShardWriter.append, ShardWriter.extend = compiled_methods(ShardWriter, table=True)


def _check_column(name: str, column: Column) -> None:
    if "/" in name:
        raise ValueError(f"Caffe looks for datasets in the root group only, so {name!r} cannot be one")
    if isinstance(column, Column) and (column.dtype.kind not in "iuf" or column.dtype.metadata):
        raise TypeError(f"column {name!r}: Caffe reads only integers and floats, not {column.dtype}")
    if isinstance(column, Column) and column.ragged:
        raise TypeError(f"column {name!r}: Caffe reads only rows of one size, not {column}")


def _shard_rows(streams: Streams, rows_per_file: int | None, bytes_per_file: int | None) -> int:
    rows, size = (optional_count("rows_per_file", rows_per_file), optional_count("bytes_per_file", bytes_per_file))
    limits = [rows] if rows else []
    if size:
        limits.append(max(1, size // sum(layout.row_bytes for layout in streams.layouts.values())))
    for name, layout in streams.layouts.items():
        if any(number not in _FILTERS for number, _ in layout.filters):
            raise ValueError(f"column {name!r}: Caffe can undo only gzip, shuffle and fletcher32")
        elements = math.prod(layout.dims)
        if (rows or 1) * elements > _MOST_ELEMENTS:
            raise ValueError(
                f"column {name!r}: Caffe loads at most {_MOST_ELEMENTS} elements from a shard, "
                f"and {rows or 1} rows hold {(rows or 1) * elements}"
            )
        limits.append(_MOST_ELEMENTS // elements)
    return min(limits)


class _List:
    """The shelf of shards. A shard keeps a hidden name until it is finished."""

    def __init__(self, spelled: str, streams: Streams, mode: str, undo: ExitStack) -> None:
        self._streams = streams
        self._spelled = os.path.splitext(spelled)[0]
        self._folder = os.path.realpath(os.path.dirname(spelled))
        self._stem = os.path.basename(self._spelled)
        self._path = resolve(spelled)
        self._template = streams.image(self._path, None, None, h5f.LIBVER_EARLIEST)
        os.makedirs(self._folder, exist_ok=True)
        old = claim(self._path, mode)
        if old:
            undo.callback(old.release)
        lines = os.fsdecode(Overlay(old.fd).image()).split() if old else []
        shards = parts_in(self._folder, self._stem, ".h5")
        listed = {os.path.basename(line) for line in lines}
        for shard in shards.values():
            if os.path.basename(shard) not in listed:
                raise exists(shard, f"the file is named like a shard of {spelled}, which does not list it")
        self._lines = lines if mode == "a" else []
        self._next = max(shards, default=-1) + 1 if mode == "a" else 0
        self.earlier = sum(self._rows_in(line) for line in self._lines)
        self._lock: Lock = put_file(self._path, self._text(), Durability(), replace=old is not None)
        self._shown = len(self._lines)
        undo.callback(self._lock.release)
        if old:
            old.release()
        for shard in shards.values() if mode == "w" else ():
            os.unlink(shard)

    def _rows_in(self, line: str) -> int:
        beside = os.path.join(self._folder, os.path.basename(line))
        with h5py.File(beside if os.path.exists(beside) else line) as file:
            if self._streams.check(file, None):
                raise ValueError(f"{line} lacks the columns {list(self._streams.columns)}")
            return len(file[next(iter(self._streams.columns))])

    def _text(self) -> bytes:
        return os.fsencode("".join(f"{line}\n" for line in self._lines))

    def begin(self) -> OpenFile:
        self._draft = Draft(os.path.join(self._folder, part_name(self._stem, ".h5", self._next)), self._template)
        with self._draft.or_drop():
            return OpenFile(self._draft, self._streams, swmr=False)

    def end(self, part: OpenFile) -> None:
        if any(part.rows.values()):
            self._draft.publish(Durability(), replace=False)
            self._lines.append(part_name(self._spelled, ".h5", self._next))
            self._next += 1
        self._draft.drop()

    def show(self, closing: bool) -> None:
        if self._shown != len(self._lines):
            self._lock, old = put_file(self._path, self._text(), Durability(), replace=True), self._lock
            old.release()
            self._shown = len(self._lines)

    def finish(self) -> None:
        pass

    def release(self) -> None:
        self._streams.close()
        self._lock.release()

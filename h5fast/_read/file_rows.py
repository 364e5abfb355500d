"""The rows of a stream in one file, decoded."""

import errno
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from h5fast._core import split_rows
from h5fast._format.entry import Entry
from h5fast._read.arrays import Array, Numbers
from h5fast._read.blocks import chunks_per_row
from h5fast._read.joined import array_in
from h5fast._read.selection import Selection
from h5fast._read.views import FileView, OpenParts
from h5fast._values.conventions import as_times, time_dtype

BATCH_BYTES = 2**23
BATCH_CHUNKS = 2**12  # tiny chunks cost time rather than bytes, and one poll should be short
OBJECT_BYTES = 128  # about what Python takes for one ragged row, beside its values

ByColumn = dict[str | None, Any]  # by the keys of a selection


class FixedColumn:
    """A column with an element of `values` for each row."""

    def __init__(self, values: Array, times: "np.dtype[Any] | None") -> None:
        self.values, self.counted, self._times = values, values, times
        self.row = values.row if times is None else None

    def read(self, start: int, stop: int) -> NDArray[Any]:
        return as_times(self.values.read(start, stop), self._times)

    def take(self, rows: Numbers) -> NDArray[Any]:
        return as_times(self.values.take(rows), self._times)


class RaggedColumn:
    """`counted` is its index, which counts from `start`: the values that the run has before this file."""

    def __init__(self, values: Array, times: "np.dtype[Any] | None", index: Array, start: int, form: str) -> None:
        self.values, self.counted, self.form = values, index, form
        self._times, self._start = times, start
        self.row = None

    def read(self, start: int, stop: int) -> NDArray[Any]:
        bounds = self.bounds(start, stop)
        first, last = int(bounds[0]), int(bounds[-1])
        self._check_end(last)
        return split_rows(as_times(self.values.read(first, last), self._times), bounds[1:] - first, self.form)

    def take(self, rows: Numbers) -> NDArray[Any]:
        entries = self.counted.take(np.concatenate([np.maximum(rows - 1, 0), rows])).astype("i8") - self._start
        starts, stops = np.where(rows > 0, entries[: len(rows)], 0), entries[len(rows) :]
        self._check_order(starts, stops)
        self._check_end(stops.max(initial=0))
        values = as_times(self.values.gather(starts, stops), self._times)
        return split_rows(values, np.cumsum(stops - starts), self.form)

    def bounds(self, start: int, stop: int) -> Numbers:
        """Where in this file's values row `start` begins, and then where each row up to `stop` ends."""
        ends = self.counted.read(max(0, start - 1), stop).astype("i8") - self._start
        bounds = ends if start else np.concatenate([np.zeros(1, "i8"), ends])
        self._check_order(bounds[:-1] if stop > start else bounds, bounds[1:] if stop > start else bounds)
        return bounds

    def no_values(self) -> NDArray[Any]:
        return as_times(self.values.blank(0), self._times)

    def _check_order(self, starts: Numbers, stops: Numbers) -> None:
        if ((starts < 0) | (stops < starts)).any():
            index = self.counted.dataset
            raise OSError(f"{index.file.filename}: the index {index.name!r} is damaged, as its entries decrease")

    def _check_end(self, end: int) -> None:
        if end > self.values.length:
            raise self.lacks_values()

    def lacks_values(self) -> OSError:
        values = self.values.dataset
        return OSError(errno.EBADMSG, f"{values.name!r} has fewer values than its index says", values.file.filename)


ColumnReader = FixedColumn | RaggedColumn


class FileRows:
    """The rows of a selection in one view of one file. A dataset is opened when it is first needed.

    `home` is the stream as that file has it, which may be under other names.
    """

    def __init__(self, selection: Selection, opened: FileView, home: Entry | None, parts: OpenParts) -> None:
        self.opened, self._selection, self._home, self._parts = opened, selection, home, parts
        self._by_path: dict[str, ColumnReader] = {}
        self.lacking: RaggedColumn | None = None  # see `count`

    def _place(self, path: str) -> str:
        stream = self._selection.stream
        return self._home.path_of[stream.origin(path)] if stream and self._home else path

    def _array(self, path: str) -> Array:
        return array_in(self.opened, self._place(path), self._parts)

    def column(self, path: str) -> ColumnReader:
        """By its path in the selection."""
        if path not in self._by_path:
            values, times = self._array(path), self._selection.times
            if path not in times:
                times[path] = time_dtype(values.dataset)
            if path in self._selection.ragged:
                index, form = self._selection.ragged[path]
                start = self._home.bounds_of(self._place(path))[0] if self._home else 0
                self._by_path[path] = RaggedColumn(values, times[path], self._array(index), start, form)
            else:
                self._by_path[path] = FixedColumn(values, times[path])
        return self._by_path[path]

    @cached_property
    def columns(self) -> Mapping[str | None, ColumnReader]:
        return {key: self.column(path) for key, path in self._selection.columns.items()}

    @cached_property
    def held(self) -> int:
        """The rows that the chosen columns have."""
        return min(column.counted.length for column in self.columns.values())

    def count(self) -> int:
        """The rows that are whole, in all columns.

        Sets `lacking` to a column with fewer values than its index says, as it may be in the middle of a flush.
        """
        length = min(self._array(path).length for path in self._selection.counted)
        for column in map(self.column, self._selection.ragged):
            assert isinstance(column, RaggedColumn)
            while length and column.bounds(length, length)[0] > column.values.length:
                start = max(0, length - BATCH_CHUNKS)
                length = start + int(np.count_nonzero(column.bounds(start, length)[1:] <= column.values.length))
                self.lacking = column
        return length

    @cached_property
    def row(self) -> Callable[[int], ByColumn]:
        """A function that reads one row. It binds all it needs, as each lookup would cost as much as a read."""
        readers = [(key, column.row or partial(_one_row, column)) for key, column in self.columns.items()]
        check = self.opened.check

        def row(number: int) -> ByColumn:
            found = {}
            for key, read in readers:
                found[key] = read(number)
            check()
            return found

        return row

    def read(self, start: int, stop: int) -> ByColumn:
        found = {key: column.read(start, stop) for key, column in self.columns.items()}
        self.opened.check()
        return found

    def take(self, rows: Numbers) -> ByColumn:
        found = {key: column.take(rows) for key, column in self.columns.items()}
        self.opened.check()
        return found

    def end_of_batch(self, start: int, stop: int) -> int:
        """Where a batch of bounded size ends that begins at `start`. It has one row or more, up to `stop`."""
        ragged = [column for column in self.columns.values() if isinstance(column, RaggedColumn)]
        share = sum(_share_of_a_batch(column.counted) for column in self.columns.values())
        share += len(ragged) * OBJECT_BYTES / BATCH_BYTES
        stop = min(stop, start + max(1, int(1 / max(share, 1 / BATCH_BYTES))))
        if not ragged:
            return stop
        shares = share * np.arange(1, stop - start + 1)
        for column in ragged:
            bounds = column.bounds(start, stop)
            shares += (bounds[1:] - bounds[0]) * _share_of_a_batch(column.values)
        return start + max(1, int(np.searchsorted(shares, 1, "right")))


def _one_row(column: ColumnReader, row: int) -> Any:
    return column.read(row, row + 1)[0]


def _share_of_a_batch(array: Array) -> float:
    """The fraction of a batch that one row of `array` takes up."""
    return max(array.row_bytes / BATCH_BYTES, chunks_per_row(array.dataset) / BATCH_CHUNKS)

"""`read`: the rows of a stream by their numbers."""

import operator
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np

from h5fast._append.exiting import finished_before_exit
from h5fast._errors import FileBusyError
from h5fast._h5py import phil
from h5fast._os.files import StrPath
from h5fast._read import export
from h5fast._read.arrays import Numbers
from h5fast._read.file_rows import ByColumn, FileRows
from h5fast._read.search import Search
from h5fast._read.source import Retries, RowMap, Source
from h5fast._values.refusals import SHORT

T = TypeVar("T")

RETRY_SECONDS = 1.0  # for a live file that cannot be read
OVERTAKEN_SECONDS = 10.0  # for one whose writer changes it faster than it is read


def read(path: StrPath, stream: str, columns: Iterable[str] | None = None) -> "Rows":
    """The rows that `stream` has now in the run at `path`, which may be live, killed or closed.

    `columns` names those to read. `path` may also be one part, a stitched master, or another writer's file.
    """
    source = Source(path, stream, columns)
    try:
        row_map = _patiently(source, source.find_rows)
        if row_map.damage:
            raise row_map.damage
    except BaseException:
        source.release()
        raise
    return Rows(source, row_map, row_map.bounds[0], row_map.bounds[-1], owns_files=True)


def _patiently(source: Source, work: Callable[..., T], *arguments: Any) -> T:
    """Do `work`, and again with new views of the files if a writer got in its way.

    h5py's lock guards the source: every read needs that anyway, and a fork never finds it taken.
    """
    retries = Retries()
    while True:
        try:
            with finished_before_exit(), phil, source.explaining_errors():
                return work(*arguments)
        except Exception as error:
            is_overtaken = isinstance(error, BlockingIOError) and not isinstance(error, FileBusyError)
            may_pass = source.may_be_live and not isinstance(error, FileNotFoundError)
            if not retries.allow(error, OVERTAKEN_SECONDS if is_overtaken else RETRY_SECONDS * may_pass):
                raise
        time.sleep(min(0.01, 0.0002 * (retries.failures - 1) ** 2))


class Rows:
    """What `read` returns: a sequence of rows. It can be pickled, used after a fork, and shared by threads."""

    def __init__(self, source: Source, row_map: RowMap, start: int, stop: int, owns_files: bool = False) -> None:
        assert source.selection
        self._source: Source | None = source
        self._map, self._start, self._stop, self._owns_files = row_map, start, stop, owns_files
        self._path, self._name, self._keys = source.path, source.name, list(source.selection.columns)

    def __len__(self) -> int:
        return self._stop - self._start

    @property
    def columns(self) -> list[str] | None:
        """The keys of a row or a batch; None where that is a plain value or an array."""
        return [key for key in self._keys if key is not None] or None

    @property
    def first(self) -> int:
        """The number of `rows[0]` in the whole run."""
        return self._map.earlier + self._start

    def __getitem__(self, index: Any) -> Any:
        """One row for an integer `index`. A batch for a slice, a list of integers or a mask."""
        source = self._source or self._refuse_closed()
        if type(index) is int or (isinstance(index, np.integer) and index.dtype.kind != "m"):
            length, row = self._stop - self._start, int(index)
            if not -length <= row < length:
                raise self._out_of_range(row)
            row += self._start if row >= 0 else self._stop
            try:  # once without the cost of `_patiently`
                with phil:
                    if (recent := source.recent) and recent[0] <= row < recent[1]:
                        found = recent[2](row - recent[0])
                    else:
                        found = source.row(self._map, row)
            except Exception:
                with phil:
                    source.forget()
                found = _patiently(source, source.row, self._map, row)
        elif isinstance(index, slice):
            rows = self._range(index)
            if rows.step == 1:
                found = _patiently(source, self._read, source, rows.start, max(rows.start, rows.stop))
            else:
                found = _patiently(source, self._take, source, np.arange(rows.start, rows.stop, rows.step, dtype="i8"))
        elif (numbers := self._numbers(index)).ndim:
            found = _patiently(source, self._take, source, numbers + self._start)
        else:
            return self[int(numbers)]
        return found.get(None, found)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def between(self, column: str | None, low: Any = None, high: Any = None) -> "Rows":
        """The rows whose `column` is at least `low` and less than `high`. It must never fall. None is no bound."""
        source = self._source or self._refuse_closed()
        assert source.selection
        path = source.selection.path_of(column, source.path, source.name)

        def search() -> tuple[int, int]:
            return Search(source, self._map, path, self._start, self._stop).between(low, high)

        return Rows(source, self._map, *_patiently(source, search))

    def to_pandas(self) -> Any:
        """All the rows as a `pandas.DataFrame`, in which gaps are nulls."""
        return export.to_pandas(self._fields())

    def to_arrow(self) -> Any:
        """All the rows as a `pyarrow.Table`, in which gaps are nulls."""
        return export.to_arrow(self._fields())

    def close(self) -> None:
        """Release the files. Rows that `between` gave stay usable, and open them again if they need to."""
        source, self._source = self._source, None
        if source and self._owns_files:
            with finished_before_exit(), phil:
                source.release()

    def __enter__(self) -> "Rows":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return Rows, (self._source or self._refuse_closed(), self._map, self._start, self._stop, True)

    def __repr__(self) -> str:
        return f"<h5fast.Rows of {self._name!r} in {self._path!r}: {len(self)} from row {self.first} on>"

    # Indexes

    def _refuse_closed(self) -> Source:
        raise ValueError(f"these rows of {self._name!r} in {self._path} are closed")

    def _out_of_range(self, row: int) -> IndexError:
        return IndexError(f"row {row} is out of range for the {len(self)} rows of {self._name!r}")

    def _range(self, index: slice) -> range:
        try:
            return range(self._start, self._stop)[index]
        except TypeError:
            raise TypeError(f"expected a slice of integers, got {index!r}; between() finds rows by value") from None

    def _numbers(self, index: Any) -> Numbers:
        """The rows that `index` names, counted from the first of these."""
        try:
            numbers = np.asarray(None if isinstance(index, tuple) else index)
        except ValueError:
            numbers = np.asarray(None)
        if numbers.dtype == bool and numbers.ndim == 1:
            if len(numbers) != len(self):
                raise IndexError(f"expected a mask of {len(self)} rows, got one of {len(numbers)}")
            return np.flatnonzero(numbers).astype("i8")
        is_huge = numbers.dtype == object and all(hasattr(each, "__index__") for each in numbers.flat)
        if numbers.ndim > 1 or (numbers.size and numbers.dtype.kind not in "iu" and not is_huge):
            advice = "; to read one column, pass columns= to read()" * isinstance(index, str)
            raise TypeError(f"expected an integer, a slice, or a list of integers, got {SHORT.repr(index)}{advice}")
        for row in map(operator.index, (numbers.min(), numbers.max()) if numbers.size else ()):
            if not -len(self) <= row < len(self):
                raise self._out_of_range(row)
        return np.asarray(numbers.astype("i8") % max(1, len(self)))

    # Reads, by the row numbers of the `RowMap`

    def _rows_in(self, source: Source, place: int) -> FileRows:
        bounds = self._map.bounds
        return source.rows_in(self._map.parts[place], bounds[place + 1] - bounds[place])

    def _read(self, source: Source, start: int, stop: int) -> ByColumn:
        if start == stop:
            return source.rows_in(None).read(0, 0)
        bounds, found = self._map.bounds, dict[str | None, Any]()
        for place in range(self._map.place_of(start), self._map.place_of(stop - 1) + 1):
            low, high = max(start, bounds[place]), min(stop, bounds[place + 1])
            piece = self._rows_in(source, place).read(low - bounds[place], high - bounds[place])
            found = _entered(found, stop - start, slice(low - start, high - start), piece)
        return found

    def _take(self, source: Source, rows: Numbers) -> ByColumn:
        if not len(rows):
            return self._read(source, 0, 0)
        bounds, found = self._map.bounds, dict[str | None, Any]()
        if len(bounds) == 2:
            return self._rows_in(source, 0).take(rows - bounds[0])
        places = np.searchsorted(bounds, rows, "right") - 1
        order = np.argsort(places, kind="stable")
        for group in np.split(order, np.flatnonzero(np.diff(places[order])) + 1):
            place = int(places[group[0]])
            found = _entered(found, len(rows), group, self._rows_in(source, place).take(rows[group] - bounds[place]))
        return found

    def _fields(self) -> list[export.Field]:
        source = self._source or self._refuse_closed()

        def fields() -> list[export.Field]:
            batch = self._read(source, self._start, self._stop)
            model = self._rows_in(source, self._map.place_of(self._stop - 1)) if self else source.rows_in(None)
            lone = self._name.rpartition("/")[2]
            return [field for key in batch for field in export.fields(key, lone, batch[key], model.columns[key])]

        return _patiently(source, fields)


def _entered(batch: ByColumn, length: int, places: Any, piece: ByColumn) -> ByColumn:
    """A batch of `length` rows, with those of one part at `places`. It is empty before the first part."""
    for key, rows in piece.items():
        if len(rows) == length:
            return piece
        if key not in batch:
            batch[key] = np.empty((length, *rows.shape[1:]), rows.dtype)
        batch[key][places] = rows
    return batch

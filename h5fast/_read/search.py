"""Finds rows by the value of a column that never falls."""

import bisect
import datetime
import math
import numbers
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from h5fast._read.file_rows import FixedColumn
from h5fast._read.selection import NoSuchStreamError
from h5fast._read.source import RowMap, Source

STRETCH = 1024  # so many rows cost about as much to read as one
GUESSES = 3  # of the part, from the rate at which the values rise; after these, every other step halves

_SECONDS = {"W": 604800, "D": 86400, "h": 3600, "m": 60, "s": 1} | {
    unit: Fraction(1, 1000**power) for power, unit in enumerate(["ms", "us", "ns", "ps", "fs", "as"], 1)
}


class Search:
    """One search among the rows from `start` to `stop`, in the column at `path`.

    It keeps each value that it has seen, as a Python number, and checks it against its neighbours among those.
    To open a part costs far more than to read from it, so it guesses the part, and goes around any that are missing.
    """

    def __init__(self, source: Source, row_map: RowMap, path: str, start: int, stop: int) -> None:
        self._source, self._map, self._path, self._start, self._stop = source, row_map, path, start, stop
        self._rows: list[int] = []
        self._values: list[Any] = []
        self._missing: dict[int, FileNotFoundError] = {}  # by place in the `RowMap`
        self._dtype: np.dtype[Any] | None = None

    def between(self, low: Any, high: Any) -> tuple[int, int]:
        """Where the rows with values from `low` up to `high` start and stop."""
        places = range(self._map.place_of(self._start), self._map.place_of(self._stop - 1) + 1)
        if self._start == self._stop or not any(self._visit(place) for place in reversed(places)):
            self._dtype = self._column(None, 0).read(0, 0).dtype
        assert self._dtype is not None
        least, most = (None if each is None else _as_number(each, self._dtype, self._path) for each in (low, high))
        start = self._start if least is None else self._first_from(least)
        return start, max(start, self._stop if most is None else self._first_from(most))

    def _first_from(self, value: Any) -> int:
        """The first row whose value is at least `value`."""
        row_map, steps = self._map, 0
        while True:
            after = bisect.bisect_left(self._values, value)
            low = self._rows[after - 1] + 1 if after else self._start
            high = self._rows[after] if after < len(self._rows) else self._stop
            if low == high:
                return low
            places = range(row_map.place_of(low), row_map.place_of(high - 1) + 1)
            if low > max(self._start, row_map.bounds[places[0]]):  # within a part that was visited
                if high - low <= STRETCH:
                    return low + bisect.bisect_left(self._read(low, high), value)
                self._read((low + high) // 2, (low + high) // 2 + 1)
                continue
            if not (present := [place for place in places if place not in self._missing] if self._missing else places):
                raise self._missing[places[0]]
            steps += 1
            guess = self._guess(value, after) if steps <= GUESSES or steps % 2 else None
            aim = (places[0] + places[-1]) // 2 if guess is None else row_map.place_of(min(max(guess, low), high - 1))
            self._visit(present[min(bisect.bisect_left(present, aim), len(present) - 1)])

    def _guess(self, value: Any, after: int) -> int | None:
        """The row of `value`, on a line through the values around it, or else through the first and the last seen."""
        a, b = (after - 1, after) if 0 < after < len(self._rows) else (0, -1)
        try:
            rows_per_unit = (self._rows[b] - self._rows[a]) / (self._values[b] - self._values[a])
            return self._rows[a] + math.floor((value - self._values[a]) * rows_per_unit)
        except (ArithmeticError, IndexError, ValueError):
            return None

    def _visit(self, place: int) -> bool:
        """Read the first and the last value of a part, unless it is missing."""
        low, high = max(self._start, self._map.bounds[place]), min(self._stop, self._map.bounds[place + 1])
        if self._map.parts[place] is not None:
            try:
                self._column(self._map.parts[place], 0)
            except FileNotFoundError as error:
                self._missing[place] = error
                return False
        for row in (low, high - 1):
            self._read(row, row + 1)
        return True

    def _column(self, part: int | None, least: int) -> FixedColumn:
        rows = self._source.rows_in(part)
        try:
            column = rows.column(self._path)
        except KeyError:
            if self._path in rows.opened.file:
                raise
            raise NoSuchStreamError(f"{self._source.path} has no column {self._path!r}") from None
        if not isinstance(column, FixedColumn) or column.values.row_shape or column.values.dtype.kind not in "iufb":
            raise TypeError(f"expected a column with one number or time in each row to search, got {self._path!r}")
        if column.values.length < least:
            raise OSError(f"{rows.opened.reader.path}: {self._path!r} has fewer than {least} rows")
        return column

    def _read(self, low: int, high: int) -> list[Any]:
        """The values of some rows of one part."""
        place = self._map.place_of(low)
        part, earlier = self._map.parts[place], self._map.bounds[place]
        found = self._column(part, high - earlier).read(low - earlier, high - earlier)
        self._source.rows_in(part).opened.check()
        self._dtype, values = found.dtype, _plain(found).tolist()
        if (gaps := found != found).any():
            row = int(gaps.argmax())
            raise self._disorder(f"row {low + row - self._start} is {found[row]}")
        if len(found) > 1 and (falls := found[1:] < found[:-1]).any():
            row = low + int(falls.argmax()) - self._start
            raise self._disorder(f"row {row + 1} is less than row {row}")
        for row, value in {low: values[0], high - 1: values[-1]}.items():
            self._note(row, value)
        return values

    def _note(self, row: int, value: Any) -> None:
        at = bisect.bisect_left(self._rows, row)
        if self._rows[at : at + 1] != [row]:
            self._rows.insert(at, row)
            self._values.insert(at, value)
        for i in range(max(1, at), min(at + 2, len(self._rows))):
            if self._values[i] < self._values[i - 1]:
                later, earlier = self._rows[i] - self._start, self._rows[i - 1] - self._start
                raise self._disorder(f"row {later} is less than row {earlier}")

    def _disorder(self, what: str) -> ValueError:
        return ValueError(f"{self._source.path}: expected {self._path!r} never to fall, and to have no gap, but {what}")


def _plain(values: NDArray[Any]) -> NDArray[Any]:
    return values.view("i8") if values.dtype.kind in "Mm" else values


def _as_number(bound: Any, dtype: "np.dtype[Any]", path: str) -> Any:
    """A bound as a Python number, which compares exactly with the values of a column of `dtype`."""
    if isinstance(bound, np.ndarray) and not bound.ndim:
        bound = bound[()]
    if dtype.kind in "Mm":
        return _as_count(bound, dtype, path)
    is_python_float = type(bound) is float
    if not isinstance(bound, numbers.Real) or isinstance(bound, np.timedelta64):
        raise TypeError(f"expected a number as a bound for {path!r}, got {bound!r}")
    if bound != bound:
        raise ValueError(f"expected a number as a bound for {path!r}, got {bound!r}")
    if dtype.kind == "f" and is_python_float:  # rounded as the values were, which is how numpy compares
        with np.errstate(over="ignore"):
            bound = dtype.type(bound)
    return bound.item() if isinstance(bound, np.generic) else bound


def _as_count(bound: Any, dtype: "np.dtype[Any]", path: str) -> int:
    """The least count of the column's unit that is not before `bound`. numpy's own casts round down, and overflow."""
    problem = (
        f"expected {'a date and time' if dtype.kind == 'M' else 'a duration'} as a bound for {path!r}, got {bound!r}"
    )
    time = bound.to_numpy() if hasattr(bound, "to_numpy") else bound  # pandas has nanoseconds
    if isinstance(time, datetime.datetime) and (offset := time.utcoffset()) is not None:
        time = np.datetime64(time.replace(tzinfo=None)) - np.timedelta64(offset)
    if not isinstance(
        time, (np.datetime64, datetime.date, str) if dtype.kind == "M" else (np.timedelta64, datetime.timedelta)
    ):
        raise TypeError(problem)
    try:
        time = dtype.type(time)
    except ValueError:
        raise ValueError(problem) from None
    if dtype.kind == "M" and np.datetime_data(time.dtype)[0] in ("Y", "M"):
        time = time.astype("M8[D]")
    unit, multiple = np.datetime_data(time.dtype)
    if np.isnat(time) or unit not in _SECONDS:
        raise ValueError(problem)
    return math.ceil(
        Fraction(int(time.astype("i8")) * multiple) * _SECONDS[unit] / _SECONDS[np.datetime_data(dtype)[0]]
    )

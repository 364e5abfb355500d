"""Times contenders from open to close, in rotating order, and reads back what each wrote."""

import gc
import shutil
import statistics
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np

_ZEROS = bytes(2**21)  # the page cache takes pages as large as a write, and these are the largest


@dataclass
class Work:
    """Rows to write: `pool`, over and over, with `values` as the caller holds them."""

    pool: np.ndarray
    values: list[Any]
    chunk_rows: int
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.pool.shape[1:]

    @property
    def chunks(self) -> tuple[int, ...]:
        return (self.chunk_rows, *self.shape)

    @property
    def bytes_per_value(self) -> int:
        return self.pool.nbytes // len(self.values)

    def rows(self, count: int) -> list[Any]:
        return (self.values * -(-count // len(self.values)))[:count]

    def verify(self, stored: Any, count: int, field: str | None = None) -> None:
        pool = self.pool[field] if field else self.pool
        if len(stored) != count:
            raise AssertionError(f"expected {count} rows, read back {len(stored)}")
        step = max(1, 2**21 * len(pool) // pool.nbytes)  # larger pieces would each take fresh pages
        expected = pool if step == 1 else np.concatenate([pool] * (step // len(pool) + 2))
        for start in range(0, count, step):
            piece = expected[start % len(pool) :][: min(step, count - start)]
            if not np.array_equal(stored[start : start + step], piece):
                raise AssertionError(f"the rows from {start} on read back changed")


def read_hdf5(path: Path, work: Work, count: int) -> None:
    with h5py.File(path) as file:
        if "x" in file:
            return work.verify(file["x"], count)
        for name in work.pool.dtype.names or ["x"]:
            work.verify(file[name], count, name)


def read_raw(path: Path, work: Work, count: int) -> None:
    work.verify(np.memmap(path, work.pool.dtype, "r").reshape(-1, *work.shape), count)


@dataclass
class Contender:
    """Of contenders that share a name, each with other settings, the fastest counts."""

    name: str
    write: Callable[[Path, Work, list[Any]], object]
    count: int
    read: Callable[[Path, Work, int], None] = read_hdf5


@dataclass
class Comparison:
    """Two contenders whose ratio the report gives: of their speeds, or for "size" of their files' bytes."""

    ours: str
    peer: str
    measure: str = "speed"


@dataclass
class Race:
    title: str
    work: Work
    contenders: list[Contender]
    comparisons: list[Comparison]


@dataclass
class Result:
    seconds: float  # for each row, the median of the rounds
    spread: float  # from the fastest round to the slowest, over the median
    file_bytes: float  # for each row
    count: int


@dataclass
class Setting:
    """What every section is given. `folder` is for `emptied`, and `results` gathers the races for the chart."""

    folder: Path
    rounds: int
    frames: np.ndarray
    images: np.ndarray
    only: str = ""
    results: list[tuple[Race, dict[str, Result]]] = field(default_factory=list)


def emptied(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    return folder / "run.h5"


def warm(path: Path, size: int) -> None:
    """Touch as much page cache as the next contender will need.

    A virtual machine hands idle memory back to its host, and the first touch then costs several
    times a write. Without this, the result would depend on who ran before.
    """
    with open(path, "xb", buffering=0) as file:
        for _ in range(size * 5 // 4 // len(_ZEROS) + 8):
            file.write(_ZEROS)
    path.unlink()


def run(race: Race, folder: Path, rounds: int) -> dict[str, Result]:
    times: list[list[float]] = [[] for _ in race.contenders]
    sizes = [0.0] * len(times)
    for turn in range(rounds):
        for i in _rotated(len(times), turn):
            contender, path = race.contenders[i], emptied(folder)
            rows = race.work.rows(contender.count)
            gc.collect()
            warm(path, int(contender.count * (sizes[i] if turn else race.work.bytes_per_value)))
            start = time.perf_counter()
            contender.write(path, race.work, rows)
            times[i].append((time.perf_counter() - start) / contender.count)
            contender.read(path, race.work, contender.count)
            sizes[i] = sum(each.stat().st_size for each in folder.iterdir()) / contender.count
    results: dict[str, Result] = {}
    for contender, seconds, size in zip(race.contenders, times, sizes, strict=True):
        median = statistics.median(seconds)
        if contender.name not in results or median < results[contender.name].seconds:
            results[contender.name] = Result(median, (max(seconds) - min(seconds)) / median, size, contender.count)
    return results


def _rotated(count: int, turn: int) -> Iterable[int]:
    """Another start in each round, and the other direction, so that no one always follows the same rival."""
    order = [(i + turn) % count for i in range(count)]
    return reversed(order) if turn % 2 else order

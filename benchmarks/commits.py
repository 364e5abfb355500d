"""What crash safety costs: the same program on `h5fast.File` by default, and with `driver="sec2"`, which has none."""

import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

import h5fast
from benchmarks import report
from benchmarks.harness import Setting, Work, emptied, read_hdf5, warm
from benchmarks.peers import create

GIB_ROWS, GIB_ROW = 4096, 2**16  # of f4

# A title, what makes the file beforehand, the program, and the check of what it wrote.
Case = tuple[str, Callable[[Path], None], Callable[[h5py.File], None], Callable[[Path], None]]


def _appender(work: Work, rows: list[Any], file: h5py.File) -> None:
    with h5fast.Appender(create(file, work)) as appender:
        for row in rows:
            appender.append(row)


def _assigning(work: Work, rows: list[Any], file: h5py.File, flush: bool = False) -> None:
    dataset = create(file, work)
    for n, row in enumerate(rows):
        dataset.resize(n + 1, axis=0)
        dataset[n] = row
        if flush:
            file.flush()


def _gib_of_ones(path: Path, **options: Any) -> None:
    with h5py.File(path, "w") as file:
        if options.pop("unaligned", False):
            file["odd"] = np.ones(5001, "u1")
        dataset, ones = file.create_dataset("x", (GIB_ROWS, GIB_ROW), "f4", **options), np.ones((64, GIB_ROW), "f4")
        for start in range(0, GIB_ROWS, 64):
            dataset[start : start + 64] = ones


def _overwrite(values: np.ndarray, step: int, file: h5py.File) -> None:
    dataset = file["x"]
    for start in range(0, GIB_ROWS, step):
        dataset[start : start + step] = values[start : start + step]


def _check_overwritten(values: np.ndarray, path: Path) -> None:
    with h5py.File(path) as file:
        if not all(np.array_equal(file["x"][at : at + 64], values[at : at + 64]) for at in range(0, GIB_ROWS, 64)):
            raise AssertionError("the overwritten values read back changed")


def _cases(setting: Setting) -> Iterator[Case]:
    fives = np.random.default_rng(0).integers(0, 2**31, (1000, 5), "i4")
    small, frames = Work(fives, list(fives), 4096), Work(setting.frames, list(setting.frames), 1)
    for title, program, work, count in [
        ("rows of 5 x i4, `Appender`", _appender, small, 5_000_000),
        ("rows of 5 x i4, `resize` and assign", _assigning, small, 50_000),
        ("frames, `Appender`", _appender, frames, 300),
        ("frames, `resize` and assign", _assigning, frames, 300),
        ("a flush for each row", partial(_assigning, flush=True), small, 5000),
        ("the same, chunks of 64 rows", partial(_assigning, flush=True), Work(fives, list(fives), 64), 5000),
    ]:
        prepare = partial(warm, size=count * work.bytes_per_value)
        yield title, prepare, partial(program, work, work.rows(count)), partial(read_hdf5, work=work, count=count)
    values = np.add.outer(np.arange(GIB_ROWS, dtype="f4"), np.arange(GIB_ROW, dtype="f4"))
    for title, options, step in [
        ("1 GiB overwritten at once", {}, GIB_ROWS),
        ("the same, at an odd offset", {"unaligned": True}, GIB_ROWS),
        ("the same, 4 MiB at a time", {}, 16),
        ("the same, in chunks of 1 MiB", {"chunks": (4, GIB_ROW)}, 16),
    ]:
        prepare = partial(_gib_of_ones, **options)
        yield title, prepare, partial(_overwrite, values, step), partial(_check_overwritten, values)


def section(setting: Setting) -> str:
    rows = []
    for title, prepare, program, check in _cases(setting):
        if setting.only not in title:
            continue
        seconds: dict[str | None, list[float]] = {"sec2": [], None: []}
        for turn in range(setting.rounds):
            for driver in reversed(seconds) if turn % 2 else seconds:
                prepare(path := emptied(setting.folder))
                start = time.perf_counter()
                with h5fast.File(path, "a", driver=driver) as file:
                    program(file)
                seconds[driver].append(time.perf_counter() - start)
                check(path)
        plain, safe = map(statistics.median, seconds.values())
        rows.append([title, report.duration(plain), report.duration(safe), f"{safe / plain:.2f}"])
    return report.table(["program", '`driver="sec2"`', "crash-safe", "ratio of times"], rows)

"""The same h5py code on `h5py.File` and on `h5fast.File`: loops that take the C path, and calls that do not."""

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
from benchmarks.harness import Comparison, Contender, Race, Setting, Work, emptied, read_hdf5
from benchmarks.peers import create, idiom_loop

OURS, PEER = "h5fast.File", "h5py.File"
RASTER_WIDTH = 100

Loop = Callable[[h5py.File, Work, list[Any]], None]


def growing(file: h5py.File, work: Work, rows: list[Any]) -> None:
    idiom_loop(create(file, work), rows)


def appending(file: h5py.File, work: Work, rows: list[Any]) -> None:
    dataset = create(file, work)
    for row in rows:
        dataset.append(row)


def preallocated(file: h5py.File, work: Work, rows: list[Any]) -> None:
    dataset = file.create_dataset("x", (len(rows), *work.shape), work.pool.dtype)
    for n, row in enumerate(rows):
        dataset[n] = row


def raster(file: h5py.File, work: Work, rows: list[Any]) -> None:
    shape = (len(rows) // RASTER_WIDTH, RASTER_WIDTH, *work.shape)
    dataset = file.create_dataset("x", shape, work.pool.dtype, chunks=(1, RASTER_WIDTH, *work.shape))
    for n, spectrum in enumerate(rows):
        dataset[n // RASTER_WIDTH, n % RASTER_WIDTH] = spectrum


def _create_sideways(file: h5py.File, work: Work) -> h5py.Dataset:
    (height,) = work.shape
    chunks = (height, work.chunk_rows)
    return file.create_dataset("x", (height, 0), work.pool.dtype, maxshape=(height, None), chunks=chunks)


def sideways(file: h5py.File, work: Work, rows: list[Any]) -> None:
    dataset = _create_sideways(file, work)
    for n, column in enumerate(rows):
        dataset.resize(n + 1, axis=1)
        dataset[:, n] = column


def sideways_appender(file: h5py.File, work: Work, rows: list[Any]) -> None:
    with h5fast.Appender(_create_sideways(file, work), axis=1) as appender:
        for column in rows:
            appender.append(column)


def by_name(file: h5py.File, work: Work, rows: list[Any]) -> None:
    create(file, work)
    for n, row in enumerate(rows):
        file["x"].resize(n + 1, axis=0)
        file["x"][-1] = row


def preallocated_by_name(file: h5py.File, work: Work, rows: list[Any]) -> None:
    file.create_dataset("x", (len(rows), *work.shape), work.pool.dtype)
    for n, row in enumerate(rows):
        file["x"][n] = row


def _read_raster(path: Path, work: Work, count: int) -> None:
    with h5py.File(path) as file:
        work.verify(file["x"][()].reshape(-1, *work.shape), count)


def _read_sideways(path: Path, work: Work, count: int) -> None:
    with h5py.File(path) as file:
        work.verify(file["x"][()].T, count)


def _write(kind: type[h5py.File], loop: Loop, path: Path, work: Work, rows: list[Any]) -> None:
    with kind(path, "w") as file:
        loop(file, work, rows)


def hyperslabs(setting: Setting) -> Iterator[Race]:
    dice = np.random.default_rng(0)
    fives, spectra = dice.integers(0, 2**31, (1000, 5), "i4"), dice.random((1000, 128), "f4")
    small, wide = Work(fives, list(fives), 4096), Work(spectra, list(spectra), 128)
    for title, work, loop, read, others in [
        ("`resize`, then `dset[n] = row`", small, growing, read_hdf5, {"Dataset.append": appending}),
        ("`dset[n] = row`, preallocated", small, preallocated, read_hdf5, {}),
        ("`dset[y, x] = spectrum`, 128 x f4", wide, raster, _read_raster, {}),
        ("`resize`, then `dset[:, n] = column`", small, sideways, _read_sideways, {"Appender": sideways_appender}),
        ('`f["x"].resize`, then `f["x"][-1] = row`', small, by_name, read_hdf5, {}),
        ('`f["x"][n] = row`, preallocated', small, preallocated_by_name, read_hdf5, {}),
    ]:
        loops = {OURS: loop, **others}
        contenders = [
            Contender(name, partial(_write, h5fast.File, each), 200_000, read) for name, each in loops.items()
        ]
        contenders.append(Contender(PEER, partial(_write, h5py.File, loop), 1500, read))
        yield Race(title, work, contenders, [Comparison(name, PEER) for name in loops])


def _handed_on_calls(file: h5py.File) -> dict[str, Callable[[int], object]]:
    """Calls that h5fast leaves to h5py. Each takes a serial number."""
    numbers = file.create_dataset("numbers", data=np.arange(5000).reshape(1000, 5))
    records = file.create_dataset("records", (1000,), "i4,f8")
    words = file.create_dataset("words", (1000,), h5py.string_dtype())
    values, text = np.ones((3, 5), int), h5py.string_dtype()
    return {
        "read by a list of indices": lambda n: numbers[[1, 5, 9]],
        "read a string": lambda n: words[n % 1000],
        "read a record": lambda n: records[n % 1000],
        "assign by a list of indices": lambda n: numbers.__setitem__([1, 5, 9], values),
        "assign one field": lambda n: records.__setitem__((n % 1000, "f0"), n),
        "create, and assign one string": lambda n: file.create_dataset(f"text {n}", (1,), text).__setitem__(0, "text"),
        "set an attribute to a list of strings": lambda n: numbers.attrs.__setitem__("n", ["a", "b"]),
    }


def handed_on(setting: Setting) -> str:
    """The two files take turns in short bursts, as a difference of a few percent drowns in a longer run's drift."""
    path, burst, rows = emptied(setting.folder), 50, []
    with h5py.File(path, "w") as plain, h5fast.File(path.with_name("ours.h5"), "w") as fast:
        both = _handed_on_calls(plain), _handed_on_calls(fast)
        for title in both[0]:
            seconds: tuple[list[float], list[float]] = [], []
            for turn in range(8 * setting.rounds):
                for side in (turn % 2, 1 - turn % 2):
                    call, start = both[side][title], time.perf_counter()
                    for n in range(turn * burst, (turn + 1) * burst):
                        call(n)
                    seconds[side].append((time.perf_counter() - start) / burst)
            ratio = statistics.median(ours / peer for peer, ours in zip(*seconds, strict=True))
            rows.append([title, *(report.duration(statistics.median(each)) for each in seconds), f"{ratio - 1:+.0%}"])
        for name in ("numbers", "records", "words"):
            if not np.array_equal(plain[name][()], fast[name][()]):
                raise AssertionError(f"{name} reads back differently from the two files")
    return report.table(["call", PEER, OURS, "difference"], rows)

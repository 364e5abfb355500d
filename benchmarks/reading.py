"""`h5fast.read` against h5py's best way to get the same rows.

Each time is from open to close, with the files in the page cache. Like a loader, a program drops each result before it
reads the next. A first pass, which is not timed, checks every result.
"""

import statistics
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

import h5fast
from benchmarks import report
from benchmarks.harness import Setting, emptied
from h5fast import Column

IMAGES, BATCH, MILLION, PARTS, HOUR = 60_000, 256, 1_000_000, 720, 3600
CACHES = {"no chunk cache": 0, "the default chunk cache": None}

# A title; the number of reads; the rows that they must give; ours; and each way of the peer, by name.
Program = Callable[[], Any]
Case = tuple[str, int, Any, Program, dict[str, Program]]


def _ours(path: Path, stream: str, indexes: Any) -> Iterator[Any]:
    with h5fast.read(path, stream) as rows:
        for index in indexes:
            yield rows[index]


def _h5py_table(path: Path, cache: int | None, get: Callable[[Any, Any], Any], indexes: Any) -> Iterator[Any]:
    with h5py.File(path, rdcc_nbytes=cache) as file:
        images, labels = file["train/image"], file["train/label"]
        for index in indexes:
            yield {"image": get(images, index), "label": get(labels, index)}


def _one_by_one(dataset: h5py.Dataset, rows: np.ndarray) -> np.ndarray:
    return np.array([dataset[row] for row in rows.tolist()])


def _sorted(dataset: h5py.Dataset, rows: np.ndarray) -> np.ndarray:
    rising, places = np.unique(rows, return_inverse=True)
    return dataset[rising][places]


def _labels_whole(get: Callable[[Any, Any], Any], dataset: h5py.Dataset, rows: np.ndarray) -> np.ndarray:
    return dataset[()][rows] if dataset.ndim == 1 else get(dataset, rows)


def _training_set(setting: Setting) -> Iterator[Case]:
    dice, path = np.random.default_rng(0), emptied(setting.folder)
    images = np.resize(setting.images, (IMAGES, 28, 28))
    table = {"image": images, "label": dice.integers(0, 10, IMAGES, "u1")}
    with h5fast.Recorder(path, {"train": {"image": Column((28, 28), images.dtype), "label": Column((), "u1")}}) as run:
        run["train"].extend(table)
    batch_ways = {"row by row": _one_by_one, "a sorted list": _sorted}
    batch_ways |= {f"{name}, labels whole": partial(_labels_whole, get) for name, get in batch_ways.items()}
    for title, indexes, ways in [
        (
            "a random image and its label",
            dice.integers(0, IMAGES, 5000).tolist(),
            {"indexing": h5py.Dataset.__getitem__},
        ),
        (f"a shuffled batch of {BATCH}", dice.permutation(IMAGES)[: 30 * BATCH].reshape(-1, BATCH), batch_ways),
    ]:
        peers: dict[str, Program] = {
            f"h5py, {way}, {name}": partial(_h5py_table, path, cache, get, indexes)
            for way, get in ways.items()
            for name, cache in CACHES.items()
        }
        expected = [{key: column[index] for key, column in table.items()} for index in indexes]
        yield title, len(indexes), expected, partial(_ours, path, "train", indexes), peers


def _h5py_slices(path: Path, cache: int | None, slices: list[slice]) -> Iterator[Any]:
    with h5py.File(path, rdcc_nbytes=cache) as file:
        dataset = file["x"].asstr() if file["x"].dtype == object else file["x"]
        for each in slices:
            yield dataset[each]


def _slices(setting: Setting) -> Iterator[Case]:
    numbers = np.random.default_rng(0).random(5 * MILLION)
    notes = np.array([f"reading {n} is {'fine' if n % 7 else '21 °C'}" for n in range(MILLION)], object)
    for title, column, values, count in [
        ("a million f8, from open to close", Column((), "f8"), numbers, 1),
        ("a million f8, five slices in turn", Column((), "f8"), numbers, 5),
        ("a million rows of text", Column((), str), notes, 1),
    ]:
        theirs = path = emptied(setting.folder)
        with h5fast.Recorder(path, {"x": column}) as run:
            run["x"].extend(values)
        if values is notes:
            with h5py.File(theirs := path.with_name("text.h5"), "w") as file:
                file.create_dataset("x", data=notes, dtype=h5py.string_dtype())
        slices = [slice(n * MILLION, (n + 1) * MILLION) for n in range(count)]
        peers: dict[str, Program] = {
            f"h5py, {name}": partial(_h5py_slices, theirs, cache, slices) for name, cache in CACHES.items()
        }
        yield title, count, [values[each] for each in slices], partial(_ours, path, "x", slices), peers


def _an_hour(path: Path, start: np.datetime64) -> Iterator[Any]:
    with h5fast.read(path, "log") as rows:
        yield rows.between("time", start, start + HOUR)[:]


def _months(setting: Setting) -> Iterator[Case]:
    """A row each second or so, an hour in each part. The peers hold the same rows in one part, and in one file."""
    dice, many = np.random.default_rng(0), emptied(setting.folder)
    times = (np.cumsum(dice.exponential(1000, PARTS * HOUR)).astype("i8") // 1000).astype("M8[s]")
    table = {"time": times, "level": dice.random(len(times), "f4")}
    runs = {many: HOUR, many.with_name("one.h5"): len(times) + 1, many.with_name("file.h5"): None}
    for path, rows_per_file in runs.items():
        streams = {"log": {key: Column((), column.dtype) for key, column in table.items()}}
        warnings.filterwarnings("ignore", ".* parts. A reader whose limit")
        with h5fast.Recorder(path, streams, rows_per_file=rows_per_file, sync_interval=None) as run:
            run["log"].extend(table)
    cases: list[tuple[str, Any, Callable[[Path], Any]]] = [("the last row", -1, lambda path: _ours(path, "log", [-1]))]
    for title, start in [("the last hour", times[-1] - HOUR), ("an hour in the middle", times[len(times) // 3 + 999])]:
        cases.append((title, (times >= start) & (times < start + HOUR), partial(_an_hour, start=start)))
    for title, index, program in cases:
        ours, *others = (partial(program, path) for path in runs)
        for name, peer in zip(["`read` of one part", "`read` of one file"], others, strict=True):
            yield (
                f"{title} of {PARTS} parts",
                1,
                [{key: each[index] for key, each in table.items()}],
                ours,
                {name: peer},
            )


def _check(found: Iterator[Any], expected: list[Any]) -> None:
    for ours, theirs in zip(found, expected, strict=True):
        pairs = [(ours[key], theirs[key]) for key in theirs] if isinstance(theirs, dict) else [(ours, theirs)]
        if not all(np.array_equal(*pair) for pair in pairs):
            raise AssertionError("the rows read back changed")


def section(setting: Setting) -> str:
    rows = []
    for name, cases in {"training": _training_set, "slices": _slices, "months": _months}.items():
        for title, count, expected, ours, peers in cases(setting) if setting.only in name else ():
            programs = {"": ours, **peers}
            seconds: dict[str, list[float]] = {name: [] for name in programs}
            for program in programs.values():
                _check(program(), expected)
            for turn in range(setting.rounds):
                for each in reversed(programs) if turn % 2 else programs:
                    start = time.perf_counter()
                    deque(programs[each](), maxlen=0)
                    seconds[each].append((time.perf_counter() - start) / count)
            medians = {each: statistics.median(times) for each, times in seconds.items()}
            best = min(peers, key=medians.__getitem__)
            times = map(report.duration, (medians[""], medians[best]))
            rows.append([title, next(times), best, next(times), report.times(medians[best] / medians[""])])
    return report.table(["rows", "`read`", "the fastest peer", "its time", "speed of `read`"], rows)

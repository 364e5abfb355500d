"""What it costs to add a stream to a live run, close it and edit an attribute, as closed streams pile up."""

import itertools
import statistics
import subprocess
import sys
import time
import timeit
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np

import h5fast
from benchmarks import report
from benchmarks.harness import Setting, emptied

ROWS = 100
PART_ROWS = 20 * ROWS
MEMORY_RUN = 10_000
_DICE = np.random.default_rng(0)
DATA = {"state": _DICE.random((ROWS, 16), "f4"), "action": _DICE.random((ROWS, 4), "f4"), "reward": _DICE.random(ROWS)}
COLUMNS = {name: h5fast.Column(rows.shape[1:], rows.dtype) for name, rows in DATA.items()}


def with_h5fast(
    path: Path, count: int, sync_interval: float | None = None, rows_per_file: int | None = None
) -> Iterator[None]:
    """Yields after each episode, whose rows it appends one by one."""
    rows = list(zip(*DATA.values(), strict=True))
    with h5fast.Recorder(path, sync_interval=sync_interval, rows_per_file=rows_per_file) as run:
        for n in range(count):
            with run.add(f"episode_{n}", COLUMNS) as episode:
                for row in rows:
                    episode.append(*row)
            with run.edit() as file:
                file[f"episode_{n}"].attrs["success"] = True
            yield


def with_h5py(path: Path, count: int) -> Iterator[None]:
    """The same datasets, each written in one call, with a flush for each episode. A crash can cost the file."""
    with h5py.File(path, "x", libver="latest") as file:
        for n in range(count):
            group = file.create_group(f"episode_{n}")
            for name, rows in DATA.items():
                group.create_dataset(name, data=rows, maxshape=(None, *rows.shape[1:]), chunks=rows.shape)
            group.attrs["success"] = True
            file.flush()
            yield


def _check(path: Path, count: int) -> None:
    with h5py.File(path) as file:
        for n in range(count):
            group = file[f"episode_{n}"]
            if not group.attrs["success"] or not all(np.array_equal(group[name], DATA[name]) for name in DATA):
                raise AssertionError(f"episode {n} read back changed")


def _early_and_late(folder: Path, rows_per_file: int | None) -> list[float]:
    """The median time of episodes 11 to 30, and of 1,991 to 2,010. Two runs take turns, so drift hits both alike."""
    paths, firsts = (emptied(folder), folder / "long.h5"), (10, 1990)
    runs = [with_h5fast(path, first + 20, None, rows_per_file) for path, first in zip(paths, firsts, strict=True)]
    for run, first in zip(runs, firsts, strict=True):
        list(itertools.islice(run, first))
    seconds = [[timeit.timeit(run.__next__, number=1) for run in runs] for _ in range(20)]
    for run, path, first in zip(runs, paths, firsts, strict=True):
        list(run)
        _check(path, first + 20)
    return np.median(seconds, 0).tolist()


def section(setting: Setting) -> str:
    writers = {
        "plain h5py": with_h5py,
        "Recorder, `sync_interval=None`": with_h5fast,
        "Recorder, default": lambda path, count: with_h5fast(path, count, 1.0),
        "Recorder, `sync_interval=None`, rollover": lambda path, count: with_h5fast(path, count, None, PART_ROWS),
    }
    sizes = {}
    means: dict[str, list[float]] = {name: [] for name in writers}
    for turn in range(2 * setting.rounds):  # they are short
        for name in list(writers)[:: -1 if turn % 2 else 1]:
            path, start = emptied(setting.folder), time.perf_counter()
            list(writers[name](path, 100))
            means[name].append((time.perf_counter() - start) / 100)
            sizes[name] = sum(each.stat().st_size for each in path.parent.iterdir()) / 100
            _check(path, 100)
    median = {name: statistics.median(each) for name, each in means.items()}
    rows = [
        [name, report.duration(each), report.times(each / median["plain h5py"]), f"{sizes[name] / 1000:.0f} kB"]
        for name, each in median.items()
    ]
    early, late = _early_and_late(setting.folder, None)
    rolled = _early_and_late(setting.folder, PART_ROWS)
    command = [sys.executable, "-m", "benchmarks.episodes", str(path := emptied(setting.folder))]
    few, many = map(float, subprocess.run(command, capture_output=True, check=True).stdout.split())
    _check(path, MEMORY_RUN)
    return (
        report.table(["an episode", "time", "against h5py", "on disk"], rows)
        + f"\nWith `sync_interval=None`, episodes near the 20th take {report.duration(early)}, and those near the "
        f"2,000th {report.duration(late)}: {report.times(late / early)}. With a part for every {PART_ROWS // ROWS} "
        f"episodes, that is {report.times(rolled[1] / rolled[0])}. The process takes {few:.0f} MB after 100 "
        f"episodes, and {many:.0f} MB after {MEMORY_RUN:,}.\n"
    )


if __name__ == "__main__":
    for done, _ in enumerate(with_h5fast(Path(sys.argv[1]), MEMORY_RUN), 1):
        if done in (100, MEMORY_RUN):
            with open("/proc/self/status") as status:
                print(next(int(line.split()[1]) * 1024 / 1e6 for line in status if line.startswith("VmRSS")))

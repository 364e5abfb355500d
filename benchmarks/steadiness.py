"""What a mean hides: the slowest calls under a paced source, and memory over a long run."""

import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import h5fast
from benchmarks import ours, peers, races, report
from benchmarks.harness import Setting, Work, emptied, read_hdf5

PEAK = """
import itertools, sys
import h5py, numpy as np, h5fast
kind, path, count = sys.argv[1:]
row = np.arange(5, dtype="i4")
if kind == "Recorder":
    owner = h5fast.Recorder(path, {"x": h5fast.Column(5, "i4")}, sync_interval=None)
    appender = owner["x"]
else:
    owner = appender = h5fast.Appender(h5fast.create_dataset(h5py.File(path, "w"), "x", 5, "i4"))
with owner:
    for _ in itertools.repeat(None, int(count)):
        appender.append(row)
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def peak_megabytes(kind: str, count: int, folder: Path) -> float:
    path, row = emptied(folder), np.arange(5, dtype="i4")[None]
    kibibytes = subprocess.run([sys.executable, "-c", PEAK, kind, path, str(count)], capture_output=True, check=True)
    read_hdf5(path, Work(row, [], 1), count)
    return int(kibibytes.stdout) * 1024 / 1e6


def paced(append: Callable[[Any], object], rows: list[Any], period: float) -> np.ndarray:
    seconds, start = np.empty(len(rows)), time.perf_counter()
    for i, row in enumerate(rows):
        time.sleep(max(0, start + i * period - time.perf_counter()))
        before = time.perf_counter()
        append(row)
        seconds[i] = time.perf_counter() - before
    return seconds


def call_times(work: Work, folder: Path, count: int) -> dict[str, tuple[float, np.ndarray]]:
    """For h5fast and h5py, each fed at half of its own top rate: that rate, and the time of each call."""

    def period(write: Callable[..., object], rows: int) -> float:
        path, start = emptied(folder), time.perf_counter()
        write(path, work, work.rows(rows))
        return 2 * (time.perf_counter() - start) / rows

    fast, slow = period(lambda *args: ours.appender(*args, threads=2), 128), period(peers.idiom, 16)
    path = emptied(folder)
    with peers.open_file(path) as file, h5fast.Appender(peers.create(file, work), threads=2) as appender:
        times = {"Appender, threads=2": (1 / fast, paced(appender.append, work.rows(count), fast))}
    read_hdf5(path, work, count)
    path = emptied(folder)
    with peers.open_file(path, tuned=True) as file:
        dataset = peers.create(file, work, tuned=True)
        times["h5py idiom"] = (
            1 / slow,
            paced(lambda row: peers.put(dataset, row[None]), work.rows(count // 10), slow),
        )
    read_hdf5(path, work, count // 10)
    return times


def latency(setting: Setting) -> str:
    measured = call_times(Work(setting.frames, list(setting.frames), 1, races.GZIP), setting.folder, 600)
    rows = [
        [name, f"{rate:.0f}", f"{len(seconds):,}", *map(report.duration, np.percentile(seconds, [50, 99, 100]))]
        for name, (rate, seconds) in measured.items()
    ]
    return report.table(["gzip frames", "frames/s", "calls", "median", "99%", "slowest"], rows)


def memory(setting: Setting) -> str:
    rows = [
        [kind, *(f"{peak_megabytes(kind, count, setting.folder):.1f} MB" for count in (10**6, 10**7))]
        for kind in ("Appender", "Recorder")
    ]
    return report.table(["peak memory, 5 x i4", "1 million rows", "10 million rows"], rows)

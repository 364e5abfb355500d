"""What a rollover costs in a run that removes its old parts, as the parts go by."""

import os
import subprocess
import sys
import time
from pathlib import Path

import h5py
import numpy as np

import h5fast
from benchmarks import report
from benchmarks.harness import Setting, emptied

KEPT, ROWS, SAMPLE = 24, 60, 50


def _resident_megabytes() -> float:
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) * 1024 / 1e6 for line in status if line.startswith("VmRSS"))


def _roll(run: h5fast.Recorder, width: int) -> float:
    """Record one part, and return the processor time that it took."""
    rows, start = np.arange(ROWS) + len(run["log"]), time.process_time()
    run["log"].extend(*[rows] * width)
    run.roll()
    return time.process_time() - start


def _record(path: Path, parts: int, width: int, kept: int | None) -> None:
    """Prints a line of figures early and late. A young run takes turns with it then, so drift hits both alike."""
    streams = {"log": {f"c{n}": h5fast.Column() for n in range(width)}}
    options = {"rows_per_file": ROWS, "keep_files": kept, "sync_interval": None}
    with h5fast.Recorder(path, streams, **options) as run:
        for stop in (100, parts):
            while len(run["log"]) < (stop - SAMPLE) * ROWS:
                _roll(run, width)
            with h5fast.Recorder(path.with_name("young.h5"), streams, "w", **options) as young:
                for _ in range(100 - SAMPLE):
                    _roll(young, width)
                late, early = np.median([[_roll(each, width) for each in (run, young)] for _ in range(SAMPLE)], 0)
            files = len(os.listdir("/proc/self/fd"))
            print(stop, late, late / early, _resident_megabytes(), files, path.stat().st_size, flush=True)
    with h5py.File(path) as file:
        if not np.array_equal(file["log/c0"][-KEPT * ROWS :], np.arange((parts - KEPT) * ROWS, parts * ROWS)):
            raise AssertionError("the rows read back changed")


def section(setting: Setting) -> str:
    rows, cases = [], {f"3 columns, `keep_files={KEPT}`": (10_000, 3, KEPT), "30 columns, all kept": (400, 30, 0)}
    for title, arguments in cases.items():
        command = [sys.executable, "-m", "benchmarks.monitor", *map(str, (emptied(setting.folder), *arguments))]
        for line in subprocess.run(command, capture_output=True, check=True, text=True).stdout.splitlines():
            part, seconds, ratio, memory, files, size = map(float, line.split())
            costs = [f"{memory:.0f} MB", f"{files:.0f}", f"{size / 1000:,.0f} kB"]
            rows.append([title, f"{part:,.0f}", report.duration(seconds), report.times(ratio), *costs])
    heads = ["a run of", "parts", "processor time of a part", "against one of 100", "memory", "open files", "master"]
    return report.table(heads, rows)


if __name__ == "__main__":
    _record(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]) or None)

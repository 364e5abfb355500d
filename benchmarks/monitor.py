"""What a rollover costs in a run that removes its old parts, as the parts go by."""

import os
import statistics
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


def _record(path: Path, parts: int, width: int, kept: int | None) -> None:
    """Prints a line of figures after 100 parts, and after each ten times as many."""
    columns, seconds = {f"c{n}": h5fast.Column() for n in range(width)}, []
    with h5fast.Recorder(path, {"log": columns}, rows_per_file=ROWS, keep_files=kept, sync_interval=None) as run:
        for part in range(1, parts + 1):
            rows, start = np.arange((part - 1) * ROWS, part * ROWS), time.process_time()
            run["log"].extend(*[rows] * width)
            run.roll()
            seconds = [*seconds[1 - SAMPLE :], time.process_time() - start]
            if part in (100, 1000, 10_000):
                figures = statistics.median(seconds), _resident_megabytes(), len(os.listdir("/proc/self/fd"))
                print(part, *figures, path.stat().st_size, flush=True)
    with h5py.File(path) as file:
        if not np.array_equal(file["log/c0"][-KEPT * ROWS :], np.arange((parts - KEPT) * ROWS, parts * ROWS)):
            raise AssertionError("the rows read back changed")


def section(setting: Setting) -> str:
    rows = []
    for title, *arguments in [
        (f"3 columns, `keep_files={KEPT}`", 10_000, 3, KEPT),
        ("30 columns, all kept", 1000, 30, 0),
    ]:
        command = [sys.executable, "-m", "benchmarks.monitor", *map(str, (emptied(setting.folder), *arguments))]
        for line in subprocess.run(command, capture_output=True, check=True, text=True).stdout.splitlines():
            part, seconds, memory, files, size = map(float, line.split())
            rows.append(
                [
                    title,
                    f"{part:,.0f}",
                    report.duration(seconds),
                    f"{memory:.0f} MB",
                    f"{files:.0f}",
                    f"{size / 1000:,.0f} kB",
                ]
            )
    return report.table(["a run of", "after parts", "processor time of a part", "memory", "open files", "master"], rows)


if __name__ == "__main__":
    _record(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]) or None)

"""Records a simulated instrument with plain h5py and with h5fast, then kills a writer and recovers its run."""

import multiprocessing
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np

import h5fast

ROWS = 20_000


def reading(i: int) -> np.ndarray:
    return np.arange(i, i + 5, dtype="i4")


def with_h5py(dataset: h5py.Dataset, rows: list[np.ndarray]) -> None:
    for n, row in enumerate(rows):
        dataset.resize(n + 1, axis=0)
        dataset[n] = row


def with_dataset(dataset: h5py.Dataset, rows: list[np.ndarray]) -> None:
    with_h5py(h5fast.Dataset(dataset), rows)


def with_appender(dataset: h5py.Dataset, rows: list[np.ndarray]) -> None:
    with h5fast.Appender(dataset) as appender:
        for row in rows:
            appender.append(row)


def compare(folder: Path) -> None:
    rows = [reading(i) for i in range(ROWS)]
    print(f"Recording {ROWS:,} rows of five counters, one at a time:")
    for name, write in [
        ("h5py", with_h5py),
        ("h5fast.Dataset", with_dataset),
        ("h5fast.Appender", with_appender),
    ]:
        start = time.perf_counter()
        with h5py.File(folder / name, "w") as file:
            write(file.create_dataset("counts", (0, 5), "i4", maxshape=(None, 5), chunks=(4096, 5)), rows)
        print(f"  {name:16} {ROWS / (time.perf_counter() - start):12,.0f} rows/s")
        with h5py.File(folder / name) as file:
            if not np.array_equal(file["counts"], rows):
                sys.exit(f"The rows that {name} wrote differ.")
    print("The three files hold equal data.")


def record_for_ever(path: Path) -> None:
    with h5fast.Recorder(path, {"counts": h5fast.Column(5, "i4", compression="gzip")}, flush_interval=0.1) as run:
        while True:
            run["counts"].append(reading(len(run["counts"])))


def kill_and_recover(path: Path) -> None:
    writer = multiprocessing.Process(target=record_for_ever, args=(path,))
    writer.start()
    seen = 0
    try:
        for batch in h5fast.follow(path, "counts", timeout=60):
            if (seen := seen + len(batch)) > 200_000:
                break
    finally:
        writer.kill()
        writer.join()
    print(f"\nKilled a Recorder with SIGKILL, after following {seen:,} of its rows live.")
    recovery = h5fast.recover(path)
    print(*(f"  {repair}" for repair in recovery.repairs), sep="\n")
    with h5py.File(path) as file:
        counts = file["counts"][()]
    if len(counts) < seen or not np.array_equal(counts, np.arange(len(counts))[:, None] + np.arange(5)):
        sys.exit("The recovered rows are wrong.")
    print(f"Plain h5py reads {len(counts):,} rows from it, and each is right.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        compare(Path(folder))
        kill_and_recover(Path(folder) / "run.h5")

"""A writer that is killed at a random instant, on any system, and the check of what it leaves.

As a script: doomed.py PATH ROWS_PER_FILE SEED. It goes on in the run at PATH, which may be another system's.
"""

import os
import random
import sys
import threading
from pathlib import Path

import h5py
import numpy as np

import h5fast

STREAMS = {
    "table": {
        "values": h5fast.Column(8, "u4", chunk_rows=128, compression="gzip", shuffle=True),
        "count": h5fast.Column((), "i8", chunk_rows=16),
    }
}


def rows(start, stop):
    count = np.arange(start, stop, dtype="i8")
    return {"values": ((count[:, None] * 2654435761 + np.arange(8)) % 1009).astype("u4"), "count": count}


def counters(path):
    """The rows that were offered, and those that a completed flush has covered. They outlive the writer."""
    name = Path(path).with_name("counters")
    return np.memmap(name, "<i8", "r+" if name.exists() else "w+", shape=2)


def write_until_killed(path, rows_per_file, seed):
    dice, counted = random.Random(seed), counters(path)
    # 9 is SIGKILL, and on Windows it means TerminateProcess.
    kill = threading.Timer(dice.uniform(0.01, 0.3), os.kill, (os.getpid(), 9))
    options = {"rows_per_file": rows_per_file or None, "threads": seed % 2 * 2, "flush_interval": 0.004}
    with h5fast.Recorder(path, STREAMS, "a", **options) as run:
        first = len(run["table"])
        assert first >= counted[1]
        while True:
            start = len(run["table"])
            counted[0] = stop = start + dice.randint(1, 300)
            run["table"].extend(**rows(start, stop))
            if start == first or dice.random() < 0.6:
                run.flush()
                counted[1] = stop
            if start == first:
                kill.start()


def check(path):
    """Plain h5py finds every flushed row, and no false one. Returns how many there are."""
    offered, flushed = counters(path)
    with h5py.File(path) as file:
        length = len(file["table/count"])
        assert 0 < flushed <= length <= offered
        for name, expected in rows(0, length).items():
            np.testing.assert_array_equal(file["table"][name], expected)
    return length


if __name__ == "__main__":
    write_until_killed(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))

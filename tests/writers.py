"""Ways to write rows that several test files share."""

import numpy as np
import pytest

import h5fast

THREADS = pytest.mark.parametrize("threads", [0, 2])
X = {"x": h5fast.Column((), "i8")}
BY_HAND = {"flush_interval": None, "threads": 0}  # nothing is written behind a test's back
ROLLING = pytest.mark.parametrize("rolling", [{}, {"rows_per_file": 70}], ids=["one file", "rolling"])
LIVE = """
    run = h5fast.Recorder(sys.argv[1], {"x": h5fast.Column((), "i8")}, **eval(sys.argv[2]))
    run["x"].extend(range(100))
    run.flush()
    print(flush=True)
    input()
    run.close()
"""


def record(path, rows, mode="x", streams=X, **options):
    with h5fast.Recorder(path, streams, mode, **options) as run:
        run["x"].extend(rows)


def feed(appender, rows, seed=0):
    """Add `rows` by a random mix of calls, reusing the memory of each at once."""
    random, at = np.random.default_rng(seed), 0
    while at < len(rows):
        count = int(random.choice([1, 1, 1, 2, 7, 60, 400]))
        batch = rows[at : at + count].copy()
        appender.append(batch[0]) if count == 1 else appender.extend(batch)
        batch[...] = 0
        at += len(batch)
        if random.random() < 0.1:
            appender.flush()


def fill_until_refused(appender, rows):
    with pytest.raises(OSError) as caught:
        for row in rows:
            appender.append(row)
        appender.flush()
    return caught.value.errno

"""Kills that need no fork, so that every system gets them; and runs that move between two systems."""

import os
import subprocess
import sys

import doomed
import pytest
from support import ROOT

import h5fast

ROLLING = pytest.mark.parametrize("rows_per_file", [0, 2000], ids=["one file", "rolling"])


def kill(python, path, rows_per_file, seed):
    done = subprocess.run(
        [*python, "tests/doomed.py", path, str(rows_per_file), str(seed)], cwd=ROOT, capture_output=True
    )
    assert done.returncode in (9, -9), (done.stdout, done.stderr)


@ROLLING
@pytest.mark.long
def test_a_killed_run_is_recovered_and_resumed(path, rows_per_file):
    for seed in range(int(os.environ.get("H5FAST_KILLS", 4))):
        kill([sys.executable], path, rows_per_file, seed)
        with pytest.raises(h5fast.WriterLostError):
            list(h5fast.follow(path, "table", start=-1, timeout=20))
        if seed % 3 != 1:  # else the next writer has to mend it
            recovery = h5fast.recover(path)
            assert recovery.repairs and recovery.rows["table/count"] == doomed.check(path)


@pytest.mark.skipif("H5FAST_OTHER_PYTHON" not in os.environ, reason="`make windows` and `make arm` run this")
@ROLLING
def test_a_run_killed_on_one_system_goes_on_on_another(path, rows_per_file):
    ours, theirs = [sys.executable], os.environ["H5FAST_OTHER_PYTHON"].split()
    kill(theirs, path, rows_per_file, 0)
    assert h5fast.recover(path).repairs
    lengths = [doomed.check(path)]
    kill(ours, path, rows_per_file, 1)
    subprocess.run([*theirs, "-m", "h5fast", "recover", path], cwd=ROOT, check=True)
    lengths.append(doomed.check(path))
    for seed, python in enumerate([theirs, ours, theirs], 2):  # each mends the other's run as it resumes
        kill(python, path, rows_per_file, seed)
    h5fast.recover(path)
    assert lengths[0] < lengths[1] < doomed.check(path)

"""The installed h5py's own tests pass under `install()`."""

import os
import re
import subprocess
import sys
from pathlib import Path

import h5py
import pytest

SUITE = Path(h5py.__file__).parent / "tests"
SLICE = [SUITE / f"test_{topic}.py" for topic in ("attrs", "dataset", "group")]


def run(folder, *arguments):
    """What pytest printed, and the tests that failed."""
    path = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))
    options = ["-q", "-rfE", "--disable-warnings", "-p", "no:cacheprovider", "-c", os.devnull, "--rootdir", SUITE]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options, "-m", "not (mpi or network or slow)", *arguments],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode in (0, 1), done.stdout + done.stderr
    return done.stdout, set(re.findall(r"^(?:FAILED|ERROR) \S*?(test_\w+\.py\S*)", done.stdout, re.MULTILINE))


@pytest.mark.skipif(not SUITE.exists(), reason="Debian's h5py comes without its tests")
@pytest.mark.parametrize("tests", [SLICE, pytest.param([SUITE], marks=pytest.mark.long)], ids=["slice", "all"])
def test_the_tests_of_h5py_pass_with_our_file(tmp_path, tests):
    report, failed = run(tmp_path, "-p", "h5py_with_our_file", *tests)
    assert int(re.search(r"(\d+) passed", report)[1]) > 200
    assert int(re.search(r"opened by h5fast.File: (\d+)", report)[1]) > 200
    if failed:  # some fail with h5py's own File too, such as those of permissions when run as root
        assert failed == run(tmp_path, *(SUITE / test for test in failed))[1], report

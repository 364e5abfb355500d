"""Promise 6: after a kill at any instant, `recover` gives back every flushed row."""

import os

import pytest
from stress.killing import CASES
from support import h5dump, preloading, python

SCRIPT = """
    from pathlib import Path
    from stress import killing
    folder, case = Path(sys.argv[1]) / "run", killing.CASES[sys.argv[2]]
    print(*killing.{call}, sep="\\n")
"""


@pytest.fixture(scope="session")
def shim(tmp_path_factory):
    return preloading("stress/cut_short.c", tmp_path_factory.mktemp("shim"))


@pytest.mark.parametrize("threads", [0, 2])
@pytest.mark.parametrize("case", CASES)
def test_kills_at_random_instants(tmp_path, case, threads):
    h5dump("--version")
    python(SCRIPT.format(call=f"kill_at_random(folder, case, {threads}, 5, 1, True)"), tmp_path, case)


@pytest.mark.parametrize("case", [case for case in CASES if case != "one-row chunks"])
def test_a_kill_at_each_change_to_a_file(tmp_path, shim, case):
    every = int(os.environ.get("H5FAST_KILL_EVERY", 7))
    done = python(SCRIPT.format(call=f"kill_at_every_change(folder, case, {every})"), tmp_path, case, env=shim)
    assert "Marked the file as closed" in done.stdout

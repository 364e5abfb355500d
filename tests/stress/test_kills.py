"""After a kill at any instant, `recover` gives back every flushed row."""

import os

import pytest
from stress.killing import CASES, IN_FLIGHT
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
def test_kills_at_random_instants(tmp_path, shim, case, threads):
    h5dump("--version")
    call = f"kill_at_random(folder, case, {threads}, 4, 1, dump=True, aim=True)"
    assert python(SCRIPT.format(call=call), tmp_path, case, env=shim).stdout.count(IN_FLIGHT) == 2


@pytest.mark.parametrize("case", [case for case in CASES if case != "one-row chunks"])
def test_a_kill_at_each_change_to_a_file(tmp_path, shim, case):
    """`make soak` tries every change. Here each case takes another slice of them."""
    every = int(os.environ.get("H5FAST_KILL_EVERY", 23))
    call = f"kill_at_every_change(folder, case, {every}, {1 + 2 * list(CASES).index(case) % every})"
    assert "Marked the file as closed" in python(SCRIPT.format(call=call), tmp_path, case, env=shim).stdout

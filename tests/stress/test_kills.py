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
def shim():
    return preloading("stress/cut_short.c")


@pytest.mark.parametrize("threads", [0, 2])
@pytest.mark.parametrize("case", CASES)
@pytest.mark.sliced(9)
def test_kills_at_random_instants(tmp_path, shim, case, threads):
    h5dump("--version")
    call = f"kill_at_random(folder, case, {threads}, 4, 1, dump=True, aim=True)"
    assert python(SCRIPT.format(call=call), tmp_path, case, env=shim).stdout.count(IN_FLIGHT) == 2


@pytest.mark.parametrize("case", [case for case in CASES if case != "one-row chunks"])
@pytest.mark.sliced(13)
def test_a_kill_at_each_change_to_a_file(tmp_path, shim, case):
    """`make soak` tries every change. Here each case takes another slice of them."""
    every = int(os.environ.get("H5FAST_KILL_EVERY", 23))
    call = f"kill_at_every_change(folder, case, {every}, {1 + 2 * list(CASES).index(case) % every})"
    assert "Marked the file as closed" in python(SCRIPT.format(call=call), tmp_path, case, env=shim).stdout


@pytest.mark.parametrize("sync_interval", [None, 3600])
@pytest.mark.long
def test_a_torn_write_in_a_long_episode_that_was_laid_out_for_a_short_one(tmp_path, shim, sync_interval):
    """Its index is aligned only to sectors, so more of its blocks cross a page."""
    code = f"""
        import ctypes, itertools
        from stress.killing import in_child, shared_counters
        def record(path, change, flushed):
            options = dict(threads=0, flush_interval=None, sync_interval={sync_interval})
            run = h5fast.Recorder(path, **options)
            for name in "abc":
                run.add(name, h5fast.Column((), "i8", chunk_rows=1)).close()
            x = run.add("x", h5fast.Column((), "i8", chunk_rows=1))
            assert run._store.streams["x"].is_short
            x.extend(range(1, 8300 + 37 * change)), x.flush()
            flushed[0] = len(x)
            ctypes.CDLL(None).die_at(ctypes.c_long(change), ctypes.c_long(1))
            for row in itertools.count(len(x) + 1):
                x.append(row), x.flush()
                flushed[0] = row
        for change in range(1, 11):
            path, flushed = os.path.join(sys.argv[1], str(change)), shared_counters()
            assert in_child(lambda: record(path, change, flushed))
            print(*h5fast.recover(path).repairs)
            with h5py.File(path) as file:
                assert len(file["x"]) >= flushed[0] and list(file["x"][()]) == list(range(1, len(file["x"]) + 1))
    """
    assert "torn" in python(code, tmp_path, env=shim).stdout

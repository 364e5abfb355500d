"""The errors and short results that the manuals allow, and a local disk seldom gives."""

import os
import subprocess
import sys

import numpy as np
import pytest
import systems
from support import preloading, python, read, same
from writers import record


@pytest.fixture(scope="module")
def refusing():
    return preloading("os/refusing.c")


def test_rows_fill_a_quota(path, refusing):
    code = """
        import errno
        os.environ["QUOTA"] = "12000000"
        x = h5fast.Appender(h5fast.create_dataset(h5py.File(sys.argv[1], "w"), "x", 2**15, "i4"))
        try:
            for i in range(200):
                x.append(np.full(2**15, i, "i4"))
        except OSError as error:
            assert error.errno == errno.EDQUOT
        x.close(discard=True)
    """
    python(code, path, env=refusing)
    rows = read(path)
    assert 11.5e6 < rows.nbytes < 12e6
    same(rows[:, -1], range(len(rows)))


@pytest.mark.parametrize(
    "opener",
    [
        "h5fast.Appender(h5fast.create_dataset(h5py.File(sys.argv[1], 'w'), 'x', 2**22))",
        "h5fast.Recorder(sys.argv[1], {'x': h5fast.Column(2**22)}, threads=0)['x']",
    ],
    ids=["Appender", "Recorder"],
)
def test_what_a_failed_reservation_took_is_given_back(path, refusing, opener):
    code = f"""
        os.environ["QUOTA"] = "12000000"
        x = {opener}
        x.append(np.ones(2**22))
        assert os.stat(sys.argv[1]).st_blocks * 512 > 11e6
        x._lease.pipeline.close(discard=True)
    """
    python(code, path, env=refusing)
    assert path.stat().st_blocks * 512 < 1e6 and len(read(path)) == 0


@systems.SPARSE_ALLOCATION
@pytest.mark.parametrize("quota", [10**9, 20 * 10**6])
def test_a_crash_safe_file_takes_space_ahead_but_not_the_last_of_a_quota(path, refusing, quota):
    code = f"""
        with h5fast.File(sys.argv[1], "w") as file:
            x = file.create_dataset("x", (8, 2**21), "u1", chunks=(1, 2**21))
            for i in range(8):
                x[i] = i
                file.flush()
            ahead = os.stat(sys.argv[1]).st_blocks * 512 - 2**24
            assert ahead > 2**21 if {quota} == 10**9 else ahead < 2**20, ahead
    """
    python(code, path, env={**refusing, "QUOTA": str(quota)})
    assert path.stat().st_blocks * 512 < 2**24 + 2**17
    same(read(path)[:, -1], range(8))


def test_a_file_system_that_cannot_reserve(path, refusing):
    code = """
        with h5fast.Recorder(sys.argv[1], {"x": h5fast.Column()}) as run:
            run["x"].extend(np.arange(10**6))
    """
    python(code, path, env={**refusing, "NO_FALLOCATE": "1"})
    same(read(path), np.arange(10**6))


def test_a_file_system_without_locks(path, refusing):
    done = python(
        "h5fast.Recorder(sys.argv[1], {'x': h5fast.Column()})", path, status=1, env={**refusing, "NO_LOCKS": "1"}
    )
    assert "cannot be locked" in done.stderr and "run.h5" in done.stderr
    assert not os.listdir(path.parent)


@pytest.mark.parametrize("fsync", [False, True])
def test_with_fsync_a_sync_follows_the_last_write_of_a_flush(path, refusing, fsync):
    code = """
        import ctypes
        with h5fast.Recorder(sys.argv[1], {"x": h5fast.Column()}, fsync=sys.argv[2] == "True") as run:
            run["x"].extend(np.ones(100_000))
            run["x"].flush()
            print(ctypes.CDLL(None).is_unsynced(ctypes.c_long(os.stat(sys.argv[1]).st_ino)))
    """
    assert int(python(code, path, fsync, env=refusing).stdout) == (not fsync)


def test_a_failed_sync_is_never_taken_back(path, refusing):
    code = """
        run = h5fast.Recorder(sys.argv[1], {"x": h5fast.Column()}, fsync=True, flush_interval=None)
        run["x"].append(1)
        os.environ["FAIL_ONE_SYNC"] = "1"
        for call in (run.flush, run.flush, run.close):
            try:
                call()
            except OSError as error:
                print(error)
        run.close(discard=True)
    """
    assert python(code, path, env=refusing).stdout.count("may not be on the device") == 3
    same(read(path), [1])


def test_reads_that_are_short_or_interrupted(path, refusing):
    record(path, range(1000))
    code = """
        os.environ["SHORT_READS"] = "1"
        print(sum(rows.sum() for rows in h5fast.follow(sys.argv[1], "x")), h5fast.recover(sys.argv[1]).rows)
    """
    assert python(code, path, env=refusing).stdout == "499500 {'x': 1000}\n"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has such pipes")
def test_a_pipe_of_packets(path):
    outlet, inlet = os.pipe2(os.O_DIRECT)
    for row in np.arange(10):
        os.write(inlet, row.tobytes())
    os.close(inlet)
    with open(outlet, "rb") as source:
        command = [sys.executable, "-m", "h5fast", "record", path, "--name=x", "--dtype=i8"]
        subprocess.run(command, stdin=source, check=True)
    same(read(path), range(10))


def test_appending_needs_nothing_that_only_linux_has(path, refusing):
    code = """
import fcntl, os, sys
import h5py
for name in "sched_getaffinity fdatasync splice pipe2 posix_fallocate F_OFD_SETLK F_OFD_GETLK F_SETPIPE_SZ".split():
    vars(fcntl if name.isupper() else os).pop(name, None)
sys.platform = "freebsd14"
import h5fast
with h5py.File(sys.argv[1], "w") as file, h5fast.Appender(h5fast.create_dataset(file, "x"), threads=None) as x:
    h5fast.Dataset(file["x"]).append(0)
    x.extend(range(1, 100_000))
h5fast.recover(sys.argv[1])
"""
    environment = {**refusing, "NO_FALLOCATE": "1"}
    done = subprocess.run([sys.executable, "-c", code, path], env=environment, capture_output=True, text=True)
    assert "only on Linux" in done.stderr.splitlines()[-1]
    same(read(path), range(100_000))

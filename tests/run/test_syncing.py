"""`sync_interval`, `synced` and `sync`. tests/stress/test_power_cuts.py shows that what they report is safe."""

import errno
import os
import threading

import numpy as np
import pytest
from h5py._objects import phil
from support import cached_bytes, eventually, read, same
from systems import PROC
from writers import BY_HAND, ROLLING, THREADS, X, record

import h5fast
from h5fast import Column, Recorder
from h5fast._os import device
from h5fast._run import write_behind


@pytest.fixture
def syncs(monkeypatch):
    """Each sync of a file or a folder calls the functions in this list, and then happens."""
    hooks = []

    def watched(real):
        return lambda argument: ([hook() for hook in hooks], real(argument))

    for name in ("sync", "sync_path", "sync_folder"):
        monkeypatch.setattr(device, name, watched(getattr(device, name)))
    return hooks


@pytest.mark.parametrize("interval", [0, -1, float("nan"), "1", True, [1]], ids=repr)
def test_a_bad_interval(path, interval):
    with pytest.raises((ValueError, TypeError), match="sync_interval"):
        Recorder(path, X, sync_interval=interval)
    assert not os.listdir(path.parent)


@THREADS
@ROLLING
def test_synced_follows_the_flushed_rows(path, threads, rolling):
    record(path, range(80), **rolling)
    with Recorder(path, X, "a", threads=threads, flush_interval=0.01, sync_interval=0.02, **rolling) as run:
        synced = run.synced
        assert dict(synced) == {"x": 80} and len(run["x"].stats) == 5
        run["x"].extend(range(80, 200))
        eventually(lambda: synced["x"] == 200)
        with pytest.raises(TypeError):
            synced["x"] = 0
        run["x"].append(200)
    assert synced["x"] == 201


@ROLLING
@pytest.mark.parametrize("fsync", [False, True])
def test_only_a_sync_moves_synced(path, rolling, fsync):
    with Recorder(path, X, **BY_HAND, sync_interval=3600, fsync=fsync, **rolling) as run:
        run["x"].extend(range(10))
        run.flush()
        assert run.synced["x"] == 10 * fsync
        run["x"].append(10)
        run.sync()
        assert run.synced["x"] == 11
    with pytest.raises(ValueError, match="closed"):
        run.sync()


@ROLLING
def test_with_no_interval_nothing_is_synced_unasked(path, rolling, syncs):
    syncs.append(lambda: made.append(1))
    made = []
    with Recorder(path, X, sync_interval=None, finish=lambda file: None, **rolling) as run:
        run["x"].extend(range(200))
        run.add("y", Column()).close()
        with run.edit() as file:
            file.attrs["note"] = 1
    assert not made and dict(run.synced) == {"x": 0, "y": 0}
    with Recorder(path, X, "a", sync_interval=None, **rolling) as run:
        run["x"].append(200)
        assert not made and run.synced["x"] == 0
        run.sync()
        assert made and run.synced["x"] == 201


@THREADS
@ROLLING
def test_a_slow_sync_holds_up_no_append_and_no_user_of_h5py(path, threads, rolling, syncs):
    def hang():
        assert not phil._is_owned()
        waiting.set()
        done.wait()

    waiting, done = threading.Event(), threading.Event()
    with Recorder(path, X, threads=threads, flush_interval=0.005, sync_interval=0.005, **rolling) as run:
        run["x"].append(0)
        run.sync()
        syncs.append(hang)
        try:
            run["x"].append(1)
            assert waiting.wait(20)
            for i in range(2, 300):
                run["x"].append(i)
            with phil:
                assert run.synced["x"] == 1
            if not rolling:  # rows even reach the file meanwhile
                eventually(lambda: run["x"].stats.flushed == 300)
        finally:
            done.set()
    same(read(path), range(300))


@ROLLING
def test_a_failed_sync_is_permanent_and_says_what_is_safe(path, rolling, syncs):
    def fail_once():
        syncs.clear()
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    run = Recorder(path, X, flush_interval=0.005, sync_interval=0.01, **rolling)
    run["x"].extend(range(10))
    run.sync()
    syncs.append(fail_once)
    with pytest.raises(OSError, match="known to be safe are 10 rows of 'x'"):
        eventually(lambda: run["x"].append(len(run["x"])))  # the failure in the background reaches the caller
    for call in (run.flush, run.sync, run.edit().__enter__, lambda: run.add("y", Column()), run.close):
        with pytest.raises(OSError, match="10 rows of 'x'") as caught:
            call()
        assert caught.value.errno == errno.EIO
    run.close(discard=True)
    assert run.synced["x"] == 10
    h5fast.recover(path)
    same(read(path)[:10], range(10))


@PROC
@pytest.mark.parametrize(
    "options", [{"threads": 0}, {"threads": 2}, {"bytes_per_file": 2**24}], ids=["no workers", "workers", "rolling"]
)
def test_the_cached_part_of_a_run_is_bounded(path, monkeypatch, options):
    def cached():
        return sum(map(cached_bytes, path.parent.glob("*.h5")))

    for name, size in {"STEP": 2**21, "WINDOW": 2**22, "MOST_LATE": 2**23}.items():
        monkeypatch.setattr(write_behind, name, size)
    monkeypatch.setattr("h5fast._run.run_store.STEP", 2**21)
    (probe := path.with_name("probe.h5")).write_bytes(bytes(2**22))
    with open(probe, "rb") as file:
        device.evict(file.fileno(), 0, 2**22)
    if cached():
        pytest.skip("this file system keeps its files in memory")
    frame = np.arange(2**18, dtype="u4")
    with Recorder(path, {"x": Column(2**18, "u4")}, **options) as run:
        for _ in range(64):
            run["x"].append(frame)
        run.flush()
        assert cached() < 24 * 2**20
    same(read(path)[-1], frame)

"""The Follower as an object: polling, closing, `async for`, and the end of its process."""

import asyncio
import contextlib
import gc
import os
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from support import background, stalled
from systems import PROC, require
from writers import LIVE, ROLLING, X, record

import h5fast
from h5fast import Recorder, follow


def open_files(folder):
    """The files in `folder` that this process has open."""
    require(PROC)
    return [name for fd in os.scandir("/proc/self/fd") if (name := os.readlink(fd)).startswith(str(folder))]


def drained(follower):
    rows = []
    while (batch := follower.poll()) is not None:
        rows += batch.tolist()
    return rows


@ROLLING
def test_polling(path, rolling):
    follower = follow(path, "x", timeout=0)
    assert isinstance(follower, h5fast.Follower) and iter(follower) is follower
    assert (follower.poll(), follower.done, follower.position) == (None, False, 0)
    with Recorder(path, X, **rolling) as run:
        assert (follower.poll(), follower.done) == (None, False)
        for start in (0, 100):
            run["x"].extend(range(start, start + 100))
            run.flush()
            assert drained(follower) == [*range(start, start + 100)]
            assert (follower.position, follower.done) == (start + 100, False)
        run["x"].append(200)
    assert (follower.done, follower.position) == (False, 200)
    assert follower.poll().tolist() == [200]
    assert (follower.done, follower.position, follower.poll(), list(follower)) == (True, 201, None, [])


@ROLLING
def test_a_new_follower_goes_on_at_the_position_of_an_old_one(path, rolling):
    record(path, range(200), **rolling)
    with follow(path, "x", start=-150) as first:
        assert first.position == 50
        seen = next(first).tolist()
    assert seen + drained(follow(path, "x", start=first.position)) == [*range(50, 200)]


@ROLLING
def test_poll_reports_a_dead_writer_and_goes_on_after_a_resume(path, rolling):
    follower = follow(path, "x")
    with background(LIVE, path, rolling):
        assert drained(follower) == [*range(100)]
    for _ in range(2):
        with pytest.raises(h5fast.WriterLostError):
            follower.poll()
    assert not follower.done
    record(path, range(100, 150), "a", **rolling)
    assert drained(follower) == [*range(100, 150)] and follower.done


@ROLLING
def test_after_a_lost_writer_another_run_is_not_mixed_in(path, rolling):
    follower = follow(path, "x")
    with background(LIVE, path, rolling):
        drained(follower)
    with pytest.raises(h5fast.WriterLostError, match="died"):
        follower.poll()
    record(path, range(1000), "w", **rolling)
    with pytest.raises(h5fast.WriterLostError, match="replaced"):
        follower.poll()


@ROLLING
def test_going_on_after_a_timeout(path, rolling):
    follower = follow(path, "x", timeout=0.02)
    with pytest.raises(TimeoutError, match="no such file"):
        next(follower)
    with Recorder(path, X, **rolling) as run:
        for row in range(2):
            start = time.monotonic()
            with pytest.raises(TimeoutError, match="no new rows"):
                next(follower)
            assert time.monotonic() - start >= 0.02
            run["x"].append(row)
            run.flush()
            assert next(follower).tolist() == [row]
    assert list(follower) == []


@ROLLING
@pytest.mark.parametrize("ending", ["close", "with", "last row", "collection", "error"])
def test_the_file_is_released(path, rolling, ending):
    with background(LIVE, path, rolling) as writer:
        follower = follow(path, "x")
        drained(follower)
        assert rolling or open_files(path.parent)  # a part is open only for a look
        if ending == "last row":
            writer.communicate("\n")
    if ending == "close":
        follower.close()
    elif ending == "with":
        with follower as same:
            assert same is follower
    elif ending == "last row":
        assert follower.done
    elif ending == "collection":
        del follower
        gc.collect()
    else:
        with pytest.raises(h5fast.WriterLostError):
            next(follower)
    assert not open_files(path.parent)


def test_a_closed_follower_gives_nothing(path):
    record(path, range(5))
    follower = follow(path, "x")
    follower.close()
    follower.close()
    assert (follower.poll(), list(follower), follower.done, follower.position) == (None, [], False, 0)


@pytest.mark.parametrize("waits_for", ["the file", "rows", "h5py's lock"])
def test_another_thread_ends_a_wait(path, tmp_path, waits_for):
    with Recorder(tmp_path / "other.h5" if waits_for == "the file" else path, X):
        follower, batches = follow(path, "x"), []
        thread = threading.Thread(target=batches.extend, args=[follower])
        thread.start()
        with stalled() if waits_for == "h5py's lock" else contextlib.nullcontext():
            thread.join(0.05)
            assert thread.is_alive()
            follower.close()
        thread.join(10)
        assert not thread.is_alive() and batches == []
    assert not open_files(tmp_path)


def test_threads_that_share_a_follower_get_each_row_once(path):
    record(path, range(300), rows_per_file=10)
    follower, batches = follow(path, "x"), []
    threads = [threading.Thread(target=lambda: [batches.append(batch) for batch in follower]) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(np.concatenate(batches)) == [*range(300)]


@ROLLING
def test_async_for(path, rolling):
    async def write():
        with Recorder(path, X, **rolling) as run:
            for start in range(0, 200, 50):
                run["x"].extend(range(start, start + 50))
                run.flush()
                await asyncio.sleep(0.02)

    async def watch():
        return [row async for batch in follow(path, "x", timeout=60) for row in batch.tolist()]

    async def both():
        return await asyncio.gather(watch(), write())

    assert asyncio.run(both())[0] == [*range(200)]


def test_a_read_that_hangs_blocks_no_event_loop_and_its_cancellation_loses_no_row(path):
    record(path, range(5))

    async def watch():
        follower = follow(path, "x")
        with stalled(), pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(anext(follower), 0.05)
        await asyncio.sleep(0.05)  # the read ends, with no one waiting for it
        return follower.position, [batch.tolist() async for batch in follower], follower.position

    assert asyncio.run(watch()) == (0, [[0, 1, 2, 3, 4]], 5)


def test_async_for_raises_what_iteration_does(path):
    async def watch(**options):
        return [batch async for batch in follow(path, "x", **options)]

    with background(LIVE, path, {}), pytest.raises(TimeoutError):
        asyncio.run(watch(timeout=0.02))
    with pytest.raises(h5fast.WriterLostError):
        asyncio.run(watch())


def test_poll_reports_a_damaged_file_in_the_end(path, monkeypatch):
    monkeypatch.setattr("h5fast._read.follow.RETRY_SECONDS", 0)
    path.write_text("text")
    follower = follow(path, "x")
    assert follower.poll() is None
    with pytest.raises(OSError, match="not an HDF5 file"):
        for _ in range(5):
            follower.poll()


def test_an_exit_handler_may_follow(path):
    record(path, range(3))
    code = "import atexit; atexit.register(lambda: print(*next(h5fast.follow(sys.argv[1], 'x')))); import h5fast"
    command = [sys.executable, "-c", f"import sys, h5py; {code}", path]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "0 1 2\n"

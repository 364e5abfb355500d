"""No thread's rows are cut off by the end of its process, and no stream's by another's backlog."""

import multiprocessing
import time

import numpy as np
import pytest
from support import eventually, frames, python, read, same, stalled

import h5fast
from h5fast import Column

CHILD = """
import threading
import h5py, h5fast

def go_on(appender, closes):
    threading.main_thread().join()
    appender.extend([3, 4])
    if closes:
        appender.close()

def work(path, owns_file, closes):
    if owns_file:
        appender = h5fast.Recorder(path, {"x": h5fast.Column((), "i8")})["x"]
    else:
        appender = h5fast.Appender(h5fast.create_dataset(h5py.File(path, "w"), "x", (), "i8"))
    appender.extend([1, 2])
    threading.Thread(target=go_on, args=(appender, closes)).start()
"""


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
@pytest.mark.parametrize(("owns_file", "closes"), [(False, True), (True, False)])
@pytest.mark.sliced(5)
def test_a_thread_of_a_multiprocessing_child_may_outlast_its_target(tmp_path, path, method, owns_file, closes):
    (tmp_path / "child.py").write_text(CHILD)
    code = f"""
        import multiprocessing
        sys.path.insert(0, os.path.dirname(sys.argv[1]))
        import child
        context = multiprocessing.get_context({method!r})
        process = context.Process(target=child.work, args=(sys.argv[1], {owns_file}, {closes}), daemon=True)
        process.start()
        process.join(60)
        sys.exit(process.exitcode != 0)
    """
    python(code, path)
    assert read(path).tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("first", ["slow", "small"])
@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.sliced(6)
def test_a_backlog_in_one_stream_does_not_hold_up_the_flush_of_another(path, first, threads):
    frame = np.random.default_rng(0).integers(0, 4, 2**16, "u1")  # zlib's level 9 is very slow on such values
    streams = {"slow": Column(frame.shape, "u1", compression="gzip", compression_opts=9), "small": Column()}
    run = h5fast.Recorder(path, {first: None} | streams, flush_interval=0.05, threads=threads, buffer_bytes=2**26)
    try:
        run["slow"].extend(np.broadcast_to(frame, (500, len(frame))))
        eventually(lambda: run["slow"].stats.flushed)
        run["small"].append(21.5)
        assert next(h5fast.follow(path, "small", timeout=100)).tolist() == [21.5]
        assert run["slow"].stats.flushed < 400
    finally:
        run.close(discard=True)


def test_a_caller_that_outruns_the_file_writes_its_own_frames_until_it_pauses(file):
    frame, held = np.zeros(2**22, "u1"), []
    with h5fast.Appender(h5fast.create_dataset(file, "x", frame.shape, "u1"), threads=1, buffer_bytes=0) as appender:
        while len(held) < 250 and held[-8:] != [0] * 8:
            frame[::4096] = len(held)
            appender.append(frame)
            held.append(appender.stats.accepted - appender.stats.flushed)
        assert held[-8:] == [0] * 8
        time.sleep(0.1)
        with stalled():
            appender.append(frame)  # this would never return if the caller wrote it
    same(file["x"][:, -4096], [*range(len(held)), len(held) - 1])


def test_a_backlog_shrinks_for_a_caller_that_outruns_the_workers_and_a_stall_gets_it_back(file):
    rows, backlogs = frames(4, (256, 512)), []
    dataset = h5fast.create_dataset(file, "x", (256, 512), "u2", compression="gzip", compression_opts=1)
    with h5fast.Appender(dataset, threads=1, buffer_bytes=64 * rows[0].nbytes) as appender:
        while len(backlogs) < 4000 and (max(backlogs, default=0) < 24 or max(backlogs[-10:]) >= 8):
            appender.append(rows[len(backlogs) % 4])
            backlogs.append(appender.stats.accepted - appender.stats.flushed)
        assert len(backlogs) < 4000
        with stalled():
            appender.extend(rows.repeat(4, 0))
    same(dataset[-20:], [*np.roll(rows, -len(backlogs), 0), *rows.repeat(4, 0)])

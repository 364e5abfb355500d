"""`Recorder.add`: streams that begin while the run is live."""

import sys
import threading

import h5py
import numpy as np
import pytest
from support import calls_made, python, read, same, snapshot
from systems import KILLED
from writers import BY_HAND, ROLLING, THREADS, X

import h5fast
from h5fast import Column, Recorder

EPISODE = {
    "obs/image": Column((4, 4), "u1", compression="gzip"),
    "hits": Column((None,), "f4"),
    "note": Column((), str),
}


def episode(appender, n, rows=30):
    for i in range(rows):
        appender.append({"obs": {"image": np.full((4, 4), n)}, "hits": [n] * (i % 3), "note": f"é{n}"})


@THREADS
@ROLLING
def test_episodes(path, threads, rolling):
    with Recorder(path, threads=threads, **rolling) as run:
        assert len(run) == 0
        for n in range(6):
            with run.add(f"episodes/{n}", EPISODE) as added:
                assert run[f"episodes/{n}"] is added and run.synced[f"episodes/{n}"] == 0
                episode(added, n)
            assert run.synced[f"episodes/{n}"] == 30
        assert list(run) == [f"episodes/{n}" for n in range(6)]
    assert h5fast.recover(path).repairs == []
    with h5py.File(path) as file:
        assert list(file.attrs) == ["h5fast"]
    for n in range(6):
        same(read(path, f"episodes/{n}/obs/image"), np.full((30, 4, 4), n))
        same(read(path, f"episodes/{n}/hits_index"), np.cumsum(np.arange(30) % 3))
        assert (
            np.concatenate([rows["note"] for rows in h5fast.follow(path, f"episodes/{n}")]).tolist() == [f"é{n}"] * 30
        )


@ROLLING
def test_a_stream_that_the_run_holds_goes_on(path, rolling):
    column = Column((), "i8", compression="gzip", chunk_rows=16)
    for mode in "xa":
        with Recorder(path, mode=mode, **rolling) as run:
            for name in ("a/x", "/a//x"):
                with run.add(name, column) as x:
                    x.extend(range(len(x), len(x) + 50))
            assert list(run) == ["/a//x"] and dict(run.synced) == {"/a//x": len(x)}
    same(read(path, "a/x"), range(200))


@ROLLING
@pytest.mark.parametrize(
    ("name", "columns", "error", "message"),
    [
        ("x", Column((), "i8"), ValueError, "open already"),
        ("/x", Column((), "i8"), ValueError, "open already"),
        ("done", Column((), "f4"), ValueError, "float32"),
        ("done", {"a": Column()}, ValueError, "columns"),
        ("done", Column((None,), "i8"), ValueError, "ragged"),
        ("text_index", Column((), "u8"), ValueError, "belongs to the stream 'text'"),
        ("x/inside", Column(), ValueError, "'x' exists and is not a group"),
        ("title", Column(), ValueError, "title"),
        ("group", Column(), TypeError, "found a Group"),
        ("new", "f8", TypeError, "Column"),
        ("new", {}, ValueError, "at least one"),
        (3, Column(), TypeError, "name"),
        ("new", Column((), h5py.vlen_dtype("i4")), TypeError, "ragged"),
    ],
)
def test_a_refused_stream_changes_nothing(path, rolling, name, columns, error, message):
    def setup(file):
        file["title"], _ = "a scan", file.create_group("group")

    with Recorder(path, {**X, "done": X["x"], "text": Column((), str)}, setup=setup, **BY_HAND, **rolling) as run:
        run["x"].extend(range(5))
        run["done"].close()
        run.sync()
        before = set(snapshot(path.parent)), list(run)
        with pytest.raises(error, match=message):
            run.add(name, columns)
        assert (set(snapshot(path.parent)), list(run)) == before
        run["x"].append(5)
    same(read(path), range(6))
    assert h5fast.recover(path).rows == {"x": 6, "done": 0, "text": 0, "text_index": 0}


def test_a_closed_run_takes_no_stream(path):
    with Recorder(path) as run:
        pass
    with pytest.raises(ValueError, match="closed"):
        run.add("x", Column())
    assert h5fast.recover(path) == h5fast.Recovery({}, [])


@THREADS
@ROLLING
def test_threads_add_and_append_side_by_side(path, threads, rolling):
    def work(name):
        for n in range(4):
            with run.add(f"{name}/{n}", X["x"]) as added:
                for i in range(40):
                    added.append(i)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    try:
        with Recorder(path, X, threads=threads, flush_interval=0.003, sync_interval=0.01, **rolling) as run:
            others = [threading.Thread(target=work, args=[name]) for name in "abc"]
            for thread in others:
                thread.start()
            while any(thread.is_alive() for thread in others) and (count := len(run["x"])) < 300:
                run["x"].append(count)
                others[0].join(0.002)
            for thread in others:
                thread.join()
    finally:
        sys.setswitchinterval(interval)
    same(read(path), range(len(run["x"])))
    for name in "abc":
        same([read(path, f"{name}/{n}") for n in range(4)], [range(40)] * 4)


@ROLLING
@pytest.mark.parametrize("sync_interval", [1.0, None])
@pytest.mark.sliced(3)
def test_a_kill_keeps_every_stream_that_was_added(path, rolling, sync_interval):
    code = f"""
        run = h5fast.Recorder(sys.argv[1], sync_interval={sync_interval}, **{rolling})
        for n in range(40):  # more than one attribute lists
            added = run.add("a rather long name " * 5 + str(n), {{"hits": h5fast.Column((None,), "i2")}})
            added.extend(hits=[[n] * n] * 3)
            added.close() if n < 38 else added.flush()
        os.kill(os.getpid(), 9)
    """
    python(code, path, status=KILLED)
    rows = h5fast.recover(path).rows
    for n in range(40):
        name = "a rather long name " * 5 + f"{n}/hits"
        assert (rows[name], rows[f"{name}_index"]) == (3 * n, 3)
        same(read(path, name), [n] * 3 * n)


def test_closed_streams_do_not_slow_the_next(path):
    def some_episodes(count):
        for _ in range(count):
            with run.add(name := f"episode_{len(run)}", X) as added:
                added.append(1)
            with run.edit() as file:
                file[name].attrs["success"] = True

    with Recorder(path, **BY_HAND, sync_interval=None) as run:
        early = calls_made(lambda: some_episodes(5))
        some_episodes(150)
        assert calls_made(lambda: some_episodes(5)) < 1.1 * early


def test_a_wide_stream_with_few_rows_makes_a_small_file(path):
    with Recorder(path) as run:
        run.add("wide", {f"c{n}": Column() for n in range(500)}).extend({f"c{n}": [n, n] for n in range(500)})
    assert path.stat().st_size < 10e6
    same(read(path, "wide/c499"), [499, 499])

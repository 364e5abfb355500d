"""The streams, hooks and flushes of a Recorder."""

import json
import os

import h5py
import numpy as np
import pytest
from support import background, dumped, frames, python, read, same
from systems import LINUX
from writers import LIVE, ROLLING, X

import h5fast
from h5fast import Column, Recorder


def test_streams_and_hooks(path):
    streams = {
        "/entry/détecteur/": {
            "frame": Column((2, 2), "u2", compression="gzip"),
            "time": Column(attrs={"units": "s"}),
        },
        "entry/temperature": Column((), "u1", strict=False),
    }
    calls = []

    def setup(file):
        calls.append(("setup", file.filename, len(file["entry/temperature"])))
        file["entry"].attrs["title"] = "naïve"

    def finish(file):
        calls.append(("finish", file.filename, file["entry/temperature"][()].tolist()))
        file["entry/end"] = "now"

    with Recorder(path, streams, setup=setup, finish=finish) as run:
        assert list(run) == list(streams) and run["entry/temperature"] is run["entry/temperature"]
        assert type(run["/entry/détecteur/"]) is h5fast.TableAppender
        with run["/entry/détecteur/"] as detector:
            detector.append(frame=np.eye(2), time=0.5)
        run["entry/temperature"].append(np.array(300))
        assert detector.closed and not run.closed
    run.close()
    with pytest.raises(ValueError, match="closed"):
        run["entry/temperature"].append(1)
    assert calls == [("setup", str(path), 0), ("finish", str(path), [255])]
    assert os.listdir(path.parent) == ["run.h5"]
    with h5py.File(path) as file:
        assert (file["entry"].attrs["title"], file["entry/end"][()]) == ("naïve", b"now")
        assert file["entry/détecteur/time"].attrs["units"] == "s"
        same(file["entry/détecteur/frame"], [np.eye(2)])
        assert json.loads(file.attrs["h5fast"])["format"] == 3
    same(dumped(path, "entry/détecteur/time", "f8"), [0.5])


@pytest.mark.parametrize(
    ("streams", "error", "message"),
    [
        ({"x": Column((), h5py.string_dtype())}, TypeError, "fixed length.*Appender"),
        ({"x": Column((), [("a", h5py.vlen_dtype("i4"))])}, TypeError, "variable-length"),
        ({}, ValueError, "at least one"),
        ({"x": {}}, ValueError, "at least one"),
        ({"x": "f8"}, TypeError, "Column"),
        ({"x": {"a": "f8"}}, TypeError, "Column"),
        ({"x": Column(), "x/y": Column()}, ValueError, "both"),
        ({"x": Column(), "/x": Column()}, ValueError, "twice"),
        ({"/": Column()}, ValueError, "name"),
        ({"a\0b": Column()}, ValueError, "name"),
        ({"x": Column(compression="nothing")}, ValueError, "nothing"),
    ],
)
def test_streams_that_are_refused(path, streams, error, message):
    with pytest.raises(error, match=message):
        Recorder(path, streams)
    assert os.listdir(path.parent) == []


@ROLLING
def test_a_failing_finish_costs_only_its_own_edits(path, rolling):
    def finish(file):
        file["half"] = 1
        raise ZeroDivisionError

    run = Recorder(path, X, finish=finish, **rolling)
    run["x"].extend(range(100))
    with pytest.raises(ZeroDivisionError):
        run.close()
    assert run.closed and h5fast.recover(path) == h5fast.Recovery({"x": 100}, [])
    with h5py.File(path) as file:
        assert [name for name in file if name != "_h5fast"] == ["x"]


def test_a_stream_keeps_its_recorder_open(path):
    x = Recorder(path, X)["x"]
    x.append(1)
    with pytest.warns(ResourceWarning, match="Recorder"):
        del x
    assert read(path).tolist() == [1]


@ROLLING
@pytest.mark.parametrize("allocation", [h5py.h5d.ALLOC_TIME_INCR, h5py.h5d.ALLOC_TIME_EARLY, h5py.h5d.ALLOC_TIME_LATE])
def test_a_creation_list_of_the_users_own(path, rolling, allocation):
    creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    creation.set_alloc_time(allocation)
    with Recorder(path, {"x": Column((), "i4", dcpl=creation, shuffle=True, chunk_rows=64)}, **rolling) as run:
        for start, stop in [(0, 10), (10, 100)]:
            run["x"].extend(range(start, stop))
            run.flush()
            same(next(h5fast.follow(path, "x", start=stop - 5)), range(stop - 5, stop))
    same(read(path), range(100))
    assert creation.get_nfilters() == 0


def test_an_unfiltered_chunk_is_split_rightly_under_early_allocation(path):
    creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    creation.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    with Recorder(path, {"x": Column((), "i4", dcpl=creation, shuffle=True, chunk_rows=8)}, rows_per_file=5) as run:
        run["x"].append(h5fast.Chunk(np.arange(8, dtype="i4").tobytes(), rows=8, filter_mask=1))
    same(read(path), range(8))


def test_frequent_flushes_do_not_bloat(path, tmp_path):
    rows = frames(400_000, (), "f8")
    with Recorder(path, {"x": Column(compression="gzip")}) as run:
        for batch in rows.reshape(4000, 100):
            run["x"].extend(batch)
            run.flush()
    with h5py.File(tmp_path / "once.h5", "w") as file:
        h5fast.create_dataset(file, "x", compression="gzip").extend(rows)
    assert path.stat().st_size <= rows.nbytes + 2 * (tmp_path / "once.h5").stat().st_size
    same(read(path), rows)


@pytest.mark.parametrize("maker", ["h5fast", "h5py"])
def test_the_gaps_between_chunks_are_not_tracked(path, maker):
    """HDF5 searches its list of gaps for each new chunk, so a long one makes recording ever slower."""
    if maker == "h5py":
        h5py.File(path, "w", libver="v110").close()
    with Recorder(path, {"x": Column(300, "u1", chunk_rows=1)}, "a") as run:
        run["x"].extend(np.ones((1000, 300), "u1"))
        run.flush()
        assert run["x"]._buffer.sink.slabs[0].file.get_freespace() < 20_000


def test_a_plain_swmr_reader(path):
    with background(LIVE, path, {}) as writer, h5py.File(path, "r", swmr=True, locking=LINUX) as file:
        assert file["x"][()].tolist() == [*range(100)]
        writer.communicate("\n")
        assert writer.returncode == 0
        python("h5fast.Recorder(sys.argv[1], {'x': h5fast.Column((), 'i8')}, 'a').close()", path)

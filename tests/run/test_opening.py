"""The modes of a Recorder: creating, replacing and resuming a run, with one writer at a time."""

import contextlib
import json

import h5py
import pytest
from support import background, frames, read, same, snapshot
from writers import LIVE, ROLLING, THREADS, X, feed, record

import h5fast
from h5fast import Column, Recorder


@THREADS
@ROLLING
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"compression": "gzip"},
        {"shuffle": True},
        {"compression": "lzf"},
        {"fletcher32": True},
        "Bitshuffle",
        "Blosc",
    ],
    ids=str,
)
@pytest.mark.sliced(3)
def test_resume_in_a_part_filled_chunk(path, threads, rolling, options):
    if isinstance(options, str):
        options = getattr(pytest.importorskip("hdf5plugin"), options)()
    rows = frames(500, (40,))
    for start, stop in [(0, 3), (3, 3), (3, 5), (5, 210), (210, 500)]:
        column = Column(40, "u2", chunk_rows=None if start else 16, fillvalue=7, **options)
        with Recorder(path, {"x": column}, "a", threads=threads, **rolling) as run:
            assert len(run["x"]) == start
            feed(run["x"], rows[start:stop], stop)
            assert len(run["x"]) == stop
        same(read(path), rows[:stop])
    if not rolling:
        with h5py.File(path, "a") as file:
            file["x"].resize(502, axis=0)
            file["x"][501] = 1
        same(read(path), [*rows, [7] * 40, [1] * 40])


@ROLLING
def test_modes(path, rolling):
    record(path, range(100), **rolling)
    before = snapshot(path.parent)
    with pytest.raises(FileExistsError):
        Recorder(path, X, **rolling)
    with pytest.raises(ValueError, match="mode"):
        Recorder(path, X, "r")
    with pytest.raises(ZeroDivisionError):
        Recorder(path, X, "w", setup=lambda file: 1 / 0, **rolling)
    with pytest.raises(ValueError, match="setup"):
        Recorder(path, X, "w", setup=lambda file: file["x"].resize((1,)), **rolling)
    assert snapshot(path.parent) == before
    record(path, [7], "w", **rolling)
    assert read(path).tolist() == [7]


@ROLLING
def test_resume_keeps_edits_and_adds_streams(path, rolling):
    record(path, range(100), finish=lambda file: file.attrs.create("end", 1), **rolling)
    with h5py.File(path, "a") as file:
        file["notes"] = "edited"
    streams = {**X, "new/table": {"a": Column(attrs={"units": "m"}), "b": Column()}}
    with Recorder(path, streams, "a", setup=lambda file: 1 / 0, **rolling) as run:
        run["new/table"].append(1, 2)
        run["x"].extend(range(100, 200))
    with h5py.File(path) as file:
        assert (file.attrs["end"], file["notes"][()], file["new/table/a"].attrs["units"]) == (
            1,
            b"edited",
            "m",
        )
        assert (file["x"][()].tolist(), file["new/table/b"][()].tolist()) == ([*range(200)], [2])
    assert [batch["b"].tolist() for batch in h5fast.follow(path, "new/table")] == [[2]]


@ROLLING
@pytest.mark.parametrize(
    ("streams", "message"),
    [
        ({"x": Column((), "i4")}, "expected type int32, found int64"),
        ({"x": Column(2, "i8")}, "row shape"),
        ({"x": Column((), "i8", compression="gzip")}, "filters"),
        ({"x": Column((), "i8", chunk_rows=3)}, "chunks"),
        ({"x": {"a": Column()}}, "columns"),
    ],
)
def test_columns_that_differ_are_refused_before_recovery(path, rolling, streams, message):
    with background(LIVE, path, rolling):
        pass
    before = snapshot(path.parent)
    with pytest.raises(ValueError, match=message):
        Recorder(path, streams, "a", **rolling)
    with pytest.raises(ValueError, match="rows_per_file"):
        Recorder(path, X, "a", **({} if rolling else {"rows_per_file": 5}))
    assert snapshot(path.parent) == before


def test_resuming_files_of_plain_h5py(path):
    path.touch()
    record(path, [1], "a")
    assert read(path).tolist() == [1]
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=[1], maxshape=(None,))
    before = path.read_bytes()
    with pytest.raises(ValueError, match="Appender"):
        Recorder(path, X, "a")
    assert path.read_bytes() == before
    with h5py.File(path, "w", libver="v110") as file:
        file.create_dataset("x", data=[1], maxshape=(None,))
    record(path, [2, 3], "a")
    assert read(path).tolist() == [1, 2, 3]


@ROLLING
def test_one_writer(path, rolling):
    with background(LIVE, path, rolling) as writer:
        before = snapshot(path.parent)
        for mode in "xwa":
            with pytest.raises(h5fast.FileBusyError):
                Recorder(path, X, mode, **rolling)
        with pytest.raises(h5fast.FileBusyError):
            h5fast.recover(path)
        assert snapshot(path.parent) == before
        writer.communicate("\n")
    assert read(path).tolist() == [*range(100)]
    with Recorder(path, X, "a", **rolling), pytest.raises(h5fast.FileBusyError):
        Recorder(path, X, "a", **rolling)


@ROLLING
@pytest.mark.sliced(2)
def test_of_racing_writers_each_has_the_run_to_itself(path, rolling):
    code = """
        print(flush=True), input()
        done = 0
        while done < 15:
            try:
                with h5fast.Recorder(sys.argv[1], {"x": h5fast.Column((), "i8")}, "a", **eval(sys.argv[2])) as run:
                    run["x"].extend(np.arange(10) + len(run["x"]))
                done += 1
            except (h5fast.FileBusyError, FileExistsError):
                pass
    """
    with contextlib.ExitStack() as stack:
        writers = [stack.enter_context(background(code, path, rolling)) for _ in range(3)]
        for writer in writers:
            writer.stdin.write("\n"), writer.stdin.flush()
        assert [writer.wait() for writer in writers] == [0, 0, 0]
    assert read(path).tolist() == [*range(450)]


def test_a_later_format_is_refused(path):
    record(path, [1])
    with h5py.File(path, "a") as file:
        file.attrs["h5fast"] = json.dumps({"format": 4})
    with pytest.raises(ValueError, match="format 4"):
        Recorder(path, X, "a")


def test_a_resume_refuses_columns_that_another_program_has_left_unequal(path):
    streams = {"t": {"a": Column((), "i8"), "b": Column((), "i8")}}
    with Recorder(path, streams) as run:
        run["t"].extend(range(9), range(9))
    with h5py.File(path, "r+") as file:
        file["t/b"].resize((5,))
    before = snapshot(path.parent)
    with pytest.raises(ValueError, match="stream 't': expected columns of equal length"):
        Recorder(path, streams, "a")
    assert snapshot(path.parent) == before


def test_recover_refuses_a_damaged_catalogue_as_it_does_other_damage(path):
    with h5py.File(path, "w") as file:
        file.attrs["h5fast"] = json.dumps({"format": 3, "strexms": []})
    before = path.read_bytes()
    with pytest.raises(OSError, match=r"left as it is: .*catalogue of streams"):
        h5fast.recover(path)
    assert path.read_bytes() == before

import errno
import json
import os
import zlib

import h5py
import numpy as np
import pytest
from support import PADDED, background, dumped, frames, python, read, same, small_disk, snapshot
from writers import LIVE, ROLLING, THREADS, X, feed, fill_until_refused, record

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
        assert json.loads(file.attrs["h5fast"])["format"] == 1
    same(dumped(path, "entry/détecteur/time", "f8"), [0.5])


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
def test_of_racing_writers_each_has_the_run_to_itself(path, rolling):
    code = """
        for _ in range(3):
            if not os.fork():
                break
        else:
            sys.exit(any(os.wait()[1] for _ in range(3)))
        done = 0
        while done < 15:
            try:
                with h5fast.Recorder(sys.argv[1], {"x": h5fast.Column((), "i8")}, "a", **eval(sys.argv[2])) as run:
                    run["x"].extend(np.arange(10) + len(run["x"]))
                done += 1
            except (h5fast.FileBusyError, FileExistsError):
                pass
    """
    python(code, path, rolling)
    assert read(path).tolist() == [*range(450)]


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
        assert list(file) == ["x"]


def test_a_stream_keeps_its_recorder_open(path):
    x = Recorder(path, X)["x"]
    x.append(1)
    with pytest.warns(ResourceWarning, match="Recorder"):
        del x
    assert read(path).tolist() == [1]


@THREADS
@pytest.mark.parametrize("options", [{}, {"compression": "gzip"}])
def test_recording_goes_on_after_a_size_limit(path, size_limit, threads, options):
    rows = np.random.default_rng(0).random((20_000, 50))
    with Recorder(path, {"x": Column(50, **options)}, threads=threads, flush_interval=0.01) as run:
        size_limit(2_000_000)
        assert fill_until_refused(run["x"], rows) == errno.EFBIG
        with pytest.raises(OSError, match="rows remain"):
            run.close()
        size_limit(None)
        run.flush()
        run["x"].extend(rows[len(run["x"]) :])
    same(read(path), rows)


@THREADS
@pytest.mark.parametrize("rolling", [{}, {"rows_per_file": 500}])
@pytest.mark.parametrize("room", [True, False])
def test_a_full_disk(tmp_path, threads, rolling, room):
    rows = np.random.default_rng(0).random((12_000, 50))
    with small_disk(tmp_path / "disk", 8) as disk:
        (disk / "ballast").write_bytes(bytes(6_000_000))
        run = Recorder(disk / "run.h5", {"x": Column(50, compression="gzip")}, threads=threads, **rolling)
        assert fill_until_refused(run["x"], rows) == errno.ENOSPC
        if room:
            (disk / "ballast").unlink()
            run.flush()
            run["x"].extend(rows[len(run["x"]) :])
        run.close(discard=not room)
        length = h5fast.recover(disk / "run.h5").rows["x"]
        assert length == (len(rows) if room else run["x"].stats.flushed) and length > 1000
        same(read(disk / "run.h5"), rows[:length])


def test_discarded_rows_do_not_hide_in_the_last_chunk(path, size_limit):
    with Recorder(path, {"x": Column(chunk_rows=8, compression="gzip")}, threads=0, flush_interval=None) as run:
        run["x"].extend([1, 2])
        run.flush()
        run["x"].extend([3, 4])
        size_limit(path.stat().st_size)
        with pytest.raises(OSError, match="too large"):
            run.flush()
        size_limit(None)
        run.close(discard=True)
    with h5py.File(path, "r+") as file:
        file["x"].resize((4,))
        assert list(file["x"]) == [1, 2, 0, 0]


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


def test_no_new_run_on_a_full_disk(path, size_limit):
    size_limit(100)
    with pytest.raises(OSError) as caught:
        Recorder(path, X)
    size_limit(None)
    assert caught.value.errno == errno.EFBIG and os.listdir(path.parent) == []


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


@pytest.mark.parametrize("fsync", [False, True])
def test_fsync_leaves_no_dirty_page(path, fsync):
    code = """
        import ctypes
        def dirty():
            counts, whole = (ctypes.c_uint64 * 5)(), (ctypes.c_uint64 * 2)()
            with open(sys.argv[1]) as file:
                status = ctypes.CDLL(None).syscall(451, file.fileno(), whole, counts, 0)  # cachestat
            return -1 if status else counts[1]
        with h5fast.Recorder(sys.argv[1], {"x": h5fast.Column()}, fsync=sys.argv[2] == "True") as run:
            run["x"].extend(np.ones(100_000))
            before = run["x"].flush(), dirty()
        print(before[1])
    """
    dirty = int(python(code, path, fsync).stdout)
    if dirty < 0 or (not fsync and not dirty):
        pytest.skip("this system does not count a file's dirty pages")
    assert (dirty == 0) == fsync


def test_a_plain_swmr_reader(path):
    with background(LIVE, path, {}) as writer, h5py.File(path, "r", swmr=True) as file:
        assert file["x"][()].tolist() == [*range(100)]
        writer.communicate("\n")
        assert writer.returncode == 0
        python("h5fast.Recorder(sys.argv[1], {'x': h5fast.Column((), 'i8')}, 'a').close()", path)


def test_a_later_format_is_refused(path):
    record(path, [1])
    with h5py.File(path, "a") as file:
        file.attrs["h5fast"] = json.dumps({"format": 2})
    with pytest.raises(ValueError, match="format 2"):
        Recorder(path, X, "a")


class TestRollover:
    @THREADS
    @pytest.mark.parametrize("name", ["run.h5", "100% dëtector %b.nxs", "no suffix"])
    def test_exact_parts_that_read_as_one(self, tmp_path, threads, name):
        (folder := tmp_path / "before").mkdir()
        rows = frames(1000, (30,))
        streams = {
            "50% é": {"x": Column(30, "u2", chunk_rows=16, compression="gzip"), "t": Column()},
            "slow": Column(),
        }
        with Recorder(folder / name, streams, rows_per_file=250, threads=threads) as run:
            run["50% é"].extend(rows[:1], [0])
            run["50% é"].extend(rows[1:], range(1, 1000))
            run.flush()
            run["slow"].append(1)
        moved = folder.rename(tmp_path / "after")
        stem, suffix = os.path.splitext(name)
        parts = [f"{stem}_00000{i}{suffix}" for i in range(4)]
        assert sorted(os.listdir(moved)) == sorted([name, *parts])
        assert [len(read(moved / part, "50% é/x")) for part in parts] == [250] * 4
        same(read(moved / name, "50% é/x"), rows)
        same(dumped(moved / name, "50% é/t", "f8"), range(1000))
        assert h5fast.recover(moved / name).rows == {"50% é/x": 1000, "50% é/t": 1000, "slow": 1}

    def test_no_rows_make_no_part(self, path):
        record(path, [], rows_per_file=5)
        assert os.listdir(path.parent) == ["run.h5"] and read(path).shape == (0,)

    def test_the_master_shows_finished_parts_of_a_live_run(self, path):
        with background(LIVE, path, {"rows_per_file": 70}):
            assert read(path).tolist() == [*range(70)]

    @pytest.mark.parametrize("options", [{}, {"compression": "gzip"}])
    def test_by_bytes(self, path, options):
        rows = frames(1500)
        record(path, rows, streams={"x": Column((64, 48), "u2", **options)}, bytes_per_file=1_000_000)
        sizes = [each.stat().st_size for each in sorted(path.parent.glob("run_*"))]
        assert len(sizes) > 2 and all(900_000 < size < 1_100_000 for size in sizes[:-1])
        same(read(path), rows)

    @pytest.mark.parametrize("rows_per_file", [8, 10])
    @pytest.mark.parametrize("dtype", ["u2", ">u2", PADDED], ids=["native", "swapped", "padded"])
    def test_chunks(self, path, rows_per_file, dtype):
        rows = frames(40).astype(dtype)
        chunks = [h5fast.Chunk(zlib.compress(rows[i : i + 4].tobytes()), rows=4) for i in range(0, 40, 4)]
        column = Column((64, 48), dtype, chunk_rows=4, compression="gzip")
        record(path, chunks, streams={"x": column}, rows_per_file=rows_per_file)
        assert {len(read(part)) for part in path.parent.glob("run_*")} == {rows_per_file}
        same(read(path), rows)

    def test_every_file_has_the_metadata(self, path):
        def setup(file):
            file.create_group("ordered", track_order=True).update({"z": 1, "a": 2})
            file["alias"], file["soft"] = file["x"], h5py.SoftLink("/x")
            file["away"], file["type"] = h5py.ExternalLink("other.h5", "/"), np.dtype("i2")
            file["energy"] = [1.0, 2.0]
            file["energy"].make_scale("energy")
            file["x"].dims[1].attach_scale(file["energy"])
            file.attrs.update({"to": file["x"].ref, "words": ["ä", "b"], "empty": h5py.Empty("f4"), "yes": True})
            file["refs"] = np.array([file["energy"].ref, h5py.Reference()], h5py.ref_dtype)
            file.attrs["region"] = file["energy"].regionref[1:]

        for mode in "xa":
            record(path, np.ones((5, 2)), mode, {"x": Column(2)}, setup=setup, rows_per_file=2)
        assert len(os.listdir(path.parent)) == 6
        for each in path.parent.iterdir():
            with h5py.File(each) as file:
                assert file["alias"] == file["soft"] == file["x"] == file[file.attrs["to"]]
                assert file["x"].dims[1]["energy"] == file["energy"] == file[file["refs"][0]] and not file["refs"][1]
                assert file["energy"][file.attrs["region"]].tolist() == [2.0]
                assert (list(file["ordered"]), list(file.attrs["words"])) == (["z", "a"], ["ä", "b"])
                assert file.get("away", getlink=True).filename == "other.h5" and file["type"].dtype == "i2"
                assert file.attrs["empty"].shape is None and file.attrs["yes"]

    def test_finish_reads_the_whole_run(self, path):
        def finish(file):
            file.attrs.update({"sum": file["x"][()].sum(), "name": file.filename})

        record(path, range(100), rows_per_file=7, finish=finish)
        with h5py.File(path) as file:
            assert (file.attrs["sum"], file.attrs["name"]) == (4950, str(path))

    @pytest.mark.parametrize("rolling", [{}, {"rows_per_file": 10}])
    def test_replacing_removes_only_the_runs_own_parts(self, path, tmp_path, rolling):
        record(path, range(30), rows_per_file=10)
        record(tmp_path / "run_2.h5", range(30), rows_per_file=10)
        (tmp_path / "copy.h5").write_bytes(path.read_bytes())
        record(tmp_path / "copy.h5", [], "w")
        assert len(read(tmp_path / "run_000002.h5")) == 10
        others = {name for name in os.listdir(tmp_path) if not name.startswith("run_0")}
        record(path, [1], "w", **rolling)
        assert set(os.listdir(tmp_path)) - others == ({"run_000000.h5"} if rolling else set())

    @pytest.mark.parametrize("mode", "xwa")
    def test_a_stranger_named_like_a_part_is_not_overwritten(self, path, tmp_path, mode):
        if mode != "x":
            record(path, range(3), rows_per_file=2)
        (tmp_path / "run_000005.h5").write_text("mine")
        before = snapshot(tmp_path)
        with pytest.raises(FileExistsError, match="run_000005"):
            Recorder(path, X, mode, rows_per_file=2)
        assert snapshot(tmp_path) == before

    def test_a_missing_part_is_named_once_the_others_are_mended(self, path, tmp_path):
        with background(LIVE, path, {"rows_per_file": 30}):
            pass
        (tmp_path / "run_000001.h5").unlink()
        for call in (h5fast.recover, lambda path: list(h5fast.follow(path, "x"))):
            with pytest.raises(FileNotFoundError, match="run_000001"):
                call(path)
        assert read(tmp_path / "run_000003.h5").tolist() == [*range(90, 100)]

    def test_missing_floats_read_as_nan(self, path, tmp_path):
        record(path, [1, 2, 3], streams={"x": Column()}, rows_per_file=1)
        (tmp_path / "run_000001.h5").unlink()
        same(read(path), [1, np.nan, 3])

    def test_many_parts_draw_a_warning(self, path, monkeypatch):
        monkeypatch.setattr("h5fast._runs.rolling.MANY_PARTS", 4)
        with pytest.warns(RuntimeWarning, match="4 parts.*ulimit"):
            record(path, range(6), rows_per_file=1, threads=0)

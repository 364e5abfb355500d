"""A run that rolls over into parts reads as one file."""

import os
import zlib

import h5py
import numpy as np
import pytest
from support import PADDED, background, dumped, frames, read, same, snapshot
from writers import LIVE, THREADS, X, record

import h5fast
from h5fast import Column, Recorder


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
        with pytest.warns(RuntimeWarning, match="run_000001"):
            assert h5fast.recover(path).rows == {"x": 100}
        with pytest.raises(FileNotFoundError, match="run_000001"):
            list(h5fast.follow(path, "x"))
        assert read(tmp_path / "run_000003.h5").tolist() == [*range(90, 100)]

    def test_missing_floats_are_an_error_or_nan(self, path, tmp_path):
        record(path, [1, 2, 3], streams={"x": Column()}, rows_per_file=1)
        (tmp_path / "run_000001.h5").unlink()
        if h5py.version.hdf5_version_tuple < (2,):
            same(read(path), [1, np.nan, 3])
        else:
            with pytest.raises(OSError):
                read(path)

    def test_many_parts_draw_a_warning(self, path, monkeypatch):
        monkeypatch.setattr("h5fast._run.rolling.MANY_PARTS", 4)
        with pytest.warns(RuntimeWarning, match="4 parts.*ulimit"):
            record(path, range(6), rows_per_file=1, threads=0)

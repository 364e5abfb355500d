"""Streams and runs stay what they are, whatever is deleted, renamed, copied or overwritten around them."""

import contextlib
import os
import shutil
import stat

import h5py
import numpy as np
import pytest
from support import background, calls_made, dumped, python, read, same, snapshot
from systems import LIMITS, PERMISSIONS, WINDOWS
from writers import BY_HAND, LIVE, ROLLING, X, record

import h5fast
from h5fast import Column, Recorder

QUICK = {**BY_HAND, "sync_interval": None}
TABLE = {"a": X["x"], "b": X["x"]}


def episode(run, name, rows):
    with run.add(name, TABLE) as added:
        added.extend(rows, rows)


def followed(path, name):
    return np.concatenate([rows["b"] for rows in h5fast.follow(path, name)]).tolist()


@ROLLING
def test_one_name_for_episode_after_episode(path, rolling):
    with Recorder(path, **QUICK, **rolling) as run:
        for n in range(5):
            episode(run, "current", range(30 * n, 30 * n + 30))
            with run.edit() as file:
                same(file["current/a"], range(30 * n, 30 * n + 30))
                file.move("current", f"demo_{n}") if n != 2 else file.pop("current")
    with Recorder(path, mode="a", **QUICK, **rolling) as run:
        episode(run, "demo_4", [150])
    assert set(h5fast.recover(path).rows) == {f"demo_{n}/{key}" for n in (0, 1, 3, 4) for key in "ab"}
    for n in (0, 1, 3, 4):
        assert (
            followed(path, f"demo_{n}") == read(path, f"demo_{n}/a").tolist() == [*range(30 * n, 30 * n + 30 + n // 4)]
        )


@ROLLING
def test_a_corrected_stream_can_take_the_name_of_one_that_was_deleted(path, rolling):
    with Recorder(path, **QUICK, **rolling) as run:
        episode(run, "good", [1, 2]), episode(run, "bad", [3])
        with run.edit() as file:
            del file["good/b"], file["bad"]
            file["good/b"] = [10, 20]
            file.move("good", "bad")
    assert [{key: rows[key].tolist() for key in rows} for rows in h5fast.follow(path, "bad")] == [
        {"a": [1, 2], "b": [10, 20]}
    ]


@pytest.mark.parametrize("sync_interval", [None, 1.0])
def test_recover_leaves_a_closed_stream_as_an_edit_left_it(path, tmp_path_factory, sync_interval):
    with Recorder(path, X, **BY_HAND, sync_interval=sync_interval) as run:
        episode(run, "e", range(5))
        with run.edit() as file:
            file["e/a"].resize((2,))
        killed = shutil.copy(path, tmp_path_factory.mktemp("killed"))
    for each in (killed, killed, path):
        assert h5fast.recover(each).rows == {"x": 0, "e/a": 2, "e/b": 5}


@ROLLING
@pytest.mark.parametrize("hook", ["setup", "finish", "edit"])
def test_attributes_that_are_copied_from_another_run_leave_the_catalogue_alone(path, tmp_path, rolling, hook):
    def copy(file):
        with h5py.File(monday) as model:
            file.attrs.update(model.attrs)

    record(monday := tmp_path / "monday.h5", range(9), rows_per_file=4, finish=lambda file: file.attrs.create("by", 1))
    with Recorder(path, X, **{hook: copy} if hook != "edit" else {}, **rolling) as run, run.edit() as file:
        hook == "edit" and copy(file)
    record(path, [100], "a", **rolling)
    assert (read(monday).tolist(), [rows.tolist() for rows in h5fast.follow(path, "x")]) == ([*range(9)], [[100]])
    with h5py.File(path) as file:
        assert file.attrs["by"] == 1


@pytest.mark.parametrize("name", ["_h5fast", "_h5fast/parts/0", "_h5fast/catalogue"])
def test_an_edit_cannot_change_what_a_master_keeps_for_itself(path, name):
    with Recorder(path, X, rows_per_file=2, **QUICK) as run:
        run["x"].extend(range(5))
        with pytest.raises(ValueError, match="the run needs"), run.edit() as file:
            del file[name]
        with pytest.raises(ValueError, match="the run needs"), run.edit() as file:
            file["_h5fast/catalogue"][5] = 0
    same(read(path), range(5))


def test_a_column_that_was_corrected_in_the_master_is_kept(path, tmp_path):
    with Recorder(path, {"t": TABLE}, rows_per_file=3) as run:
        run["t"].extend(range(5), range(5))
    with h5py.File(path, "r+") as file:
        del file["t/b"]
        file["t/b"] = [10, 20, 30, 40, 50]
    before = snapshot(tmp_path)
    with pytest.raises(ValueError, match="'t/b' has been put into the master"):
        Recorder(path, {"t": TABLE}, "a", rows_per_file=3)
    assert snapshot(tmp_path) == before
    record(path, range(7), "a", rows_per_file=3)
    assert followed(path, "t") == read(path, "t/b").tolist() == [10, 20, 30, 40, 50]
    same(read(path, "t/a"), range(5))


def test_copies_of_a_stream_within_the_master(path):
    with Recorder(path, rows_per_file=4, **QUICK) as run:
        episode(run, "t", range(6))
        with run.edit() as file:
            file.copy("t", "u")
            del file["t"]
        episode(run, "u", range(6, 9))
    with h5py.File(path, "r+") as file:
        file.copy("u", "backup")
    with Recorder(path, mode="a", rows_per_file=4, **QUICK) as run:
        episode(run, "u", [9])
    assert (read(path, "backup/a").tolist(), read(path, "u/a").tolist()) == ([*range(9)], [*range(10)])


def test_copied_and_renamed_masters(path, tmp_path):
    record(path, range(5), rows_per_file=2)
    copy = shutil.copy(path, tmp_path / "copy.h5")
    for original in (path, path.with_name("renamed.h5")):
        path.rename(original)
        before = snapshot(tmp_path)
        with pytest.raises(FileExistsError, match=r"copy\.h5 is a copy"):
            record(copy, [5], "a", rows_per_file=2)
        assert snapshot(tmp_path) == before
    copy.unlink()
    record(original, [5, 6], "a", rows_per_file=2)
    same(read(original), range(7))
    with pytest.raises(FileExistsError, match="rename its parts alike"):
        record(path, [], rows_per_file=2)
    for part in tmp_path.glob("run_*"):
        part.rename(part.with_name(part.name.replace("run", "renamed")))
    with pytest.raises(FileNotFoundError, match=r"h5fast\.recover"):
        list(h5fast.follow(original, "x"))
    assert h5fast.recover(original).repairs
    same(read(original), range(7))


@pytest.mark.skipif(WINDOWS, reason="needs symbolic links")
def test_file_finds_the_parts_through_a_link_and_after_a_change_of_directory(path, tmp_path, monkeypatch):
    record(path, range(5), rows_per_file=2)
    (tmp_path / "other").mkdir()
    (tmp_path / "other/latest.h5").symlink_to(path)
    for name in ("run.h5", "other/latest.h5"):
        monkeypatch.chdir(tmp_path)
        with h5fast.File(name) as file:
            monkeypatch.chdir(tmp_path / "other")
            same(file["x"], range(5))


@LIMITS
@pytest.mark.parametrize("opener", ["h5fast.File", "h5py.File"][: 1 + (h5py.version.hdf5_version_tuple >= (2,))])
def test_parts_past_the_limit_on_open_files_are_an_error(path, opener):
    record(path, range(1, 81), rows_per_file=1, **QUICK)
    code = f"""
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        try:
            print({opener}(sys.argv[1])["x"][()])
        except OSError:
            print("refused")
    """
    assert python(code, path).stdout == "refused\n"


def test_other_programs_read_a_master(path):
    with Recorder(path, {"entry/data/x": Column(), "y": Column()}, rows_per_file=2) as run:
        run["entry/data/x"].extend(range(5)), run["y"].extend(range(3))
    same(dumped(path, "entry/data/x", "f8"), range(5))
    pytest.importorskip("netCDF4"), pytest.importorskip("xarray"), pytest.importorskip("nexusformat")
    code = """
        import xarray
        from nexusformat.nexus import nxload
        root = nxload(sys.argv[1])
        print(xarray.load_dataset(sys.argv[1], engine="netcdf4").y.values, root["entry/data/x"][:].nxdata)
        assert "data:NXgroup" in root.tree
    """
    assert python(code, path, fresh=True).stdout == "[0. 1. 2.] [0. 1. 2. 3. 4.]\n"


@pytest.mark.skipif(WINDOWS, reason="there an open file keeps other writers out")
class TestOverwriting:
    @PERMISSIONS
    @ROLLING
    @pytest.mark.parametrize("end", ["close", "recover", "resume"])
    def test_a_live_run_has_no_write_permission(self, path, rolling, end):
        def modes():
            return [stat.S_IMODE(each.stat().st_mode) for each in (path, max(path.parent.glob("run*")))]

        record(path, [1], **rolling)
        path.chmod(0o660)
        with background(LIVE.replace('"i8")},', '"i8")}, "a",'), path, rolling) as writer:
            assert modes()[0] == 0o440 and not modes()[1] & 0o222
            if end == "close":
                writer.communicate("\n")
        {"close": read, "recover": h5fast.recover, "resume": lambda path: record(path, [], "a", **rolling)}[end](path)
        assert modes()[0] == 0o660 and modes()[1] & 0o200

    @pytest.mark.parametrize("name", ["one file", "master", "part"])
    def test_a_flush_notices_that_root_has_wiped_it(self, path, name):
        run = Recorder(path, X, **BY_HAND, rows_per_file=None if name == "one file" else 100)
        run["x"].extend(range(5))
        run.flush()
        (wiped := path.with_name("run_000000.h5") if name == "part" else path).chmod(0o644)
        os.truncate(wiped, 0)
        run["x"].append(5)
        with pytest.raises(OSError, match="overwritten"):
            run.flush()
        with contextlib.suppress(OSError):
            run.close(discard=True)
        assert run.closed


@ROLLING
@pytest.mark.parametrize("log", [None, X], ids=["alone", "beside a log"])
def test_short_episodes_take_little_space(path, rolling, log):
    with Recorder(path, log, **dict.fromkeys(rolling, 1000)) as run:
        for n in range(20):
            with run.add(f"episode_{n}", dict.fromkeys("abcde", Column())) as added:
                added.extend(*[np.arange(50)] * 5)
    assert sum(each.stat().st_size for each in path.parent.iterdir()) / 20 < (90_000 if log else 55_000)


@ROLLING
def test_resumes_and_edits_that_add_nothing_take_no_space(path, rolling):
    def sizes():
        return [each.stat().st_size for each in sorted(path.parent.iterdir())]

    def life():
        with Recorder(path, X, "a", **rolling) as run:
            run.add("y", Column()).close()
            for _ in range(2):
                with run.edit():
                    pass

    record(path, range(5), **rolling)
    life(), life()
    before = sizes()
    for _ in range(6):
        life()
    assert sizes() == before


@pytest.mark.parametrize("rows_per_file", [10, 10**6])
@pytest.mark.long
def test_closed_streams_do_not_slow_the_next_under_rollover(path, rows_per_file):
    def some_episodes(count=10):
        for _ in range(count):
            episode(run, name := f"episode_{len(run)}", [len(run)])
            with run.edit() as file:
                file[name].attrs["sum"] = file[name]["a"][()].sum()

    with Recorder(path, rows_per_file=rows_per_file, **QUICK) as run:
        early = calls_made(some_episodes)
        some_episodes(80)
        assert calls_made(some_episodes) < 1.1 * early
    with h5py.File(path) as file:
        assert [(file[f"episode_{n}/b"][0], file[f"episode_{n}"].attrs["sum"]) for n in range(100)] == [
            (n, n) for n in range(100)
        ]


def test_parts_that_have_changed_places_are_refused(path):
    record(path, range(6), rows_per_file=2)
    first, second, _ = sorted(path.parent.glob("run_*"))
    spare = first.rename(path.with_name("spare"))
    second.rename(first), spare.rename(second)
    cause = "part 1 of its run, under the name of part 0"
    with pytest.raises(OSError, match=cause), h5fast.read(path, "x") as rows:
        rows[0]
    with pytest.raises(OSError, match=cause):
        h5fast.recover(path)
    with pytest.raises(OSError, match=cause):
        record(path, [6], "a", rows_per_file=2)

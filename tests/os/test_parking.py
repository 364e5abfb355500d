"""A run rolls over while another program has its master open. On Windows the new master then has to wait beside it."""

import contextlib
import itertools
import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import systems
from support import read, same
from writers import X, record

import h5fast
from h5fast._os.parking import fingerprint, places
from h5fast._os.system import system

ON_WINDOWS = pytest.mark.skipif(not systems.WINDOWS, reason="elsewhere, an open file can be renamed over")
OPTIONS = {"rows_per_file": 10, "threads": 0, "flush_interval": None}


def names(path):
    return sorted(name for name in os.listdir(path.parent) if "_0" not in name)


def add(run, stop):
    run["x"].extend(range(len(run["x"]), stop))
    run.flush()


@pytest.mark.parametrize("locking", [True, False])
def test_rollover_while_a_reader_has_the_master_open(path, locking):
    with h5fast.Recorder(path, X, **OPTIONS) as run:
        add(run, 25)
        with h5py.File(path, locking=locking) as reader, h5fast.follow(path, "x") as follower:
            add(run, 65)
            same(reader["x"], range(20))
            same(np.concatenate(list(poll_all(follower))), range(65))
            for refused in (lambda: h5fast.Recorder(path, X, "a", **OPTIONS), lambda: h5fast.recover(path)):
                with pytest.raises(h5fast.FileBusyError):
                    refused()
        add(run, 66)
        same(read(path), range(60))
    same(read(path), range(66))
    assert names(path) == ["run.h5"]


def poll_all(follower):
    while (batch := follower.poll()) is not None:
        yield batch


@ON_WINDOWS
@pytest.mark.parametrize("then", ["recover", "resume"])
def test_a_close_while_the_reader_stays_says_so(path, then):
    run = h5fast.Recorder(path, X, finish=lambda file: file.attrs.create("done", 1), **OPTIONS)
    add(run, 25)
    with h5py.File(path):
        add(run, 45)
        with pytest.warns(UserWarning, match="out of date, and the whole run is in run.h5.h5fast-next"):
            run.close()
        same(np.concatenate(list(h5fast.follow(path, "x"))), range(45))
        same(read(places(str(path))[0]), range(45))
    h5fast.recover(path) if then == "recover" else record(path, [], "a", **OPTIONS)
    with h5py.File(path) as file:
        same(file["x"], range(45))
        assert file.attrs["done"] == 1
    assert names(path) == ["run.h5"]


@ON_WINDOWS
@pytest.mark.parametrize("reader", [True, False])
def test_a_kill_at_each_rename_and_removal(tmp_path, monkeypatch, reader):
    """A copy of the folder is what a kill at that instant would leave."""
    (folder := tmp_path / "live").mkdir()
    path, copies, numbers = folder / "run.h5", {}, itertools.count()

    def copying(function):
        def call(*args, **options):
            function(*args, **options)
            (copy := tmp_path / str(next(numbers))).mkdir()
            for each in folder.iterdir():
                with (
                    contextlib.suppress(OSError),
                    open(system.open(str(each), write=False, create=False), "rb") as file,
                ):
                    (copy / each.name).write_bytes(file.read())
            copies[copy] = flushed

        return call

    with h5fast.Recorder(path, X, **OPTIONS) as run, monkeypatch.context() as patch:
        add(run, flushed := 15)
        for name in ("rename", "remove"):
            patch.setattr(system, name, copying(getattr(system, name)))
        with h5py.File(path) if reader else contextlib.nullcontext():
            for stop in (25, 35, 45):
                add(run, stop)
                flushed = stop
        add(run, 55)
    assert len(copies) > 8
    for copy, flushed in copies.items():
        length = h5fast.recover(copy / "run.h5").rows["x"]
        assert length >= flushed
        same(read(copy / "run.h5"), range(length))


@pytest.fixture(params=[0, 1], ids=["first place", "second place"])
def parked(request, path):
    """A run of 45 rows as Windows leaves it, if a reader has held the master since it showed 20."""
    record(path, range(20), **OPTIONS)
    old = path.read_bytes()
    record(path, range(20, 45), "a", **OPTIONS)
    place = Path(shutil.move(path, places(str(path))[request.param]))
    path.write_bytes(old)
    place.write_bytes(place.read_bytes() + fingerprint(str(path)))
    return place


@pytest.mark.parametrize("old_one_is_gone", [False, True])
def test_every_system_takes_a_parked_master_for_the_run(path, parked, old_one_is_gone):
    if old_one_is_gone:
        path.unlink()
    same(np.concatenate(list(h5fast.follow(path, "x", timeout=20))), range(45))
    with pytest.raises(FileExistsError):
        h5fast.Recorder(path, X, **OPTIONS)
    assert h5fast.recover(path).rows == {"x": 45}
    same(read(path), range(45))
    record(path, [45], "a", **OPTIONS)
    same(read(path), range(46))
    assert names(path) == ["run.h5"]


def test_a_parked_master_never_hides_a_file_that_came_later(path, parked):
    with h5py.File(path, "w") as file:
        file["x"] = [7]
    same(next(h5fast.follow(path, "x")), [7])
    h5fast.recover(path)
    same(read(path), [7])
    assert parked.exists()


def test_a_replacement_that_a_kill_cut_short_is_cleared_away(path):
    record(path, range(5))
    record(path.with_name("new.h5"), [7])
    path.with_name("new.h5").rename(places(str(path))[0])
    assert h5fast.recover(path).rows == {"x": 5}
    assert names(path) == ["run.h5"]

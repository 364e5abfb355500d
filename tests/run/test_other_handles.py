"""HDF5 shares one open file among all handles in a process, so the user's can keep a Recorder's file open."""

import contextlib

import h5py
import numpy as np
import pytest
from h5py import h5f
from support import read, same
from writers import X

import h5fast
from h5fast import Column, Recorder

ROWS = np.arange(50_000)


def watch(path):
    return h5py.File(path, swmr=True, locking=False)


@contextlib.contextmanager
def every_id(_):
    """As a program does that lists what is open."""
    ids = h5f.get_obj_ids()
    yield
    del ids


@pytest.mark.parametrize("sync_interval", [1.0, None])
@pytest.mark.parametrize("rollover", [{}, {"rows_per_file": 30_000}], ids=["one file", "parts"])
@pytest.mark.parametrize("hold", [watch, every_id])
def test_a_handle_that_outlasts_the_close_costs_no_row(path, hold, rollover, sync_interval):
    run = Recorder(path, X, sync_interval=sync_interval, **rollover)
    added = run.add("y", Column((), "i8", compression="gzip"))
    added.extend(ROWS[:10])
    run["x"].extend(ROWS[:20_000])
    run.flush()
    with hold(path.with_name("run_000000.h5") if rollover else path):
        run["x"].extend(ROWS[20_000:])
        run.close()
    assert h5fast.recover(path) == h5fast.Recovery({"x": len(ROWS), "y": 10}, [])
    same(read(path), ROWS)
    same(read(path, "y"), ROWS[:10])


def test_a_dataset_that_has_outlived_its_file_object_stops_an_edit_too(path):
    with Recorder(path, X) as run:
        watched = watch(path)["x"]
        with pytest.raises(h5fast.FileBusyError, match="open in h5py"), run.edit() as file:
            file["notes"] = ROWS
        run["x"].extend(ROWS)
    del watched
    same(read(path), ROWS)


def test_listing_the_open_ids_does_not_spoil_an_edit(path):
    with Recorder(path, X) as run:
        run["x"].extend(ROWS[:20_000])
        with every_id(path), run.edit() as file:
            file["notes"] = ROWS
        run["x"].extend(ROWS[20_000:])
    same(read(path), ROWS)
    same(read(path, "notes"), ROWS)


@pytest.mark.parametrize("rollover", [{}, {"rows_per_file": 30_000}], ids=["one file", "parts"])
def test_a_resume_is_refused_while_such_a_handle_is_open(path, rollover):
    with Recorder(path, X, **rollover) as run:
        run["x"].extend(ROWS[:20_000])
        run.flush()
        watcher = watch(path.with_name("run_000000.h5") if rollover else path)
    with watcher:
        with pytest.raises(h5fast.FileBusyError):
            Recorder(path, X, "a", **rollover)
        same(watcher["x"][()], ROWS[:20_000])
    with Recorder(path, X, "a", **rollover) as run:
        run["x"].extend(ROWS[20_000:])
    same(read(path), ROWS)

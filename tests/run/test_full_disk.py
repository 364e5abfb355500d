"""A Recorder that runs out of room loses no row, and leaves a whole run."""

import errno
import os

import h5py
import numpy as np
import pytest
from support import read, same, small_disk
from writers import THREADS, X, fill_until_refused

import h5fast
from h5fast import Column, Recorder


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


def test_no_new_run_on_a_full_disk(path, size_limit):
    size_limit(100)
    with pytest.raises(OSError) as caught:
        Recorder(path, X)
    size_limit(None)
    assert caught.value.errno == errno.EFBIG and os.listdir(path.parent) == []

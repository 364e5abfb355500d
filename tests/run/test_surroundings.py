"""A run among other files and programs, and costs that must not grow with it."""

import contextlib
import os

import h5py
import numpy as np
import pytest
from support import background, calls_made, python, read, same, snapshot
from systems import PERMISSIONS, SEES_WRITERS, SPECIAL_FILES, WINDOWS
from writers import BY_HAND, ROLLING, X, record

import h5fast
from h5fast import Column, Recorder

ON_POSIX = pytest.mark.skipif(WINDOWS, reason="Windows lets nobody remove or replace a file that HDF5 has open")


@contextlib.contextmanager
def doomed(path, **options):
    run = Recorder(path, X, **BY_HAND, **options)
    try:
        yield run
    finally:
        run.close(discard=True)


def test_a_rollover_spares_another_run_that_has_taken_the_masters_name(path):
    with doomed(path, rows_per_file=10) as run:
        run["x"].extend(range(5))
        run.flush()
        h5fast._os.files.remove(str(path))
        record(path, [100, 101])
        with pytest.raises(FileExistsError):
            run["x"].extend(range(5, 25))
            run.close()
    same(read(path), [100, 101])


def test_a_rollover_spares_a_file_that_has_taken_the_next_parts_name(path):
    with doomed(path, rows_per_file=10) as run:
        (rival := path.with_name("run_000001.h5")).write_text("precious")
        run["x"].extend(range(25))
        with pytest.raises(FileExistsError, match="run_000001"):
            run.flush()
        assert rival.read_text() == "precious"
        rival.unlink()
        run.close()
    same(read(path), range(25))


@ON_POSIX
@pytest.mark.parametrize("event", ["deleted", "renamed over", "its part deleted"])
def test_a_flush_notices_that_its_file_is_gone(path, event):
    with doomed(path, rows_per_file=100 if "part" in event else None) as run:
        run["x"].extend(range(5))
        run.flush()
        if event == "renamed over":
            record(path.with_name("other.h5"), [100])
            path.with_name("other.h5").replace(path)
        else:
            (path.with_name("run_000000.h5") if "part" in event else path).unlink()
        run["x"].append(5)
        with pytest.raises(FileNotFoundError, match="deleted or replaced"):
            run.flush()
    assert event != "renamed over" or read(path).tolist() == [100]


@pytest.mark.parametrize("entry", ["recover", "resume", "replace"])
@SEES_WRITERS
def test_the_file_of_a_live_h5py_writer_in_swmr_mode_is_busy(path, entry):
    code = """
        file = h5py.File(sys.argv[1], "w", libver="v110")
        file.create_dataset("x", data=np.arange(100), maxshape=(None,), chunks=(64,))
        file.swmr_mode = True
        print(flush=True), input()
    """
    with background(code, path), pytest.raises(h5fast.FileBusyError):
        h5fast.recover(path) if entry == "recover" else record(path, [100], "a" if entry == "resume" else "w")
    assert h5fast.recover(path).rows == {"x": 100}


def test_a_resume_that_cannot_open_the_last_part_leaves_every_row_in_the_master(path):
    record(path, range(25), rows_per_file=10)
    with h5py.File(path.with_name("run_000002.h5")), pytest.raises((OSError, ValueError)):
        record(path, [], "a", rows_per_file=10)
    same(read(path), range(25))


@SPECIAL_FILES
def test_a_fifo_named_like_a_part_blocks_nothing(path):
    record(path, range(25), rows_per_file=10)
    os.mkfifo(path.with_name("run_000003.h5"))
    assert h5fast.recover(path).rows == {"x": 25}
    with pytest.raises(FileExistsError, match="run_000003"):
        record(path, [], "a", rows_per_file=10)


@PERMISSIONS
@ROLLING
def test_a_sound_run_is_checked_with_no_right_to_write(path, rolling):
    record(path, range(100), **rolling)
    for each in path.parent.iterdir():
        each.chmod(0o444)
    code = """
        import ctypes
        if os.geteuid() == 0:  # give up the capabilities by which root ignores permissions
            assert ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()) == 0
        assert not os.access(sys.argv[1], os.W_OK)
        print(h5fast.recover(sys.argv[1]))
    """
    assert python(code, path).stdout == "Recovery(rows={'x': 100}, repairs=[])\n"


@pytest.mark.skipif(WINDOWS, reason="Windows limits the whole path to 260 characters")
def test_the_longest_names(tmp_path):
    path = tmp_path / ("n" * 252 + ".h5")
    for mode in "xwa":
        record(path, range(5), mode)
    assert h5fast.recover(path).rows == {"x": 10}
    before = snapshot(tmp_path)
    with pytest.raises(OSError, match="too long"):
        record(path, range(5), "w", rows_per_file=2)
    assert snapshot(tmp_path) == before


def test_the_cost_of_a_resume_is_linear_in_the_columns(tmp_path):
    def cost(count):
        path, streams = tmp_path / f"{count}.h5", {"table": {f"c{i}": Column((), "f4") for i in range(count)}}
        Recorder(path, streams, **BY_HAND).close()
        return calls_made(lambda: Recorder(path, streams, "a", **BY_HAND).close())

    assert cost(80) < 4.2 * cost(20)


def test_resumes_do_not_bloat_a_compressed_run(path):
    streams = {"x": Column((), "i8", chunk_rows=8192, compression="gzip")}
    for start in range(0, 1500, 100):
        record(path, range(start, start + 100), "a", streams, **BY_HAND)
    same(read(path), range(1500))
    assert path.stat().st_size < 15 * 8192 * 8 / 4


def test_the_cost_of_a_rollover_does_not_grow(path):
    def roll(parts=10):
        for _ in range(parts):
            run["x"].append(len(run["x"]))
            run.flush()

    with Recorder(path, X, rows_per_file=1, sync_interval=None, **BY_HAND) as run:
        early = calls_made(roll)
        roll(80)
        assert calls_made(roll) < 1.5 * early
    same(read(path), range(100))


@pytest.mark.parametrize("options", [{}, {"compression": "gzip"}], ids=["plain", "gzip"])
def test_rows_with_as_many_axes_as_hdf5_allows(path, options):
    rows = np.arange(6).reshape(3, 2, *[1] * 30)
    with pytest.raises(TypeError, match="30 axes") if options else contextlib.nullcontext():
        record(path, rows, streams={"x": Column(rows.shape[1:], "i8", chunk_rows=1, **options)})
        same(read(path), rows)

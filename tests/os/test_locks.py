"""The lock and its probes mean the same on every system."""

import contextlib
import os
import threading

import h5py
import pytest
import systems
from support import background, python, read, same
from writers import LIVE, ROLLING, X, record

import h5fast
from h5fast._os.files import is_deleted, open_to_read, read_at, remove, write_at
from h5fast._os.locks import Lock, has_writer, is_edited, is_live

NOT_LINUX = pytest.mark.skipif(systems.LINUX, reason="on Linux, HDF5's read lock is in nobody's way")


@pytest.fixture
def name(path):
    record(path, range(3))
    return str(path)


@pytest.mark.parametrize("writer", [True, False])
def test_only_a_writer_of_rows_is_live_and_any_owner_is_alone(name, writer):
    with open_to_read(name) as file:
        with Lock(name, writer=writer) as lock:
            assert not is_live(lock.fd)
            assert is_live(file.fileno()) == writer and not is_edited(file.fileno())
            open_to_read(name).close()  # which would end a lock that belongs to the process
            with pytest.raises(h5fast.FileBusyError, match="live writer"):
                Lock(name)
        assert not is_live(file.fileno())
    Lock(name).release()


def test_probes_never_refuse_a_writer(name):
    done = threading.Event()

    def probe():
        with open_to_read(name) as file:
            while not done.is_set():
                is_live(file.fileno()), is_edited(file.fileno()), has_writer(file.fileno())

    thread = threading.Thread(target=probe)
    thread.start()
    try:
        for _ in range(200):
            Lock(name).release()
    finally:
        done.set()
        thread.join()


def test_an_editor_is_seen_and_keeps_a_writer_out(name):
    with h5py.File(name, "r+"), open_to_read(name) as file:
        assert is_edited(file.fileno()) and not is_live(file.fileno())
        with pytest.raises(h5fast.FileBusyError):
            Lock(name)


def test_a_reader_is_no_writer(name):
    with h5py.File(name), open_to_read(name) as file:
        assert not is_edited(file.fileno()) and not is_live(file.fileno()) and not has_writer(file.fileno())
        same(next(h5fast.follow(name, "x")), range(3))


@pytest.mark.skipif(systems.MACOS, reason="macOS has no call that tells")
def test_a_writer_that_holds_no_lock_is_seen(name):
    with open_to_read(name) as file:
        with open(name, "r+b"):
            assert has_writer(file.fileno())
        assert not has_writer(file.fileno())


@NOT_LINUX
@pytest.mark.parametrize("mode", ["a", "w"])
def test_a_reader_that_locks_the_file_is_named_and_nothing_changes(name, path, mode):
    before = path.read_bytes()
    with h5py.File(name), pytest.raises(h5fast.FileBusyError, match="another program has the file open"):
        h5fast.Recorder(name, X, mode)
    assert path.read_bytes() == before and os.listdir(path.parent) == ["run.h5"]
    record(name, [3], "a")
    same(read(name), range(4))


@pytest.mark.skipif(not systems.WINDOWS, reason="only Windows enforces a reader's lock against writes")
def test_a_reader_cannot_lock_a_file_that_is_being_written(path):
    with background(LIVE, path, {}):
        with pytest.raises(OSError, match="unable to lock"):
            h5py.File(path, swmr=True)
        with h5py.File(path, swmr=True, locking=False) as file:
            same(file["x"], range(100))


@ROLLING
def test_a_run_is_replaced_while_it_is_followed(path, rolling):
    record(path, range(100), **rolling)
    with h5fast.follow(path, "x") as follower:
        assert len(next(follower))
        record(path, [7], "w", **rolling)
    same(read(path), [7])
    assert sorted(os.listdir(path.parent)) == ["run.h5", "run_000000.h5"][: 1 + bool(rolling)]


def test_a_removed_file_frees_its_name_and_can_still_be_read(name, path):
    with open_to_read(name) as file:
        assert not is_deleted(file.fileno(), name)
        remove(name)
        path.write_bytes(b"new")
        assert is_deleted(file.fileno(), name) and read_at(file.fileno(), 1, 3) == b"HDF"
    assert os.listdir(path.parent) == ["run.h5"]


def test_bytes_stay_bytes_at_any_offset(name):
    data = bytes(range(256)) + b"\r\n\x1a\n"  # what text mode would change
    with Lock(name) as lock:
        write_at(lock.fd, 2**22 + 1, data)
        assert read_at(lock.fd, 2**22, 1000) == b"\0" + data and read_at(lock.fd, 2**32 + 5, 10) == b""


@pytest.mark.skipif(systems.WINDOWS, reason="Windows may not rename over an open file")
def test_a_file_that_is_replaced_while_it_is_being_locked_is_not_the_one_that_stays_locked(name, tmp_path):
    class Overtaken(Lock):
        def _take(self, *arguments):
            super()._take(*arguments)
            if os.path.exists(tmp_path / "new.h5"):
                os.replace(tmp_path / "new.h5", name)

    record(tmp_path / "new.h5", range(5))
    with Overtaken(name) as lock, open_to_read(name) as file:
        assert os.path.sameopenfile(lock.fd, file.fileno()) and is_live(file.fileno())


@pytest.mark.parametrize("rows_per_file", [None, 2])
@pytest.mark.sliced(2)
def test_a_run_needs_none_of_hdf5s_locks_whatever_the_environment_asks(path, rows_per_file):
    """Only on Linux is a reader with HDF5's lock no obstacle to a resume."""
    code = f"""
        with h5fast.Recorder(sys.argv[1], {{"x": h5fast.Column()}}, "a", rows_per_file={rows_per_file}) as run:
            run["x"].extend([1, 2, 3])
            with run.edit() as file:
                file.attrs["rows"] = len(file["x"])
    """
    environment = {**os.environ, "HDF5_USE_FILE_LOCKING": "TRUE"}
    python(code, path, env=environment)
    with h5py.File(path, locking=True) if systems.LINUX else contextlib.nullcontext():
        python(code, path, env=environment)
    assert read(path).tolist() == [1, 2, 3] * 2

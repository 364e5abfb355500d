"""The part of `File` that survives a kill and a full disk: opening through the driver, flushing and closing."""

import contextlib
import errno
import os
from typing import Any

import h5py
from h5py import h5a, h5f, h5p

from h5fast._append.handles import is_plain
from h5fast._arguments import seconds
from h5fast._core import Commits, adopting, flush_checked, refuse_after_failure
from h5fast._errors import FileBusyError
from h5fast._file import masters
from h5fast._file.timer import timer
from h5fast._format.catalogue import ATTRIBUTE
from h5fast._format.crash_safe import start_commits
from h5fast._format.metadata import Damage
from h5fast._format.overlay import Overlay
from h5fast._format.superblock import find_superblock
from h5fast._h5py import phil
from h5fast._os import device
from h5fast._os.files import is_at, open_to_read
from h5fast._os.locks import busy, is_live
from h5fast._read.reader import Reader
from h5fast._read.state import state_of, take_over

_H5PY_FILE = h5py.File  # taken now, as a program may go on to replace it by ours
_H5PY_INIT, _H5PY_CLOSE = h5py.File.__init__, h5py.File.close
_H5PY_GROUP = h5py.Group
_DEFAULT_ACCESS = h5p.create(h5p.FILE_ACCESS)
_DEFAULT_ACCESS.set_libver_bounds(h5f.LIBVER_EARLIEST, h5f.LIBVER_LATEST)


class CommittingFile(h5py.File):
    """An `h5py.File` whose changes reach the disk in commits."""

    _has_own_driver = False

    def __init__(
        self,
        name: Any,
        mode: str = "r",
        driver: str | None = None,
        *args: Any,
        flush_interval: float | None = 1.0,
        fsync: bool = False,
        **options: Any,
    ) -> None:
        interval = 1.0 if flush_interval == 1.0 else seconds("flush_interval", flush_interval, zero=False)
        if driver is not None or hasattr(name, "read") or not isinstance(name, str | bytes | os.PathLike):
            _H5PY_INIT(self, name, mode, driver, *args, **options)
            self._has_own_driver = driver is not None
            return
        path = os.fsencode(name)
        with phil:
            try:
                if mode == "r":
                    self._open_to_read(path, args, options)
                else:
                    self._open_to_write(path, mode, args, options, interval, bool(fsync))
            except (FileNotFoundError, FileExistsError, FileBusyError):
                raise
            except OSError as error:
                if (explained := _explained(error, os.fsdecode(path), mode)) is error:
                    raise
                raise explained from error

    def _open(self, path: bytes, mode: str, args: tuple[Any, ...], options: dict[str, Any]) -> None:
        """As h5py does. To open a file that exists, with no option, its two new property lists are not needed."""
        if not args and not options and mode in ("r", "r+", "a"):
            try:
                file = h5f.open(path, h5f.ACC_RDONLY if mode == "r" else h5f.ACC_RDWR, _DEFAULT_ACCESS)
                return _H5PY_GROUP.__init__(self, file)
            except FileNotFoundError:
                if mode != "a":
                    raise
        _H5PY_INIT(self, path, mode, None, *args, **options)

    def _open_to_read(self, path: bytes, args: tuple[Any, ...], options: dict[str, Any]) -> None:
        try:
            self._open(path, "r", args, options)
        except OSError:
            if not _is_interrupted(os.fsdecode(path)):
                raise
            with adopting(path):  # and never armed, so the driver only shows the commit as completed
                self._open(path, "r", args, options)
        self._refuse_killed_master(path)

    def _open_to_write(
        self,
        path: bytes,
        mode: str,
        args: tuple[Any, ...],
        options: dict[str, Any],
        interval: float | None,
        fsync: bool,
    ) -> None:
        if mode == "w" and os.path.isfile(path):  # a writer in SWMR mode holds no lock, and "w" reads no flags
            take_over(os.fsdecode(path))
        with adopting(path):
            self._open(path, mode, args, options)
        commits = Commits.of(self._id)
        if commits is None or commits.is_armed:  # this process had the file open already
            return
        try:
            if is_live(commits.fd):
                raise busy(os.fsdecode(path))
            self._refuse_killed_master(path)
            is_new = commits.needs_commit
            start_commits(commits, self._id, fsync=fsync, has_timer=interval is not None)
            if fsync and is_new:
                device.sync_folder(os.path.dirname(os.path.realpath(os.fsdecode(path))))
            timer.add(commits, interval)
        except BaseException:
            commits.discard()
            _H5PY_CLOSE(self)
            raise

    def _refuse_killed_master(self, path: bytes) -> None:
        """HDF5 opens the master of a killed run that rolls over, although it lacks the last rows."""
        if not h5a.exists(self._id, ATTRIBUTE.encode()):
            return
        masters.note_open(name := os.fsdecode(path))
        if _is_killed_run(name):
            _H5PY_CLOSE(self)
            raise _needs_recovery(name)

    @property
    def crash_safe(self) -> bool:
        """Whether a kill or a full disk leaves the file at its last commit.

        That is not so with a `driver`, on a file object, in SWMR mode, or if plain h5py had the file open first.
        """
        with phil:
            if self._has_own_driver or not self.id.valid:
                return False
            return Commits.of(self._id) is not None or (self.id.get_intent() == h5f.ACC_RDONLY and is_plain(self.id))

    def flush(self) -> None:
        """Commit: make all changes so far part of the file, at once. Raises OSError if they cannot be written."""
        with phil:
            if (commits := Commits.of(self._id)) is not None:
                commits.commit()
                refuse_after_failure(self._id)  # rows that were put off, and that HDF5 then refused
            else:
                flush_checked(self._id, super().flush)

    def close(self, discard: bool = False) -> None:
        """Commit and close. If the changes cannot be written, raise and stay open; `discard` gives them up."""
        with phil:
            commits = Commits.of(self._id)
            if commits is None or commits.is_inherited:
                return _H5PY_CLOSE(self)
            if discard:
                commits.discard()
            else:
                refuse_after_failure(self._id)
                commits.commit(exact=True)
            _H5PY_CLOSE(self)
            commits.stays_open()
            timer.remove_if_closed(commits)

    @property
    def swmr_mode(self) -> bool:
        """Controls single-writer multiple-reader mode"""
        return super().swmr_mode

    @swmr_mode.setter
    def swmr_mode(self, value: bool) -> None:
        with phil:
            if value and (commits := Commits.of(self._id)) is not None:
                commits.commit(exact=True)  # HDF5 would not survive it if the driver's own last commit failed
                commits.stays_open()
            _H5PY_FILE.swmr_mode.fset(self, value)


def _is_interrupted(path: str) -> bool:
    with contextlib.suppress(OSError), open_to_read(path) as file:
        return Overlay(file.fileno()).is_interrupted
    return False


def _is_killed_run(path: str) -> bool:
    with contextlib.suppress(OSError, ValueError, Damage), Reader(path) as reader:
        if find_superblock(Overlay(reader.fd)).flags:
            return state_of(reader, None) == "dead"
        found = reader.catalogue()  # `state_of` would take the caller's own handle on a master for its writer
        is_open = found is not None and found.kind == "master" and found.open
        return is_open and not is_live(reader.fd) and is_at(reader.fd, path)
    return False


def _needs_recovery(path: str) -> OSError:
    return OSError(errno.EBADMSG, "its writer died without closing it; h5fast.recover(path) makes it open again", path)


def _explained(error: OSError, path: str, mode: str) -> OSError:
    """HDF5's error on opening a file, or a better one where another writer, live or dead, is the cause."""
    if mode != "r" and isinstance(error, BlockingIOError):
        return FileBusyError(error.errno, f"another program has the file open: {error.strerror}", path)
    if mode != "w" and _is_killed_run(path):
        return _needs_recovery(path)
    return error

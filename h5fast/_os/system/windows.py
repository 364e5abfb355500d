"""Windows.

Its locks are enforced against reads and writes, and cannot be probed without being taken. HDF5 locks every byte
of a file but the very last one that could exist: shared to read, and exclusive to write. So an owner holds:

- that last byte, exclusively. This keeps out a second owner, and nobody else.
- `OWNER_BYTE`, shared, and as a writer of rows `WRITER_BYTE` too. This keeps out HDF5's writers.
- `_GUARD_BYTE`, exclusively, from its first change of the file on. This keeps out HDF5's readers, unless they turn
  locking off. Their shared lock would make our next write fail, which HDF5 does not survive.

The cache manager writes out a growing file by itself, and has no call to start that for a range.
"""

# ruff: noqa: E402

import contextlib
import errno
import msvcrt
import os
import secrets
import sys
import time
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from io import FileIO
from typing import TypeVar

assert sys.platform == "win32"

from h5fast._os.system import win32
from h5fast._os.system.interface import OWNER_BYTE, WRITER_BYTE, Input, Stop, System, busy, in_use
from h5fast._os.system.windows_input import ThreadedInput, stop_signals

_GUARD_BYTE, _UNUSED_BYTE, _LAST_BYTE = OWNER_BYTE + 2, OWNER_BYTE + 3, 2**64 - 1
_ONE_TRANSFER = 2**24  # larger reads and writes can fail on a network drive
_REMOVED = ".h5fast-removed"
_T = TypeVar("_T")
_handle = msvcrt.get_osfhandle


@dataclass
class _Held:
    """The locks of one open file. They go with it, so one that was closed without `unlock` has none."""

    file: "weakref.ref[FileIO]"
    shared_bytes: int
    flusher: FileIO  # the calls on one handle take turns, so syncs have their own, and writes go on meanwhile
    guarded: bool = False


class Windows(System):
    def __init__(self) -> None:
        self._held: dict[int, _Held] = {}

    def open(self, path: str, *, write: bool, create: bool) -> int:
        access = win32.GENERIC_READ | (win32.GENERIC_WRITE if write else 0)
        how = (win32.OPEN_ALWAYS, win32.OPEN_REPARSE_POINT) if create else (win32.OPEN_EXISTING, 0)
        try:
            handle = _patiently(lambda: win32.create(path, access, *how), path)
        except PermissionError:
            if os.path.isdir(path):
                raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path) from None
            raise
        try:
            return msvcrt.open_osfhandle(handle, os.O_NOINHERIT)
        except BaseException:
            win32.close(handle)
            raise

    def read_at(self, fd: int, offset: int, size: int) -> bytes:
        return win32.read(_handle(fd), min(size, _ONE_TRANSFER), offset)

    def write_at(self, fd: int, offset: int, view: memoryview) -> int:
        self.exclude_readers(fd)
        return win32.write(_handle(fd), bytes(view[:_ONE_TRANSFER]), offset)

    def truncate(self, fd: int, size: int) -> None:
        """`os.ftruncate` would write zeros to lengthen a file, and free nothing if the size stays."""
        self.exclude_readers(fd)
        win32.set_size(_handle(fd), win32.FILE_END_OF_FILE_INFO, size)
        with contextlib.suppress(OSError):  # then the last close gives the space back
            win32.set_size(_handle(fd), win32.FILE_ALLOCATION_INFO, size)

    def rename(self, source: str, target: str, *, replace: bool) -> None:
        handle = _patiently(lambda: win32.create(source, win32.DELETE), source)
        try:
            if replace:
                _replace(handle, target)
            else:
                win32.rename(handle, target, win32.FILE_RENAME_INFO, 0)
        finally:
            win32.close(handle)

    def remove(self, path: str) -> None:
        """A deleted file keeps its name until its last handle closes, so this gives it another first."""
        aside = os.path.join(os.path.dirname(path), f".{secrets.token_hex(4)}{_REMOVED}")
        try:
            with win32.opened(path, win32.DELETE, win32.DELETE_ON_CLOSE | win32.OPEN_REPARSE_POINT) as handle:
                win32.rename(handle, aside, win32.FILE_RENAME_INFO, 0)
        except OSError as error:
            raise in_use(path) if error.winerror == win32.SHARING_VIOLATION else error from None

    def is_removed(self, fd: int) -> bool:
        try:
            name = win32.path_of(_handle(fd))
            return name.endswith(_REMOVED) or not os.path.samestat(os.fstat(fd), os.stat(name))
        except OSError:
            return True

    def set_write_bits(self, file: int | str, bits: int) -> int:
        """Open files keep writers out here. But a run that was killed on another system arrives read-only."""
        if bits and isinstance(file, str):
            os.chmod(file, 0o666)
        return 0o222

    def sync(self, fd: int) -> None:
        held = self._locks_of(fd)
        win32.flush(_handle(held.flusher.fileno() if held else fd))

    def sync_path(self, path: str) -> None:
        """A flush needs the right to write. What we may not write to, we have not changed."""
        with _unless(win32.ACCESS_DENIED, win32.SHARING_VIOLATION), win32.opened(path, win32.GENERIC_WRITE) as handle:
            win32.flush(handle)

    def sync_folder(self, folder: str) -> None:
        with (
            _unless(win32.ACCESS_DENIED, win32.SHARING_VIOLATION, *win32.UNSUPPORTED),
            win32.opened(folder, win32.GENERIC_WRITE, win32.BACKUP_SEMANTICS) as handle,
        ):
            win32.flush(handle)

    def lock(self, file: FileIO, *, writer: bool) -> None:
        handle, deadline = _handle(file.fileno()), time.monotonic() + 2
        while not win32.try_lock(handle, _LAST_BYTE, exclusive=True):
            # An owner's lock also refuses a shared one. A probe's does not, and it is soon gone.
            if _is_locked(handle, _LAST_BYTE, exclusive=False) or time.monotonic() > deadline:
                raise busy()
            time.sleep(0.001)
        while not win32.try_lock(handle, OWNER_BYTE, 1 + writer, exclusive=False):
            if self.is_edited(file.fileno()) or time.monotonic() > deadline:
                win32.unlock(handle, _LAST_BYTE)
                raise busy()
            time.sleep(0.001)
        try:
            second = win32.reopen(handle, win32.GENERIC_WRITE, win32.SHARE_ALL, 0)
        except OSError as error:
            win32.unlock(handle, OWNER_BYTE, 1 + writer)
            win32.unlock(handle, _LAST_BYTE)
            # A rival has removed the file since we opened it or, under Wine, renamed it.
            raise busy() if isinstance(error, FileNotFoundError | PermissionError) else error from None
        flusher = FileIO(msvcrt.open_osfhandle(second, os.O_NOINHERIT), "w")
        self._held[file.fileno()] = _Held(weakref.ref(file), 1 + writer, flusher)

    def unlock(self, fd: int) -> None:
        self.admit_readers(fd)
        (held := self._held.pop(fd)).flusher.close()
        win32.unlock(_handle(fd), OWNER_BYTE, held.shared_bytes)
        win32.unlock(_handle(fd), _LAST_BYTE)

    def _locks_of(self, fd: int) -> _Held | None:
        held = self._held.get(fd)
        return held if held and (file := held.file()) and not file.closed else None

    def is_live(self, fd: int) -> bool:
        """While one of HDF5's readers has the file locked, any owner counts as a writer of rows."""
        if self._locks_of(fd):  # a shared lock may overlap its own handle's exclusive one, and unlocking would end that
            return False
        handle = _handle(fd)
        return _is_locked(handle, _LAST_BYTE, exclusive=False) and _is_locked(handle, WRITER_BYTE, exclusive=True)

    def is_edited(self, fd: int) -> bool:
        return _is_locked(_handle(fd), _UNUSED_BYTE, exclusive=False)

    def has_writer(self, fd: int) -> bool:
        """A handle that will not share writing is refused while there is one."""
        try:
            win32.close(win32.reopen(_handle(fd), win32.GENERIC_READ, win32.SHARE_READ | win32.SHARE_DELETE, 0))
        except OSError as error:
            return error.winerror == win32.SHARING_VIOLATION
        return False

    def exclude_readers(self, fd: int) -> None:
        if (held := self._locks_of(fd)) and not held.guarded:
            if not win32.try_lock(_handle(fd), _GUARD_BYTE, exclusive=True):
                raise in_use(win32.path_of(_handle(fd)).removeprefix("\\\\?\\"))
            held.guarded = True

    def admit_readers(self, fd: int) -> None:
        if (held := self._locks_of(fd)) and held.guarded:
            win32.unlock(_handle(fd), _GUARD_BYTE)
            held.guarded = False

    def is_terminal(self, fd: int) -> bool:
        """`isatty` is true of NUL and of serial ports too."""
        return win32.is_console(_handle(fd))

    def stop_signals(self) -> contextlib.AbstractContextManager[Stop]:
        return stop_signals()

    def input(self, fd: int, stop: Stop) -> contextlib.AbstractContextManager[Input]:
        return contextlib.closing(ThreadedInput(_handle(fd)))


def _is_locked(handle: int, byte: int, *, exclusive: bool) -> bool:
    """Whether a lock of that kind is refused."""
    if not win32.try_lock(handle, byte, exclusive=exclusive):
        return True
    win32.unlock(handle, byte)
    return False


def _replace(handle: int, target: str) -> None:
    """Only NTFS can replace a file that is open, and only if every handle allows it."""
    try:
        with _unless(*win32.UNSUPPORTED):
            flags = win32.REPLACE_IF_EXISTS | win32.POSIX_SEMANTICS
            return win32.rename(handle, target, win32.FILE_RENAME_INFO_EX, flags)
        win32.rename(handle, target, win32.FILE_RENAME_INFO, win32.REPLACE_IF_EXISTS)
    except OSError as error:
        raise in_use(target) if error.winerror in (win32.ACCESS_DENIED, win32.SHARING_VIOLATION) else error from None


def _patiently(open_it: Callable[[], _T], path: str) -> _T:
    """Virus scanners, indexers and `has_writer` hold a file for a moment, in a way that refuses other handles."""
    deadline = time.monotonic() + 1
    while time.monotonic() < deadline:
        with _unless(win32.SHARING_VIOLATION):
            return open_it()
        time.sleep(0.005)
    raise in_use(path)


@contextlib.contextmanager
def _unless(*codes: int) -> Iterator[None]:
    """Suppress the errors with these codes of Windows."""
    try:
        yield
    except OSError as error:
        if error.winerror not in codes:
            raise

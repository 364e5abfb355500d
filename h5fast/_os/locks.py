"""One writer to a file.

The lock is a Linux open-file-description lock on the data file itself. It dies with its process,
leaves nothing behind, and can be probed without being taken.
"""

import errno
import fcntl
import os
import struct
import sys
from typing import Any

from h5py._objects import phil

from h5fast._errors import FileBusyError
from h5fast._os.forks import Guard

StrPath = str | os.PathLike[str]

_FLOCK = struct.Struct("@hhqqi4x")  # type, whence, start, length, pid
# Far past any data, for file systems whose locks are mandatory. Whoever changes the file locks
# this byte; a writer of rows locks the next one too.
_OWNER_BYTE = 2**62
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)
_MODE_X = "the file exists, and the mode is 'x'; 'a' goes on in it, even after a crash, and 'w' replaces it"


def resolve(path: StrPath) -> str:
    """`path`, proof against a later change of directory, and the target if it is a link."""
    return os.path.realpath(os.fsdecode(path))


def _fcntl(fd: int, command: str, kind: int, start: int, length: int) -> int:
    if sys.platform != "linux":
        raise OSError(errno.ENOTSUP, "h5fast can own, follow and recover files only on Linux")
    request = _FLOCK.pack(kind, os.SEEK_SET, start, length, 0)
    return _FLOCK.unpack(fcntl.fcntl(fd, getattr(fcntl, command), request))[0]


def is_live(fd: int) -> bool:
    """Whether a writer of rows holds the file."""
    return _fcntl(fd, "F_OFD_GETLK", fcntl.F_RDLCK, _OWNER_BYTE + 1, 1) != fcntl.F_UNLCK


def is_edited(fd: int) -> bool:
    """Whether HDF5's own lock shows that some program has the file open to write, outside SWMR mode."""
    try:
        fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    fcntl.flock(fd, fcntl.LOCK_UN)
    return False


def is_at(fd: int, path: str) -> bool:
    """Whether `path` still names the file that `fd` has open."""
    try:
        return os.path.samestat(os.fstat(fd), os.stat(path))
    except FileNotFoundError:
        return False


def write_at(fd: int, offset: int, data: Any) -> None:
    """Write all of `data`, which one system call need not."""
    view = memoryview(data)
    while view:
        count = os.pwrite(fd, view, offset)
        view, offset = view[count:], offset + count


def busy(path: str) -> FileBusyError:
    return FileBusyError(errno.EBUSY, "a live writer holds the file", path)


def exists(path: str, why: str) -> FileExistsError:
    return FileExistsError(errno.EEXIST, why, path)


class Lock:
    """The file at `path`, open and locked. Raises FileBusyError if someone else has it."""

    def __init__(self, path: str, *, writer: bool = True, create: bool = False) -> None:
        self.path = path
        flags = os.O_RDWR | (os.O_CREAT | os.O_NOFOLLOW if create else 0)
        while True:
            with phil:  # no fork may come between the descriptor and its guard
                self._file = open(os.open(path, flags, 0o666), "r+b", buffering=0)  # noqa: SIM115
                self.fd = self._file.fileno()
                self._guard = Guard(os.fstat(self.fd))
            try:
                if is_edited(self.fd):
                    raise busy(path)
                _fcntl(self.fd, "F_OFD_SETLK", fcntl.F_WRLCK, _OWNER_BYTE, 2 if writer else 1)
            except OSError as error:
                self._close()
                if error.errno in _NO_LOCKS:
                    if create:  # no one can be using a draft here
                        os.unlink(path)
                    raise OSError(error.errno, f"cannot be locked here: {error.strerror}", path) from None
                raise busy(path) if error.errno in (errno.EAGAIN, errno.EACCES) else error from None
            if is_at(self.fd, path):
                return
            self.release()  # renamed over while we looked

    def _close(self) -> None:
        self._file.close()
        self._guard.end()

    def release(self) -> None:
        if not self._file.closed:
            # Closing is not enough: a child that is just being forked shares the lock.
            _fcntl(self.fd, "F_OFD_SETLK", fcntl.F_UNLCK, _OWNER_BYTE, 2)
            self._close()

    def __enter__(self) -> "Lock":
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()


def claim(path: str, mode: str) -> Lock | None:
    """Lock the file at `path` for a writer in `mode`; None if there is none yet."""
    try:
        if mode != "x":
            return Lock(path)
        with open(path, "rb") as file:
            raise (busy(path) if is_live(file.fileno()) else exists(path, _MODE_X))
    except FileNotFoundError:
        if not os.path.isdir(os.path.dirname(path)):
            raise
        return None

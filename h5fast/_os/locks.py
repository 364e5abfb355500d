"""One writer to a file.

The lock is a Linux open-file-description lock on the data file itself. It dies with its process,
leaves nothing behind, and can be probed without being taken.
"""

import errno
import fcntl
import os
import signal
import struct
import sys

from h5py._objects import phil

from h5fast._errors import FileBusyError
from h5fast._os.files import exists, is_at, open_file, open_to_read, remove
from h5fast._os.forks import Guard

_FLOCK = struct.Struct("@hhqqi4x")  # type, whence, start, length, pid
# Far past any data, for file systems whose locks are mandatory. Whoever changes the file locks
# this byte; a writer of rows locks the next one too.
_OWNER_BYTE = 2**62
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)
_MODE_X = "the file exists, and the mode is 'x'; 'a' goes on in it, even after a crash, and 'w' replaces it"


def _fcntl(fd: int, command: str, kind: int, start: int, length: int) -> int:
    if sys.platform != "linux":
        raise OSError(errno.ENOTSUP, "h5fast can own, follow and recover files only on Linux")
    request = _FLOCK.pack(kind, os.SEEK_SET, start, length, 0)
    return _FLOCK.unpack(fcntl.fcntl(fd, getattr(fcntl, command), request))[0]


def is_live(fd: int) -> bool:
    """Whether one of h5fast's writers of rows holds the file. Where there are no locks, none can."""
    try:
        return _fcntl(fd, "F_OFD_GETLK", fcntl.F_RDLCK, _OWNER_BYTE + 1, 1) != fcntl.F_UNLCK
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        return False


def is_edited(fd: int) -> bool:
    """Whether HDF5's own lock shows that some program has the file open to write, outside SWMR mode."""
    try:
        fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        if error.errno not in (*_NO_LOCKS, errno.EWOULDBLOCK):
            raise
        return error.errno == errno.EWOULDBLOCK
    fcntl.flock(fd, fcntl.LOCK_UN)
    return False


def has_writer(fd: int) -> bool:
    """Whether any process has the file open to write, which finds a writer that holds no lock.

    `fd` must be read-only. The system tells only the file's owner, and root: for others this is false.
    """
    try:
        fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGURG)  # an opener breaks the lease, and SIGIO would kill us
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        return error.errno == errno.EAGAIN
    fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    return False


def busy(path: str) -> FileBusyError:
    return FileBusyError(errno.EBUSY, "a live writer holds the file", path)


class Lock:
    """The file at `path`, open and locked. Raises FileBusyError if someone else has it."""

    def __init__(self, path: str, *, writer: bool = True, create: bool = False) -> None:
        self.path = path
        flags = os.O_RDWR | (os.O_CREAT | os.O_NOFOLLOW if create else 0)
        while True:
            with phil:  # no fork may come between the descriptor and its guard
                self._file = open_file(path, flags)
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
                        remove(path)
                    raise OSError(error.errno, f"cannot be locked here: {error.strerror}", path) from None
                raise busy(path) if error.errno in (errno.EAGAIN, errno.EACCES) else error from None
            if is_at(self.fd, path):
                return
            self.release()  # renamed over while we looked

    def _close(self) -> None:
        self._file.close()
        self._guard.end()

    @property
    def released(self) -> bool:
        return self._file.closed

    def release(self) -> None:
        if not self.released:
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
        with open_to_read(path) as file:
            raise (busy(path) if is_live(file.fileno()) else exists(path, _MODE_X))
    except FileNotFoundError:
        if not os.path.isdir(os.path.dirname(path)):
            raise
        return None

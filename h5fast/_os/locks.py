"""One writer to a file.

The lock is on the data file itself. It dies with its process, leaves nothing behind, and can be probed.
"""

import contextlib
import errno
import os
import warnings
from collections.abc import Callable

from h5fast._errors import FileBusyError
from h5fast._h5py import phil
from h5fast._os.files import exists_error, is_at, open_file, open_to_read, remove
from h5fast._os.forks import Guard
from h5fast._os.parking import newest, unpark
from h5fast._os.system import system
from h5fast._os.system.interface import NO_LOCKS
from h5fast._os.system.interface import busy as busy

_MODE_X = "the file exists, and the mode is 'x'; 'a' goes on in it, even after a crash, and 'w' replaces it"

has_writer, has_readers = system.has_writer, system.has_readers


def _probe(ask: Callable[[int], bool], fd: int) -> bool:
    """`ask(fd)`, or False on a file system that has no locks."""
    try:
        return ask(fd)
    except OSError as error:
        if error.errno not in NO_LOCKS:
            raise
        return False


def is_live(fd: int) -> bool:
    """Whether one of h5fast's writers of rows holds the file."""
    return _probe(system.is_live, fd)


def is_edited(fd: int) -> bool:
    """Whether HDF5's own lock shows that some program has the file open to write, outside SWMR mode."""
    return _probe(system.is_edited, fd)


class Lock:
    """The file at `path`, open and locked. Raises FileBusyError if someone else has it.

    It is `parked` while another program keeps it from taking the place of an older version.
    """

    def __init__(self, path: str, *, writer: bool = True, create: bool = False) -> None:
        self.path, self.parked = path, False
        self.withheld = 0  # the write permissions that `protect` has taken away
        while True:
            self._take(writer, create)
            if is_at(self.fd, path):
                break
            self.release()  # another file took its name while we were locking it
        self.parked = True
        try:
            self.unpark()
        except BaseException:
            self.parked = False
            self.release()
            raise

    def _take(self, writer: bool, create: bool) -> None:
        with phil:  # no fork may come between the descriptor and its guard
            self._file = open_file(self.path, write=True, create=create)
            self.fd = self._file.fileno()
            self._guard = Guard(os.fstat(self.fd))
        try:
            if system.is_edited(self.fd):  # where this cannot be asked, HDF5's writers cannot be kept out
                raise busy()
            system.lock(self._file, writer=writer)
        except OSError as error:
            self._close()
            if isinstance(error, FileBusyError):
                raise FileBusyError(error.errno, error.strerror, self.path) from None
            if error.errno not in NO_LOCKS:
                raise
            if create:  # no other writer can be using a draft of it
                remove(self.path)
            raise OSError(error.errno, f"cannot be locked here: {error.strerror}", self.path) from None

    def unpark(self, patience: float = 0) -> None:
        """If the file is parked, try again to give it its name."""
        if self.parked and is_at(self.fd, self.path):
            self.parked = not unpark(self.path, patience)

    def exclude_readers(self) -> None:
        """Call this before HDF5 writes to the file. Raises FileBusyError if a reader's lock is in the way."""
        system.exclude_readers(self.fd)

    def protect(self) -> None:
        """Take the write permission away. Only that stops `h5py.File(path, "w")`, which truncates before it locks."""
        self.withheld |= system.set_write_bits(self.fd, 0)

    def unprotect(self) -> None:
        if self.withheld:
            system.set_write_bits(self.fd, self.withheld)
            self.withheld = 0

    def _close(self) -> None:
        self._file.close()
        self._guard.end()

    @property
    def released(self) -> bool:
        return self._file.closed

    def release(self) -> None:
        if self.released:
            return
        try:
            self.unprotect()
            self.unpark(patience=1)
            waits = self.parked and is_at(self.fd, self.path)
            system.unlock(self.fd)  # closing is not enough: a child that is just being forked shares the lock
        finally:
            self._close()
        if waits:
            warnings.warn(
                f"another program has {self.path} open, so it is out of date, and the whole run is in "
                f"{os.path.basename(newest(self.path))}; close it there, and h5fast.recover puts that in its place",
                stacklevel=2,
            )

    def __enter__(self) -> "Lock":
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()


def overwritten(path: str) -> OSError:
    return OSError(errno.ESTALE, "another program has overwritten the file while it was being written", path)


def give_write_back(path: str, bits: int = 0) -> None:
    """Undo the `protect` of a writer that died. The default is the permissions of a new file."""
    with contextlib.suppress(FileNotFoundError):
        if not (mode := os.stat(path := newest(path)).st_mode) & 0o222:
            os.umask(mask := os.umask(0o077))
            system.set_write_bits(path, bits or (0o222 & ~mask & mode >> 1) | 0o200)


def claim(path: str, mode: str) -> Lock | None:
    """Lock the file at `path` for a writer in `mode`; None if there is none yet."""
    try:
        if mode != "x":
            return Lock(path)
        with open_to_read(path) as file:
            raise (busy(path) if is_live(file.fileno()) else exists_error(path, _MODE_X))
    except FileNotFoundError:
        if not os.path.isdir(os.path.dirname(path)):
            raise
        return None

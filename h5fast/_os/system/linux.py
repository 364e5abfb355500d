"""Linux. Its open-file-description locks and HDF5's `flock` do not see each other."""

import contextlib
import ctypes
import errno
import fcntl
import os
import signal
import struct
from collections.abc import Iterator
from io import FileIO

from h5fast._os.system.interface import OWNER_BYTE, UNSUPPORTED, WRITER_BYTE, Input, Stop, busy
from h5fast._os.system.posix import Posix, PosixInput

_FLOCK = struct.Struct("@hhqqi4x")  # type, whence, start, length, pid
_AT_FDCWD, _RENAME_NOREPLACE = -100, 1
_WAIT_BEFORE, _WRITE, _WAIT_AFTER = 1, 2, 4
_PIPE_BYTES = 2**20  # the most that an ordinary user is given

_libc = ctypes.CDLL(None, use_errno=True)
_renameat2 = getattr(_libc, "renameat2", None)  # from glibc 2.28 on
_sync_file_range = _libc.sync_file_range
_sync_file_range.argtypes = (ctypes.c_int, ctypes.c_int64, ctypes.c_int64, ctypes.c_uint)


class Linux(Posix):
    def rename_exclusively(self, source: bytes, target: bytes) -> int:
        if not _renameat2:
            return errno.ENOSYS
        return _renameat2(_AT_FDCWD, source, _AT_FDCWD, target, _RENAME_NOREPLACE) and ctypes.get_errno()

    def sync(self, fd: int) -> None:
        os.fdatasync(fd)

    def start_writing(self, fd: int, start: int, stop: int) -> None:
        _write_range(fd, start, stop, _WRITE)

    def evict(self, fd: int, start: int, stop: int) -> None:
        _write_range(fd, start, stop, _WAIT_BEFORE | _WRITE | _WAIT_AFTER)
        if start < stop:
            os.posix_fadvise(fd, start, stop - start, os.POSIX_FADV_DONTNEED)

    def lock(self, file: FileIO, *, writer: bool) -> None:
        try:
            _fcntl(file.fileno(), fcntl.F_OFD_SETLK, fcntl.F_WRLCK, OWNER_BYTE, 1 + writer)
        except (BlockingIOError, PermissionError):
            raise busy() from None

    def unlock(self, fd: int) -> None:
        _fcntl(fd, fcntl.F_OFD_SETLK, fcntl.F_UNLCK, OWNER_BYTE, 2)

    def is_live(self, fd: int) -> bool:
        return _fcntl(fd, fcntl.F_OFD_GETLK, fcntl.F_RDLCK, WRITER_BYTE, 1) != fcntl.F_UNLCK

    def has_readers(self, fd: int) -> bool:
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return True
        fcntl.flock(fd, fcntl.LOCK_UN)
        return False

    def has_writer(self, fd: int) -> bool:
        """A read lease is refused while there is one. Only the file's owner, and root, may ask."""
        try:
            fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGURG)  # an opener breaks the lease, and SIGIO would kill us
            fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except OSError as error:
            return error.errno == errno.EAGAIN
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_UNLCK)
        return False

    def cores(self) -> int:
        return len(os.sched_getaffinity(0))

    @contextlib.contextmanager
    def input(self, fd: int, stop: Stop) -> Iterator[Input]:
        plain = PosixInput(fd, stop)
        if not plain.is_pipe:
            yield plain
            return
        outlet, inlet = os.pipe()
        try:
            for each in (fd, outlet):
                with contextlib.suppress(OSError):  # past the user's limit, or fuller than this already
                    fcntl.fcntl(each, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
            yield _SplicedPipe(fd, stop, outlet, inlet)
        finally:
            os.close(outlet)
            os.close(inlet)


def _fcntl(fd: int, command: int, kind: int, start: int, length: int) -> int:
    return _FLOCK.unpack(fcntl.fcntl(fd, command, _FLOCK.pack(kind, os.SEEK_SET, start, length, 0)))[0]


def _write_range(fd: int, start: int, stop: int, flags: int) -> None:
    failed = start < stop and _sync_file_range(fd, start, stop - start, flags)  # a length of 0 would mean all
    if failed and (number := ctypes.get_errno()) not in (*UNSUPPORTED, errno.EINTR):
        raise OSError(number, os.strerror(number))


class _SplicedPipe(PosixInput):
    """A pipe is locked while it is copied from.

    Moving its pages to a pipe of our own first, which copies nothing, lets the source write while we read.
    """

    def __init__(self, fd: int, stop: Stop, outlet: int, inlet: int) -> None:
        super().__init__(fd, stop)
        self._outlet, self._inlet = outlet, inlet

    def read(self, view: memoryview) -> int:
        count, done = os.splice(self.fd, self._inlet, len(view)), 0
        while done < count:  # a pipe in packet mode gives one packet for each read
            done += os.readv(self._outlet, [view[done:count]])
        return count

"""What Linux and macOS share. On another Unix this is enough to append, but not to own a file."""

import contextlib
import errno
import fcntl
import os
import resource
import select
import signal
import stat
import struct
import termios
from collections.abc import Callable, Iterator
from io import FileIO
from typing import Any

from h5fast._os.system.interface import UNSUPPORTED, Input, Stop, System


class Posix(System):
    def open(self, path: str, *, write: bool, create: bool) -> int:
        flags = (os.O_RDWR if write else os.O_RDONLY) | (os.O_CREAT | os.O_NOFOLLOW if create else 0)
        try:
            return os.open(path, flags | os.O_NONBLOCK, 0o666)  # or a FIFO of that name would wait for its other end
        except BlockingIOError:  # a regular file, on which `has_writer` holds a lease for a moment
            return os.open(path, flags, 0o666)

    def read_at(self, fd: int, offset: int, size: int) -> bytes:
        return os.pread(fd, size, offset)

    def write_at(self, fd: int, offset: int, view: memoryview) -> int:
        return os.pwrite(fd, view, offset)

    def truncate(self, fd: int, size: int) -> None:
        os.ftruncate(fd, size)

    def rename(self, source: str, target: str, *, replace: bool) -> None:
        if not replace:
            if not (number := self.rename_exclusively(os.fsencode(source), os.fsencode(target))):
                return
            # NFS and some others lack that call. There a rival that is not h5fast can slip in after the check.
            if os.path.lexists(target):
                number = errno.EEXIST
            if number not in UNSUPPORTED:
                raise OSError(number, os.strerror(number), target)
        os.replace(source, target)

    def rename_exclusively(self, source: bytes, target: bytes) -> int:
        """Rename unless `target` is taken. Returns 0 or an errno.

        A hard link would do that too, but after a crash the old name could remain, and be written to again.
        """
        return errno.ENOSYS

    def remove(self, path: str) -> None:
        os.unlink(path)

    def copy_mode(self, path: str, fd: int) -> None:
        try:
            os.fchmod(fd, os.stat(path).st_mode & 0o777)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.EPERM, errno.EACCES, *UNSUPPORTED):
                raise

    def set_write_bits(self, file: int | str, bits: int) -> int:
        mode = os.stat(file).st_mode
        if stat.S_ISREG(mode) and mode & 0o222 != bits:
            with contextlib.suppress(OSError):  # only its owner may, and some file systems have no permissions
                os.chmod(file, stat.S_IMODE(mode) & ~0o222 | bits)
        return mode & 0o222

    def sync(self, fd: int) -> None:
        os.fsync(fd)

    def sync_path(self, path: str) -> None:
        with FileIO(path) as file:
            self.sync(file.fileno())

    def sync_folder(self, folder: str) -> None:
        try:
            fd = os.open(folder, os.O_RDONLY)
        except PermissionError:  # a drop box, which may be written but not listed
            return
        try:
            self.sync_names(fd)
        except OSError as error:
            if error.errno not in UNSUPPORTED:
                raise
        finally:
            os.close(fd)

    def sync_names(self, fd: int) -> None:
        os.fsync(fd)

    def lock(self, file: FileIO, *, writer: bool) -> None:
        raise OSError(errno.ENOTSUP, "h5fast can own and recover files only on Linux, macOS and Windows")

    def unlock(self, fd: int) -> None:
        pass

    def is_live(self, fd: int) -> bool:
        return False

    def is_edited(self, fd: int) -> bool:
        try:
            fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        fcntl.flock(fd, fcntl.LOCK_UN)
        return False

    def at_fork(self, **hooks: Callable[[], Any]) -> None:
        os.register_at_fork(**hooks)

    def most_open_files(self) -> int:
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        return super().most_open_files() if limit == resource.RLIM_INFINITY else limit

    def writable_descriptors(self) -> list[int]:
        found = []
        for fd in map(int, os.listdir("/dev/fd")):
            with contextlib.suppress(OSError):  # the descriptor that listed the folder
                if fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY:
                    found.append(fd)
        return found

    @contextlib.contextmanager
    def stop_signals(self) -> Iterator[Stop]:
        woken, waker = os.pipe()
        os.set_blocking(waker, False)
        numbers = [signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
            numbers.append(signal.SIGHUP)
        handlers = {number: signal.signal(number, lambda *_: None) for number in numbers}
        before = signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
        try:
            yield _Wakeup(woken)
        finally:
            signal.set_wakeup_fd(before)
            for number, handler in handlers.items():
                signal.signal(number, handler)
            os.close(woken)
            os.close(waker)

    def input(self, fd: int, stop: Stop) -> contextlib.AbstractContextManager[Input]:
        return contextlib.nullcontext(PosixInput(fd, stop))


class _Wakeup(Stop):
    """A descriptor that becomes readable at a signal."""

    def __init__(self, fd: int) -> None:
        self.fd = fd

    @property
    def requested(self) -> bool:
        return bool(select.select([self.fd], [], [], 0)[0])


class PosixInput(Input):
    def __init__(self, fd: int, stop: Stop) -> None:
        assert isinstance(stop, _Wakeup)
        self.fd, self._woken = fd, stop.fd
        self.is_pipe = stat.S_ISFIFO(os.fstat(fd).st_mode)

    def wait(self, seconds: float) -> bool:
        return self.fd in select.select([self.fd, self._woken], [], [], seconds)[0]

    def read(self, view: memoryview) -> int:
        return os.readv(self.fd, [view])

    def pending(self) -> int:
        return struct.unpack("i", fcntl.ioctl(self.fd, termios.FIONREAD, bytes(4)))[0] if self.is_pipe else 0

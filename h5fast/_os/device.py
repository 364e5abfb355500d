"""The system calls that move a file from the page cache to its device."""

import ctypes
import errno
import os

_WAIT_BEFORE, _WRITE, _WAIT_AFTER = 1, 2, 4
_sync_file_range = ctypes.CDLL(None, use_errno=True).sync_file_range
_sync_file_range.argtypes = (ctypes.c_int, ctypes.c_int64, ctypes.c_int64, ctypes.c_uint)
_UNSUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP)


def sync(fd: int) -> None:
    """Return once the file's bytes and size are on the device."""
    os.fdatasync(fd)


def sync_path(path: str) -> None:
    """`sync`, for a file that another process, or an earlier life of this one, has written."""
    fd = os.open(path, os.O_RDONLY)
    try:
        sync(fd)
    finally:
        os.close(fd)


def sync_folder(folder: str) -> None:
    """Return once the names in `folder` are on the device, where the file system can be asked for that."""
    try:
        fd = os.open(folder, os.O_RDONLY)
    except PermissionError:  # a drop box, which may be written but not listed
        return
    try:
        os.fsync(fd)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
    finally:
        os.close(fd)


def start_writing(fd: int, start: int, stop: int) -> None:
    """Hand a range of the file to the device, without waiting. This makes nothing durable."""
    _write_range(fd, start, stop, _WRITE)


def evict(fd: int, start: int, stop: int) -> None:
    """Wait until the device has taken a range of the file, and drop that from the page cache."""
    _write_range(fd, start, stop, _WAIT_BEFORE | _WRITE | _WAIT_AFTER)
    if start < stop:
        os.posix_fadvise(fd, start, stop - start, os.POSIX_FADV_DONTNEED)


def _write_range(fd: int, start: int, stop: int, flags: int) -> None:
    failed = start < stop and _sync_file_range(fd, start, stop - start, flags)  # a length of 0 would mean all
    if failed and (number := ctypes.get_errno()) not in (*_UNSUPPORTED, errno.EINTR):
        raise OSError(number, os.strerror(number))

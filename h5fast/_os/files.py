"""Opening, writing, renaming and removing the files of a run."""

import ctypes
import errno
import os
import stat
from io import FileIO
from typing import Any

StrPath = str | os.PathLike[str]

_AT_FDCWD, _RENAME_NOREPLACE = -100, 1
_renameat2 = getattr(ctypes.CDLL(None, use_errno=True), "renameat2", None)  # from glibc 2.28 on


def resolve(path: StrPath) -> str:
    """`path`, proof against a later change of directory, and the target if it is a link."""
    return os.path.realpath(os.fsdecode(path))


def exists(path: str, why: str) -> FileExistsError:
    return FileExistsError(errno.EEXIST, why, path)


def open_file(path: str, flags: int) -> FileIO:
    """Open a regular file. Without O_NONBLOCK, a FIFO of that name would wait for its other end."""
    fd = os.open(path, flags | os.O_NONBLOCK, 0o666)
    if not stat.S_ISREG(mode := os.fstat(fd).st_mode):
        os.close(fd)
        if stat.S_ISDIR(mode):
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
        raise OSError(errno.EINVAL, "is not a regular file", path)
    return FileIO(fd, "r+" if flags & os.O_RDWR else "r")


def open_to_read(path: str) -> FileIO:
    return open_file(path, os.O_RDONLY)


def is_present(path: str) -> bool:
    return os.path.exists(path)


def remove(path: str) -> None:
    os.unlink(path)


def is_at(fd: int, path: str) -> bool:
    """Whether `path` still names the file that `fd` has open."""
    try:
        return os.path.samestat(os.fstat(fd), os.stat(path))
    except FileNotFoundError:
        return False


def is_deleted(fd: int, path: str) -> bool:
    """Whether the file that `fd` has open has no name left. Some file systems count no links at all."""
    return not os.fstat(fd).st_nlink and not is_at(fd, path)


def write_at(fd: int, offset: int, data: Any) -> None:
    """Write all of `data`, which one system call need not."""
    view = memoryview(data)
    while view:
        count = os.pwrite(fd, view, offset)
        view, offset = view[count:], offset + count


def truncate(fd: int, size: int) -> None:
    os.ftruncate(fd, size)


def copy_mode(path: str, fd: int) -> None:
    """Give `fd` the permissions of `path`, if that exists and the file system has such things."""
    try:
        os.fchmod(fd, os.stat(path).st_mode & 0o777)
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.EPERM, errno.EACCES, errno.ENOSYS, errno.EOPNOTSUPP, errno.EINVAL):
            raise


def rename(source: str, target: str, *, replace: bool) -> None:
    """Rename in one step. Without `replace`, raises FileExistsError if `target` is taken.

    A hard link would do that too, but after a crash the old name could remain, and be written to again.
    """
    if not replace:
        number = errno.ENOSYS
        if _renameat2:
            if not _renameat2(_AT_FDCWD, os.fsencode(source), _AT_FDCWD, os.fsencode(target), _RENAME_NOREPLACE):
                return
            number = ctypes.get_errno()
        # NFS and some others lack the flag. There a rival that is not h5fast can slip in after the check.
        if number == errno.EEXIST or os.path.lexists(target):
            raise exists(target, "the file exists")
        if number not in (errno.EINVAL, errno.ENOSYS):
            raise OSError(number, os.strerror(number), target)
    os.replace(source, target)

"""Opening, writing, renaming and removing the files of a run.

A path here means the newest version of that file, also while `parking` keeps that under another name.
"""

import errno
import os
import stat
import time
from io import FileIO
from typing import Any

from h5fast._errors import FileBusyError
from h5fast._os.parking import newest
from h5fast._os.system import system

StrPath = str | os.PathLike[str]

truncate, copy_mode = system.truncate, system.copy_mode


def resolve(path: StrPath) -> str:
    """`path`, proof against a later change of directory, and the target if it is a link."""
    return os.path.realpath(os.fsdecode(path))


def exists_error(path: str, why: str) -> FileExistsError:
    return FileExistsError(errno.EEXIST, why, path)


def open_file(path: str, *, write: bool = False, create: bool = False) -> FileIO:
    """Open a regular file."""
    while True:
        name = newest(path)
        try:
            fd = system.open(name, write=write, create=create)
            break
        except FileNotFoundError:
            if not os.path.exists(newest(path)):  # or else a new version was just moving in
                raise
    if not stat.S_ISREG(mode := os.fstat(fd).st_mode):
        os.close(fd)
        if stat.S_ISDIR(mode):
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
        raise OSError(errno.EINVAL, "is not a regular file", path)
    return FileIO(fd, "r+" if write else "r")


def open_to_read(path: str) -> FileIO:
    return open_file(path)


def is_present(path: str) -> bool:
    return any(os.path.exists(newest(path)) for _ in range(2))  # a new version may be moving in


def remove(path: str) -> None:
    """Raises FileBusyError where another program keeps the file for longer than a virus scanner would."""
    deadline = time.monotonic() + 1
    while True:
        try:
            return system.remove(path)
        except FileBusyError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def is_at(fd: int, path: str) -> bool:
    """Whether `path` still names the file that `fd` has open."""
    try:
        return os.path.samestat(os.fstat(fd), os.stat(newest(path)))
    except FileNotFoundError:
        return False


def is_deleted(fd: int, path: str) -> bool:
    """Whether the file that `fd` has open has no name left. Some file systems count no links at all."""
    return system.is_removed(fd) and not is_at(fd, path)


def read_at(fd: int, offset: int, size: int) -> bytes:
    """Read `size` bytes, which one system call need not. Fewer mean that the file has ended."""
    data = b""
    while len(data) < size and (more := system.read_at(fd, offset + len(data), size - len(data))):
        data += more
    return data


def write_at(fd: int, offset: int, data: Any) -> None:
    """Write all of `data`, which one system call need not."""
    view = memoryview(data)
    while view:
        count = system.write_at(fd, offset, view)
        view, offset = view[count:], offset + count


def rename(source: str, target: str, *, replace: bool) -> None:
    """Rename in one step. Without `replace`, raises FileExistsError if `target` is taken."""
    try:
        system.rename(source, target, replace=replace)
    except FileExistsError:
        raise exists_error(target, "the file exists") from None

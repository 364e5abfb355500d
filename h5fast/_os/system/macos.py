"""macOS.

Here `flock`, with which HDF5 locks a whole file, conflicts with locks on ranges. So an owner holds a read lock, which
lets HDF5's readers in and keeps its writers out. It takes a write lock first and then turns that into the read lock,
which is atomic: so there is one owner, and its lock is older than any reader's. A probe reports the oldest lock.

The kernel writes out a growing file by itself, and has no call to start that for a range.
"""

import ctypes
import errno
import fcntl
import os
import struct
from io import FileIO

from h5fast._os.system.interface import OWNER_BYTE, UNSUPPORTED, WRITER_BYTE, busy, in_use
from h5fast._os.system.posix import Posix

# From Apple's <sys/fcntl.h> and <stdio.h>. Python has names for only some of these, and only in some builds.
_FLOCK = struct.Struct("@qqihh")  # start, length, pid, type, whence
_F_FULLFSYNC, _F_OFD_SETLK, _F_OFD_GETLK = 51, 90, 92
_F_RDLCK, _F_UNLCK, _F_WRLCK = 1, 2, 3
_RENAME_EXCL = 4

_renamex_np = ctypes.CDLL(None, use_errno=True).renamex_np


class MacOS(Posix):
    def rename_exclusively(self, source: bytes, target: bytes) -> int:
        return _renamex_np(source, target, _RENAME_EXCL) and ctypes.get_errno()

    def sync(self, fd: int) -> None:
        """`fsync` alone leaves the data in the drive's cache. It is all that a network file system has."""
        try:
            fcntl.fcntl(fd, _F_FULLFSYNC)
        except OSError as error:
            if error.errno not in (*UNSUPPORTED, errno.ENOTTY):
                raise
            os.fsync(fd)

    def sync_names(self, fd: int) -> None:
        self.sync(fd)

    def lock(self, file: FileIO, *, writer: bool) -> None:
        fd = file.fileno()
        try:
            _fcntl(fd, _F_OFD_SETLK, _F_WRLCK, OWNER_BYTE, 1 + writer)
        except (BlockingIOError, PermissionError):
            raise in_use() if _blocker(fd, _F_WRLCK, OWNER_BYTE) == 0 else busy() from None
        _fcntl(fd, _F_OFD_SETLK, _F_RDLCK, OWNER_BYTE, 1 + writer)

    def unlock(self, fd: int) -> None:
        _fcntl(fd, _F_OFD_SETLK, _F_UNLCK, OWNER_BYTE, 2)

    def is_live(self, fd: int) -> bool:
        return _blocker(fd, _F_WRLCK, WRITER_BYTE) == OWNER_BYTE

    def is_edited(self, fd: int) -> bool:
        """Taking `flock` to find out would keep a new owner out for that instant."""
        return _blocker(fd, _F_RDLCK, 0) is not None


def _fcntl(fd: int, command: int, kind: int, start: int, length: int) -> tuple[int, ...]:
    return _FLOCK.unpack(fcntl.fcntl(fd, command, _FLOCK.pack(start, length, 0, kind, os.SEEK_SET)))


def _blocker(fd: int, kind: int, byte: int) -> int | None:
    """Where the first lock starts that would block one of that kind on that byte. HDF5's start at 0."""
    start, _, _, found, _ = _fcntl(fd, _F_OFD_GETLK, kind, byte, 1)
    return None if found == _F_UNLCK else start

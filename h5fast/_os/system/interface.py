"""All that h5fast asks of an operating system from Python. src/h5fast/sys/system.pxi has the compiled code's calls."""

# ruff: noqa: B027

import contextlib
import errno
import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from io import FileIO
from typing import Any

from h5fast._errors import FileBusyError

# Far past any data, since some systems enforce a lock against reads and writes. Whoever changes a file
# locks this byte, and a writer of rows locks the next one too.
OWNER_BYTE = 2**62
WRITER_BYTE = OWNER_BYTE + 1
# What a file system answers to a call that it does not have.
UNSUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP, errno.ENOTSUP)
NO_LOCKS = (errno.ENOLCK, *UNSUPPORTED)


def busy(path: str | None = None) -> FileBusyError:
    return FileBusyError(errno.EBUSY, "a live writer holds the file", path)


def in_use(path: str | None = None) -> FileBusyError:
    return FileBusyError(errno.EBUSY, "another program has the file open, which this system does not allow here", path)


class Stop(ABC):
    """Notes a request to stop, such as Ctrl-C, which meanwhile does nothing else."""

    @property
    @abstractmethod
    def requested(self) -> bool: ...


class Input(ABC):
    """A pipe, a file or a terminal that is read without waiting for ever."""

    @abstractmethod
    def wait(self, seconds: float) -> bool:
        """Whether `read` would return at once. This may return early, after a request to stop."""

    @abstractmethod
    def read(self, view: memoryview) -> int:
        """Read what is there into `view`, and return the count. 0 is the end."""

    @abstractmethod
    def pending(self) -> int:
        """The bytes that the writer of a pipe has let go of, and that were not yet read."""


class System(ABC):
    """A method with a body is one that only some systems need, or can answer."""

    # Files

    @abstractmethod
    def open(self, path: str, *, write: bool, create: bool) -> int:
        """A descriptor that children do not inherit, and that does not keep the file from being renamed."""

    @abstractmethod
    def read_at(self, fd: int, offset: int, size: int) -> bytes:
        """At most `size` bytes. This and `write_at` may move the descriptor's position."""

    @abstractmethod
    def write_at(self, fd: int, offset: int, view: memoryview) -> int:
        """Write some of `view`, and return the count."""

    @abstractmethod
    def truncate(self, fd: int, size: int) -> None:
        """Set the size, and give back any space that is held past it."""

    @abstractmethod
    def rename(self, source: str, target: str, *, replace: bool) -> None:
        """Rename in one step. Raises FileBusyError where an open handle prevents that."""

    @abstractmethod
    def remove(self, path: str) -> None:
        """Free the name at once. Raises FileBusyError where another program's handle prevents that."""

    def is_removed(self, fd: int) -> bool:
        """Whether the file seems to have no name left."""
        return not os.fstat(fd).st_nlink

    def copy_mode(self, path: str, fd: int) -> None:
        """Give `fd` the permissions of `path`, if that exists and the file system has such things."""

    @abstractmethod
    def set_write_bits(self, file: int | str, bits: int) -> int:
        """Set who may write to a file, and return who might before."""

    def has_readers(self, fd: int) -> bool:
        """False only if HDF5's own lock shows that no program has the file open."""
        return True

    # The device

    @abstractmethod
    def sync(self, fd: int) -> None:
        """Return once the file's bytes and size are on the device, and past its cache."""

    @abstractmethod
    def sync_path(self, path: str) -> None:
        """`sync`, for a file that another process, or an earlier life of this one, has written."""

    @abstractmethod
    def sync_folder(self, folder: str) -> None:
        """Return once the names in `folder` are on the device, where the file system can be asked for that."""

    def start_writing(self, fd: int, start: int, stop: int) -> None:
        """Hand a range of the file to the device, without waiting. This makes nothing durable."""

    def evict(self, fd: int, start: int, stop: int) -> None:
        """Wait until the device has taken a range of the file, and drop that from the page cache."""

    # Locks. They belong to an open file and not to a process, end with it, and leave nothing behind.

    @abstractmethod
    def lock(self, file: FileIO, *, writer: bool) -> None:
        """Become the file's one owner. Raises FileBusyError, or an errno in NO_LOCKS."""

    @abstractmethod
    def unlock(self, fd: int) -> None: ...

    @abstractmethod
    def is_live(self, fd: int) -> bool:
        """Whether some other open file holds the lock, as a writer of rows."""

    @abstractmethod
    def is_edited(self, fd: int) -> bool:
        """Whether HDF5's own lock shows that some program has the file open to write, outside SWMR mode."""

    def has_writer(self, fd: int) -> bool:
        """Whether any process is known to have the file open to write. `fd` must be read-only."""
        return False

    def exclude_readers(self, fd: int) -> None:
        """Keep HDF5's read locks off a file that we own, where one would make our writes fail."""

    def admit_readers(self, fd: int) -> None:
        """Undo `exclude_readers`, for a file that will not change again."""

    # Processes

    def cores(self) -> int:
        """How many this process may use."""
        return os.cpu_count() or 1

    def at_fork(self, **hooks: Callable[[], Any]) -> None:
        """As `os.register_at_fork`."""

    def writable_descriptors(self) -> list[int]:
        """Those of this process, in a child that was just forked."""
        return []

    def most_open_files(self) -> int:
        """How many files this process may have open."""
        return 8192  # the limit of Windows' C library

    def is_terminal(self, fd: int) -> bool:
        return os.isatty(fd)

    @abstractmethod
    def stop_signals(self) -> contextlib.AbstractContextManager[Stop]: ...

    @abstractmethod
    def input(self, fd: int, stop: Stop) -> contextlib.AbstractContextManager[Input]: ...

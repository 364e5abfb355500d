"""Keeps a forked child from harming the files that its parent writes.

A child inherits HDF5's cached state and flushes it when it exits, over whatever the parent has
written since. So in the child, each writable descriptor of a guarded file is pointed at a nameless
scratch file. That also drops the child's share of any lock.
"""

import contextlib
import os
import tempfile
import weakref

from h5fast._h5py import phil
from h5fast._os.system import system

_guards: "weakref.WeakSet[Guard]" = weakref.WeakSet()


class Guard:
    """Guards one file until `end`."""

    def __init__(self, status: os.stat_result) -> None:
        self.identity = _identity(status)
        with phil:
            _guards.add(self)

    def end(self) -> None:
        with phil:
            _guards.discard(self)


def _disarm_child() -> None:
    phil.release()
    identities = {guard.identity for guard in _guards}
    _guards.clear()
    if not identities:
        return
    fds = [fd for fd in system.writable_descriptors() if _identity(os.fstat(fd)) in identities]
    _redirect(fds, os.devnull)
    # That keeps the files safe. But HDF5 truncates a file as it closes it, which /dev/null refuses,
    # and after a failed close it crashes.
    with contextlib.suppress(OSError), tempfile.NamedTemporaryFile() as scratch:
        _redirect(fds, scratch.name)


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _redirect(fds: list[int], path: str) -> None:
    target = os.open(path, os.O_WRONLY)  # reads then fail, where they would otherwise feed HDF5 zeros
    for fd in fds:
        os.dup2(target, fd, inheritable=False)
    os.close(target)


# With the lock, no worker is inside HDF5 at the fork. h5py itself takes it only from 3.14 on.
system.at_fork(before=phil.acquire, after_in_parent=phil.release, after_in_child=_disarm_child)

"""Waiting for the device, or for another thread, without holding h5py's lock."""

import contextlib
from collections.abc import Iterator

from h5py._objects import phil


@contextlib.contextmanager
def h5py_unlocked() -> Iterator[None]:
    """Let go of h5py's lock for the body, if this thread has it.

    A caller has it inside a callback of `visititems`, say. HDF5 allows other calls there, and the thread
    that we wait for may need the lock at any time, if only to collect garbage.
    """
    depth = 0
    try:
        while phil._is_owned():
            phil.release()
            depth += 1
        yield
    finally:
        for _ in range(depth):
            phil.acquire()

"""Keeps the end of the process from freezing a daemon thread in the middle of a read.

Frozen there, the thread would keep h5py's lock, and the exit would hang. Or it would leave a file
open that HDF5 reads through Python, and HDF5 would crash as it closed that, with Python gone.
"""

import atexit
import contextlib
import threading
import time
from collections.abc import Iterator

_inside: list[threading.Thread] = []
_last_thread: threading.Thread | None = None  # set once the process is ending


@contextlib.contextmanager
def finished_before_exit() -> Iterator[None]:
    """The exit waits for the body. A daemon thread that gets here after that ends quietly."""
    thread = threading.current_thread()
    _inside.append(thread)
    try:
        if _last_thread not in (None, thread) and _inside.count(thread) == 1:
            raise SystemExit
        yield
    finally:
        _inside.remove(thread)


@atexit.register  # after h5py's own handler was, and so runs before it
def _await_readers() -> None:
    global _last_thread
    _last_thread = threading.current_thread()
    while any(thread.is_alive() and thread is not _last_thread for thread in _inside.copy()):
        time.sleep(0.001)

"""Keeps the end of the process from freezing a daemon thread while it reads, opens or closes a file.

Frozen there, the thread would keep h5py's lock, and the exit would hang. Or it would leave a file
open that HDF5 reads through Python, and HDF5 would crash as it closed that, with Python gone.
"""

import contextlib
import threading
from collections.abc import Iterator

_inside: list[threading.Thread] = []
_last_thread: threading.Thread | None = None  # set once the process is ending


@contextlib.contextmanager
def finished_before_exit() -> Iterator[None]:
    """The exit waits for the body. A daemon thread that gets here after that ends quietly."""
    thread = threading.current_thread()
    _inside.append(thread)
    try:
        if _last_thread not in (None, thread) and thread.daemon and _inside.count(thread) == 1:
            raise SystemExit
        yield
    finally:
        _inside.remove(thread)


def begin_exit() -> None:
    global _last_thread
    _last_thread = threading.current_thread()


def others_inside() -> list[threading.Thread]:
    """The threads for which the exit must still wait."""
    return [thread for thread in _inside.copy() if thread.is_alive() and thread is not _last_thread]

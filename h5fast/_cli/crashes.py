"""Reads files in a process of its own, because HDF5 crashes on some corrupt ones."""

import contextlib
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable
from typing import Any

from h5fast._cli.terminal import prepare_streams

STATUSES = (0, 1)  # with which work ends of its own accord

_parent: Any = None  # in the child, the pipe that `now_reading` writes to


class CrashError(Exception):
    """The child died. `reading` is what it had last passed to `now_reading`."""

    def __init__(self, status: int, reading: str | None) -> None:
        super().__init__(signal.strsignal(-status) if status < 0 else f"status {status:#x}")
        self.reading = reading


def now_reading(what: str | None) -> None:
    """Say what is to blame if this process should crash."""
    if _parent is not None:
        _parent.send(what)


def in_child(work: Callable[..., int], *args: object) -> int:
    """Return `work(*args)`, which must be one of STATUSES. The child ends if this process does."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.Process(target=_run, args=(sender, work, args))
    reading = None
    with receiver:
        with sender:
            child.start()
        try:
            with contextlib.suppress(EOFError):
                while True:
                    reading = receiver.recv()
        except BaseException:
            child.kill()
            raise
        finally:
            child.join()
    assert child.exitcode is not None
    if child.exitcode not in STATUSES:
        raise CrashError(child.exitcode, reading)
    return child.exitcode


def _run(parent: Any, work: Callable[..., int], args: tuple[object, ...]) -> None:
    global _parent
    _parent = parent
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent too, which ends this process
    threading.Thread(target=_end_with_parent, daemon=True).start()
    prepare_streams()
    sys.exit(work(*args))


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)

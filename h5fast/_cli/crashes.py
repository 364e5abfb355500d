"""Reads files in a process of its own, because HDF5 crashes on some corrupt ones, and loops for ever on others."""

import contextlib
import ctypes
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from h5fast._cli.terminal import prepare_streams

STATUSES = (0, 1)  # with which work ends of its own accord
PATIENCE_SECONDS = 6.0  # for one call into C that keeps the processor busy
SLOWEST_DECODING = 2**22  # bytes a second
BEAT_SECONDS = 0.2

_parent: Any = None  # in the child, the pipe to the parent
_sending = threading.Lock()


class CrashError(Exception):
    """The child died or hung. `reading` is what it had last passed to `now_reading`."""

    def __init__(self, what: str, reading: str | None) -> None:
        super().__init__(what)
        self.reading = reading


def now_reading(what: str | None) -> None:
    """Say what is to blame if this process should crash."""
    _tell_parent("reading", what)


@contextlib.contextmanager
def decoding(size: int) -> Iterator[None]:
    """Allow the time that it may take to decode `size` bytes in one call."""
    _tell_parent("allowance", size / SLOWEST_DECODING)
    try:
        yield
    finally:
        _tell_parent("allowance", 0)


def _tell_parent(key: str, value: object) -> None:
    if _parent is not None:
        with _sending:
            _parent.send({key: value})


def in_child(work: Callable[..., int], *args: object, patience: float = PATIENCE_SECONDS) -> int:
    """Return `work(*args)`, which must be one of STATUSES. The child ends if this process does."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.Process(target=_run, args=(sender, work, args))
    told: dict[str, Any] = {"reading": None, "allowance": 0}
    with receiver:
        with sender:
            child.start()
        try:
            with contextlib.suppress(EOFError, BrokenPipeError):
                told |= receiver.recv()  # a new interpreter may be slow to start
                # Counted in short waits, so that the time for which both processes were stopped does not count.
                while any(map(receiver.poll, [BEAT_SECONDS] * round((patience + told["allowance"]) / BEAT_SECONDS))):
                    told |= receiver.recv()
                raise CrashError("HDF5 does not come to an end of reading it", told["reading"])
        except BaseException:
            child.kill()
            raise
        finally:
            child.join()
    status = child.exitcode
    assert status is not None
    if status not in STATUSES:
        cause = signal.strsignal(-status) if status < 0 else f"status {status:#x}"
        raise CrashError(f"HDF5 crashed while reading it ({cause})", told["reading"])
    return status


def _run(parent: Any, work: Callable[..., int], args: tuple[object, ...]) -> None:
    global _parent
    _parent = parent
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent too, which ends this process
    now_reading(None)
    threading.Thread(target=_report_progress, daemon=True).start()
    prepare_streams()
    sys.exit(work(*args))


_main_thread_ran = threading.Event()


def _note_progress(_: object) -> int:
    _main_thread_ran.set()
    return 0


def _report_progress() -> None:
    """Tell the parent that all is well for as long as the main thread runs Python code, or waits for the system.

    Python runs a pending call in the main thread between two instructions, so never while HDF5 is in a loop.
    """
    parent = multiprocessing.parent_process()
    assert parent
    note = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(_note_progress)
    ctypes.pythonapi.Py_AddPendingCall(note, None)
    while parent.is_alive():
        busy = time.process_time()
        parent.join(BEAT_SECONDS)
        if _main_thread_ran.is_set():
            _main_thread_ran.clear()
            ctypes.pythonapi.Py_AddPendingCall(note, None)
        elif time.process_time() - busy > BEAT_SECONDS / 100:
            continue
        with contextlib.suppress(OSError):
            _tell_parent("alive", True)
    os._exit(1)

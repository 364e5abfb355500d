"""Feeds raw rows from a descriptor to an appender, until the input ends or a signal comes."""

import contextlib
import fcntl
import os
import select
import signal
import stat
import struct
import termios
from collections.abc import Callable, Iterator

import numpy as np

from h5fast._appender import Appender
from h5fast._columns import Column

PIPE_BYTES = 2**20  # the most that Linux gives an ordinary user
READ_BYTES = 2**20
TICK_SECONDS = 0.5


@contextlib.contextmanager
def stop_signals() -> Iterator[int]:
    """A descriptor that becomes readable at SIGINT or SIGTERM, which meanwhile do nothing else."""
    woken, waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    handlers = {number: signal.signal(number, lambda *_: None) for number in (signal.SIGINT, signal.SIGTERM)}
    before = signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
    try:
        yield woken
    finally:
        signal.set_wakeup_fd(before)
        for number, handler in handlers.items():
            signal.signal(number, handler)
        os.close(woken)
        os.close(waker)


def pump(fd: int, stop: int, appender: Appender, column: Column, tick: Callable[[], None]) -> tuple[int, bool]:
    """Returns the bytes of an unfinished last row, and whether it was `stop` that ended the input."""
    is_pipe = stat.S_ISFIFO(os.fstat(fd).st_mode)
    if is_pipe:
        with contextlib.suppress(PermissionError):
            fcntl.fcntl(fd, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
    rows = np.empty((1, *column.row_shape), column.dtype)
    rows = np.empty((max(1, READ_BYTES // rows.nbytes), *column.row_shape), column.dtype)
    view, row_bytes = memoryview(rows.reshape(-1).view("u1")), rows.nbytes // len(rows)
    held, owed = 0, None  # `owed` is what the pipe held when the signal came: its writer has let go of that
    while owed != 0:
        if owed is None:
            ready = select.select([fd, stop], [], [], TICK_SECONDS)[0]
            tick()
            if stop in ready:
                owed = struct.unpack("i", fcntl.ioctl(fd, termios.FIONREAD, bytes(4)))[0] if is_pipe else 0
            if stop in ready or not ready:
                continue
        count = os.readv(fd, [view[held:][:owed]])
        if not count:
            return held, owed is not None or bool(select.select([stop], [], [], 0)[0])
        owed = None if owed is None else owed - count
        whole, held = divmod(held + count, row_bytes)
        if whole:
            appender.extend(rows[:whole])
            view[:held] = view[whole * row_bytes : whole * row_bytes + held]
    return held, True

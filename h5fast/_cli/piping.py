"""Feeds raw rows from a descriptor to an appender, until the input ends or a signal comes."""

import contextlib
import fcntl
import mmap
import os
import select
import signal
import stat
import struct
import termios
from collections.abc import Callable, Iterator

import numpy as np

from h5fast._append.appender import Appender
from h5fast._append.columns import Column, bytes_of_row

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


@contextlib.contextmanager
def _reader(fd: int, is_pipe: bool) -> Iterator[Callable[[memoryview], int]]:
    """A function that reads what is there into a buffer, and returns the count."""
    if not is_pipe:
        yield lambda view: os.readv(fd, [view])
        return
    # A pipe is locked while it is copied from. Moving its pages to one of our own first, which
    # copies nothing, lets the source write while we read.
    ours, inlet = os.pipe()

    def read(view: memoryview) -> int:
        count, done = os.splice(fd, inlet, len(view)), 0
        while done < count:  # a pipe in packet mode gives one packet for each read
            done += os.readv(ours, [view[done:count]])
        return count

    try:
        for each in (fd, ours):
            with contextlib.suppress(OSError):  # past the user's limit, or fuller than this already
                fcntl.fcntl(each, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
        yield read
    finally:
        os.close(ours)
        os.close(inlet)


def pump(fd: int, stop: int, appender: Appender, column: Column, tick: Callable[[], None]) -> tuple[int, bool]:
    """Returns the bytes of an unfinished last row, and whether it was `stop` that ended the input."""
    is_pipe, row_bytes = stat.S_ISFIFO(os.fstat(fd).st_mode), bytes_of_row(column)
    # A mapping starts on a page, as a pipe's data does. Some AMD processors copy ten times slower
    # to the 16 bytes past one at which malloc would put it.
    most = max(1, READ_BYTES // row_bytes)
    view = memoryview(mmap.mmap(-1, most * row_bytes, mmap.MAP_PRIVATE))
    rows = np.ndarray((most, *column.row_shape), column.dtype, view)
    held, owed = 0, None  # `owed` is what the pipe held when the signal came: its writer has let go of that
    with _reader(fd, is_pipe) as read:
        while owed != 0:
            if owed is None:
                ready = select.select([fd, stop], [], [], TICK_SECONDS)[0]
                tick()
                if stop in ready:
                    owed = struct.unpack("i", fcntl.ioctl(fd, termios.FIONREAD, bytes(4)))[0] if is_pipe else 0
                if stop in ready or not ready:
                    continue
            if not (count := read(view[held:][:owed])):
                return held, owed is not None or bool(select.select([stop], [], [], 0)[0])
            owed = None if owed is None else owed - count
            whole, held = divmod(held + count, row_bytes)
            if whole:
                appender.extend(rows[:whole])
                view[:held] = view[whole * row_bytes : whole * row_bytes + held]
    return held, True

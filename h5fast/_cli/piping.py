"""Feeds raw rows from a descriptor to an appender, until the input ends or a signal comes."""

import mmap
from collections.abc import Callable

import numpy as np

from h5fast._append.appender import Appender
from h5fast._append.columns import Column, bytes_of_row
from h5fast._os.system import system
from h5fast._os.system.interface import Stop

READ_BYTES = 2**20
TICK_SECONDS = 0.5


def pump(fd: int, stop: Stop, appender: Appender, column: Column, tick: Callable[[], None]) -> tuple[int, bool]:
    """Returns the bytes of an unfinished last row, and whether it was `stop` that ended the input."""
    row_bytes = bytes_of_row(column)
    # A mapping starts on a page, as a pipe's data does. Some AMD processors copy ten times slower
    # to the 16 bytes past one at which malloc would put it.
    most = max(1, READ_BYTES // row_bytes)
    view = memoryview(mmap.mmap(-1, most * row_bytes, access=mmap.ACCESS_COPY))
    rows = np.ndarray((most, *column.row_shape), column.dtype, view)
    held, owed = 0, None  # `owed` is what the pipe held when the signal came: its writer has let go of that
    with system.input(fd, stop) as source:
        while owed != 0:
            if owed is None:
                ready = source.wait(TICK_SECONDS)
                tick()
                if stop.requested:
                    owed = source.pending()
                if owed is not None or not ready:
                    continue
            if not (count := source.read(view[held:][:owed])):
                return held, stop.requested
            owed = None if owed is None else owed - count
            whole, held = divmod(held + count, row_bytes)
            if whole:
                appender.extend(rows[:whole])
                view[:held] = view[whole * row_bytes : whole * row_bytes + held]
    return held, True

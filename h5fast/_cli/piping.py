"""Feeds raw rows from a descriptor to an appender, until the input ends or a signal comes."""

import math
import mmap
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from h5fast._append.appender import AnyAppender
from h5fast._cli.sniffing import HEAD_BYTES, may_be_other_format, other_format
from h5fast._os.system import system
from h5fast._os.system.interface import Stop

READ_BYTES = 2**20
TICK_SECONDS = 0.5


def pump(
    fd: int, stop: Stop, appender: AnyAppender, row: "np.dtype[Any]", is_surely_raw: bool, tick: Callable[[], None]
) -> tuple[int, bool]:
    """Returns the bytes of an unfinished last row, and whether it was `stop` that ended the input.

    Unless it `is_surely_raw`, input that starts like text or a known file is refused before any of it is stored.
    """
    row_bytes = row.itemsize
    # A mapping starts on a page, as a pipe's data does. Some AMD processors copy ten times slower
    # to the 16 bytes past one at which malloc would put it.
    most = max(1, READ_BYTES // row_bytes)
    view = memoryview(mmap.mmap(-1, most * row_bytes, access=mmap.ACCESS_COPY))
    rows = np.ndarray(most, row, view)
    held, owed = 0, None  # `owed` is what the pipe held when the signal came: its writer has let go of that
    doubt_ends = math.inf  # rows that may be text wait for more input, but only until then

    def pass_on(is_last: bool) -> None:
        nonlocal held, is_surely_raw, doubt_ends
        if not is_surely_raw and held:
            head, doubt_ends = bytes(view[: min(held, HEAD_BYTES)]), min(doubt_ends, time.monotonic() + TICK_SECONDS)
            if found := other_format(head):
                raise ValueError(
                    f"expected raw rows, but the input looks like {found}; convert it, as with numpy's tofile, "
                    "or pass --raw if it is raw"
                )
            if not is_last and may_be_other_format(head) and (held < row_bytes or time.monotonic() < doubt_ends):
                return
            is_surely_raw = True
        whole, held = divmod(held, row_bytes)
        if whole:
            appender.extend(rows[:whole])
            view[:held] = view[whole * row_bytes : whole * row_bytes + held]

    with system.input(fd, stop) as source:
        while owed != 0:
            if owed is None:
                ready = source.wait(TICK_SECONDS)
                tick()
                if stop.requested:
                    owed = source.pending()
                if owed is not None or not ready:
                    pass_on(is_last=False)
                    continue
            if not (count := source.read(view[held:][:owed])):
                break
            owed, held = None if owed is None else owed - count, held + count
            pass_on(is_last=False)
    pass_on(is_last=True)
    return held, stop.requested

"""What a pipeline asks of the files at its end."""

import contextlib
import sys

from h5fast._core import Queue, Sink, Turns


class Store:
    """The owner of a pipeline's files. This base has room for any number of rows, and nothing to do.

    Methods that say "in a turn" are called under h5py's lock, so they must never wait for the device.
    The others take their own turns through `turns`.
    """

    turns: Turns

    def start(self, turns: Turns) -> None:
        """The pipeline is about to take rows."""
        self.turns = turns

    def room(self, sink: Sink, rows: int, row_bytes: float) -> int:
        """In a turn: how many rows `sink` may write before it asks again. It has `rows` at hand."""
        return sys.maxsize

    def make_room(self, queue: Queue, wait: bool) -> bool:
        """`room` has answered 0 to `queue`. Unless it must `wait` for the device, this may return false."""
        return True

    def exclusively(self) -> contextlib.AbstractContextManager[None]:
        """Keeps the store's other slow steps out, though not the writing of rows."""
        return contextlib.nullcontext()

    def is_busy_here(self) -> bool:
        """Whether this thread is in the middle of such a step."""
        return False

    def end_pause(self) -> None:
        """The process is ending. Drop an edit that was never left, as by a daemon thread."""

    def postpone_flush(self) -> bool:
        """If the files cannot be flushed at this moment, see to it that they soon are, and return true."""
        return False

    def flush(self) -> None:
        """In a turn: make the rows that were written readable in the file."""

    def after_flush(self, asked: bool) -> None:
        """Do the part of a flush that may wait for the device. It was `asked` for, or else the timer's."""

    def retire(self, sink: Sink) -> None:
        """In a turn, exclusively: `sink` will write no more."""

    def after_retire(self) -> None:
        """Exclusively: do the part of closing a stream that may wait for the device."""

    def prepare_close(self) -> None:
        """Do the part of closing that may fail and be tried again."""

    def finish(self) -> None:
        """Do the part of closing that is tried only once."""

    def release(self) -> None:
        """Let go of the files, whatever their state. May be called again."""

"""`follow`: the rows of a stream as they are written."""

import errno
import threading
import time
from collections import deque
from collections.abc import Iterable
from typing import Any

from h5fast._append.exiting import finished_before_exit
from h5fast._arguments import seconds, whole_number
from h5fast._os.files import StrPath, is_present
from h5fast._read.cursor import Batch, Cursor, RowsRemovedError
from h5fast._read.source import Retries, Source

POLL_SECONDS = 0.01
RETRY_SECONDS = 1.0  # for a file that cannot be read


def follow(
    path: StrPath, stream: str, *, start: int = 0, timeout: float | None = None, columns: Iterable[str] | None = None
) -> "Follower":
    """Wait for the file at `path`, then give each row of `stream` once, in batches.

    A batch is an array, or a dict of equally long arrays, of which `columns` names those to read.
    A negative `start` counts from the end. Iteration stops when the writer closes; it raises
    WriterLostError after a dead writer's last row, and TimeoutError after `timeout` seconds with no news.
    """
    cursor = Cursor(Source(path, stream, columns), whole_number("start", start, -(2**63)))
    return Follower(cursor, seconds("timeout", timeout, zero=True))


class Follower:
    """What `follow` returns: an iterator of batches, also for `async for`, that can be polled and closed."""

    def __init__(self, cursor: Cursor, timeout: float | None) -> None:
        self._cursor, self._timeout = cursor, timeout
        self._closed = False
        self._reading = threading.Lock()  # guards the cursor
        # A batch waits here between its read and its caller, so that a cancelled `async for` loses none.
        self._ready: deque[Batch] = deque()
        self._retries = Retries()

    @property
    def position(self) -> int:
        """The number of the next row. A negative `start` stands here until the stream can be read."""
        if self._cursor.position < 0:
            self._peek()
        return min([self._cursor.position, *(batch.start for batch in self._ready.copy())])

    @property
    def done(self) -> bool:
        """Whether the writer has closed and every row was given."""
        self._peek()
        return self._cursor.ended and not self._ready

    def poll(self) -> Any:
        """The next batch, or None at once. Raises WriterLostError after a dead writer's last row."""
        self._fetch()
        return self._take()

    def close(self) -> None:
        """Release the file and give no more rows. A wait in another thread ends as if the writer had closed."""
        self._closed = True
        if self._reading.acquire(blocking=False):  # or else the thread that reads does this in a moment
            try:
                self._cursor.source.release()
            finally:
                self._reading.release()

    __del__ = close

    def __enter__(self) -> "Follower":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __iter__(self) -> "Follower":
        return self

    def __next__(self) -> Any:
        since = time.monotonic()
        while (rows := self.poll()) is None:
            if not self._may_wait(since):
                raise StopIteration
            time.sleep(POLL_SECONDS)
        return rows

    def __aiter__(self) -> "Follower":
        return self

    async def __anext__(self) -> Any:
        import asyncio  # here, as it would add much to the time of importing h5fast

        since = time.monotonic()
        while True:
            await asyncio.to_thread(self._fetch)
            if (rows := self._take()) is not None:
                return rows
            if not self._may_wait(since):
                raise StopAsyncIteration
            await asyncio.sleep(POLL_SECONDS)

    def __repr__(self) -> str:
        return f"<h5fast.Follower of {self._cursor.source.name!r} in {self._cursor.source.path!r}>"

    def _may_wait(self, since: float) -> bool:
        """Whether more rows may come. Raises once the wait that began at `since` has lasted too long."""
        if self._closed or self._cursor.ended:
            return False
        if self._timeout is not None and time.monotonic() - since >= self._timeout:
            absent = "new rows" if is_present(self._cursor.source.path) else "such file"
            raise TimeoutError(errno.ETIMEDOUT, f"no {absent} for {self._timeout} s", self._cursor.source.path)
        return True

    def _take(self) -> Any:
        try:
            return None if self._closed else self._ready.popleft().rows
        except IndexError:
            return None

    def _peek(self) -> None:
        """Bring the cursor up to date without reading rows. An error is left for the next poll."""
        if not self._reading.locked():
            self._fetch(peek=True)

    def _fetch(self, peek: bool = False) -> None:
        try:
            with finished_before_exit(), self._reading:
                if not (self._ready or self._closed or self._cursor.ended):
                    self._step(peek)
        finally:
            if self._closed or self._cursor.ended:
                with self._reading:
                    self._cursor.source.release()

    def _step(self, peek: bool) -> None:
        try:
            if (batch := self._cursor.next_batch(peek)) and not peek:
                self._ready.append(batch)
                self._cursor.position = batch.stop
        except BlockingIOError:  # the writer is editing the metadata
            pass
        except Exception as error:
            if peek or (not isinstance(error, RowsRemovedError) and self._retries.allow(error, RETRY_SECONDS)):
                return
            self._cursor.source.release()
            raise
        if not peek:
            self._retries.failures = 0

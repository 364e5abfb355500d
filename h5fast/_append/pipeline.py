"""Drives buffers: workers, the flush timer, and closing, whether by the user, a finalizer or the exit."""

import contextlib
import logging
import threading
import time
import warnings
from collections.abc import Sequence
from queue import Empty, SimpleQueue

from h5fast._append.exiting import finished_before_exit
from h5fast._append.options import Options
from h5fast._append.store import Store
from h5fast._append.stream import Stream
from h5fast._append.threads import abandon_on_a_thread, start_thread, still_open
from h5fast._core import Buffer, Turns
from h5fast._h5py import phil

_log = logging.getLogger("h5fast")


def assemble(what: str, store: Store, options: Options, streams: Sequence[Stream]) -> tuple["Lease", list[Buffer]]:
    """A running pipeline that ends in `store`, and a buffer for each stream. It owns `store`, even if this fails."""
    pipeline = Pipeline(what, store, options)
    try:
        buffers = [pipeline.add(stream) for stream in streams]
        pipeline.start()
    except BaseException:
        pipeline.turns.run(pipeline.stop)
        store.release()
        raise
    return Lease(pipeline), buffers


class Pipeline:
    """One set of threads for some buffers. Threads refer to it, and never to an appender."""

    def __init__(self, what: str, store: Store, options: Options) -> None:
        self.what = what
        self.closed = False
        self.turns = Turns(options.threads, options.timeout)
        self.store = store
        self._options = options
        self._buffers: tuple[Buffer, ...] = ()  # replaced whole, as workers go through it with no lock
        self._flushed = 0  # the rows that those buffers had written at the last flush
        self._closer: int | None = None  # the thread that gets to release the store
        self._stop: SimpleQueue[None] = SimpleQueue()

    def add(self, stream: Stream) -> Buffer:
        """A new buffer. Once the pipeline runs, call this in a pause."""
        buffer = stream.buffer(self._options, self.turns, self.store)
        self._buffers = (*self._buffers, buffer)
        return buffer

    def start(self) -> None:
        still_open[self] = None
        self.store.start(self.turns)
        for _ in range(self._options.threads):
            start_thread(self._work)
        if self._options.flush_interval:
            start_thread(self._tick)

    def flush(self, buffers: Sequence[Buffer] | None = None) -> None:
        """Write and flush `buffers`, or all. One that fails does not hold back the others."""
        self.turns.refuse_own_pause()
        failure = None
        for buffer, rows in [(each, each.queue_all()) for each in (self._buffers if buffers is None else buffers)]:
            try:
                buffer.write_until(rows)
            except Exception as error:
                failure = failure or error
        try:
            self._flush_store(asked=True)
            if failure:
                raise failure
        finally:
            failure = None  # its traceback leads back here, and so would keep the appender alive

    def _flush_store(self, asked: bool) -> None:
        def in_turn() -> None:
            written = sum(buffer.sink.written for buffer in self._buffers)
            if not self.closed and written != self._flushed:
                self.store.flush()
                self._flushed = written

        if self.store.postpone_flush():
            return
        self.turns.run(in_turn)
        if not self.closed:
            self.store.after_flush(asked)

    def close(self, discard: bool = False, buffer: Buffer | None = None) -> None:
        """Close everything, or only `buffer`. If rows cannot be written, raise and stay open."""
        if self.closed or (buffer is not None and buffer not in self._buffers):
            return
        self.turns.refuse_own_pause()
        buffers = self._buffers if buffer is None else (buffer,)
        reopen = [each for each in buffers if not each.closed]
        try:
            for each in buffers:
                each.set_closed(True)
            for each in buffers if discard else ():
                self.turns.run(each.discard)
            try:
                self.flush(buffers)
                if buffer is not None:
                    with self.store.exclusively():
                        self.turns.run(lambda: self._retire(buffer))
                        self.store.after_retire()
                elif not self.closed:
                    self.store.prepare_close()
            except Exception as error:
                if not discard:
                    raise _still_open(error, self.what, sum(each.pending for each in buffers)) from error
                _log.error("%s was not closed cleanly: %s", self.what, error)
            if buffer is None and self.turns.run(lambda: self._claim(discard)):
                self.store.finish()
                self.store.release()
        except BaseException:
            if self._closer == threading.get_ident():  # too late to stay open, so leave nothing half closed
                self.turns.run(self.stop)
                self.store.release()
            for each in reopen:
                each.set_closed(self.closed or each not in self._buffers)
            raise

    def _refuse_late_rows(self, buffers: Sequence[Buffer]) -> None:
        if rows := sum(buffer.pending for buffer in buffers):
            raise _still_open(RuntimeError("another thread's close failed, and let more rows in"), self.what, rows)

    def _retire(self, buffer: Buffer) -> None:
        """Forget a closed buffer, so that closed streams cost nothing."""
        if buffer in self._buffers and not self.closed:
            buffer.set_closed(True)
            self._refuse_late_rows([buffer])
            self.store.retire(buffer.sink)
            self._buffers = tuple(each for each in self._buffers if each is not buffer)
            self._flushed -= buffer.sink.written
            buffer.release()

    def _claim(self, discard: bool) -> bool:
        """Mark the pipeline as closed. If several threads close at once, this returns True only to the first."""
        if self.closed:
            return False
        for buffer in self._buffers:
            buffer.set_closed(True)
        if not discard:
            self._refuse_late_rows(self._buffers)
        self._closer = threading.get_ident()
        self.stop()
        return True

    def stop(self) -> None:
        """In a turn: close the buffers and end the threads. May be called again."""
        self.disown()
        for _ in range(self._options.threads):
            self.turns.jobs.put(False)
        self._stop.put(None)
        still_open.pop(self, None)

    def abandon(self, last_chance: bool = False) -> None:
        """Close for a user who did not, and report what is lost."""
        try:
            if last_chance:
                self.store.end_pause()
            self.close()
        except Exception as error:
            _log.error("%s; %s", error, "these rows are lost" if last_chance else "one more try follows at exit")
            if last_chance:
                self.close(discard=True)

    def _work(self) -> None:
        self.turns.workers.add(threading.get_ident())
        while self.turns.jobs.get():
            while sum(buffer.work() for buffer in self._buffers):  # a step for each, in turn
                pass

    def _tick(self) -> None:
        assert self._options.flush_interval
        period = self._options.flush_interval / 2  # half of the interval; the other half is for the write
        due = time.monotonic() + period
        while not self.closed:
            try:
                self._stop.get(timeout=max(0, due - time.monotonic()))
            except Empty:
                due = time.monotonic() + period
                if sum(buffer.accepted for buffer in self._buffers) != self._flushed:
                    self._flush_unasked(due)

    def _flush_unasked(self, deadline: float) -> None:
        """The timer's flush. The buffers write in turn, and only until `deadline`, so a long one starves no other."""
        late = [(buffer, buffer.queue_all()) for buffer in self._buffers]
        while late:
            steps = sum(buffer.work(retry=True) for buffer, _ in late)
            late = [(each, rows) for each, rows in late if each.pending and each.sink.written < rows]
            late = [(each, rows) for each, rows in late if not each.failed]
            if late and not steps:
                self.turns.wait(0.005)
            if time.monotonic() > deadline:
                break
        try:
            self._flush_store(asked=False)
        except Exception as error:
            for buffer in self._buffers:
                buffer.report(error)

    def disown(self) -> None:
        """In a forked child: closed, with nothing written and no id touched."""
        self.closed = True
        for buffer in self._buffers:
            buffer.set_closed(True)
            buffer.discard()


class Lease:
    """What users' objects hold in place of a pipeline: when the last one goes, the pipeline closes."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline

    def close(self, discard: bool, buffer: Buffer | None = None) -> None:
        if not self.pipeline.closed:
            with finished_before_exit():
                self.pipeline.close(discard, buffer)

    def __del__(self) -> None:
        if not self.pipeline.closed:
            # A collection can start anywhere, even in the middle of a call into HDF5, or of a sync.
            if phil._is_owned() or self.pipeline.store.is_busy_here():
                abandon_on_a_thread(self.pipeline)
            else:
                with contextlib.suppress(SystemExit), finished_before_exit():  # or else the exit closes it
                    self.pipeline.abandon()
            warnings.warn(f"{self.pipeline.what} was not closed", ResourceWarning, stacklevel=2)


def _still_open(error: Exception, what: str, rows: int) -> Exception:
    message = f"{what} could not close, and {rows} rows remain unwritten (retry, or close(discard=True))"
    if isinstance(error, OSError) and error.errno:
        return type(error)(error.errno, f"{message}: {error.strerror}", error.filename)
    plain = isinstance(error, ValueError | TypeError | RuntimeError) and not isinstance(error, UnicodeError)
    return (type(error) if plain else OSError)(f"{message}: {error}")

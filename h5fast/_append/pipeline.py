"""Drives buffers: workers, the flush timer, and closing, whether by the user, a finalizer or the exit."""

import _thread
import atexit
import logging
import multiprocessing.util
import os
import threading
import warnings
from collections.abc import Sequence
from queue import Empty, SimpleQueue
from typing import Protocol

from h5py._objects import phil

from h5fast._append.options import Options
from h5fast._core import Buffer, Sink, WorkerSignals
from h5fast._values.layout import Layout

_log = logging.getLogger("h5fast")
_open: dict["Pipeline", None] = {}
_ending: set[threading.Thread] = set()  # of closed pipelines
_inherited: list["Pipeline"] = []
_rescues: set[_thread.LockType] = set()  # each is held by a thread that closes a forgotten pipeline


class Store(Protocol):
    """The files at the end of a pipeline."""

    def sync(self) -> None:
        """Make the rows that were written readable in the file."""

    def finalize(self) -> None:
        """Do the part of closing that may fail and be tried again."""

    def finish(self) -> None:
        """Do the part of closing that is tried only once."""

    def release(self) -> None:
        """Let go of the files, whatever their state. May be called again."""


class Pipeline:
    """One set of threads for some buffers. Threads refer to it, and never to an appender."""

    def __init__(self, what: str, store: Store, options: Options) -> None:
        self.what = what
        self.closed = False
        self._store = store
        self._options = options
        self._signals = WorkerSignals(options.threads, options.timeout)
        self._buffers: list[Buffer] = []
        self._synced = 0
        self._closer: int | None = None  # the thread that gets to release the store
        self._stop: SimpleQueue[None] = SimpleQueue()
        self._threads: list[threading.Thread] = []

    def add(self, layouts: Sequence[Layout], strict: Sequence[bool], sink: Sink) -> Buffer:
        """A new buffer that ends in `sink`."""
        self._buffers.append(Buffer(layouts, strict, self._options.sizes(layouts), sink, self._signals))
        return self._buffers[-1]

    def start(self) -> "Lease":
        """Start the threads. The pipeline closes itself if the result is dropped."""
        _ending.difference_update([thread for thread in _ending.copy() if not thread.is_alive()])
        _open[self] = None
        # A multiprocessing child skips atexit, and runs these instead.
        self._at_child_exit = multiprocessing.util.Finalize(None, _close_all, exitpriority=0)
        lease = Lease(self)
        timers = [self._tick] if self._options.flush_interval else []
        for target in [self._work] * self._options.threads + timers:
            thread = threading.Thread(target=target, name="h5fast", daemon=True)
            thread.start()
            self._threads.append(thread)
        return lease

    def flush(self, buffers: Sequence[Buffer] | None = None) -> None:
        """Write and sync `buffers`, or all. One that fails does not hold back the others."""
        failure = None
        for buffer in self._buffers if buffers is None else buffers:
            try:
                buffer.write_all()
            except Exception as error:
                failure = failure or error
        try:
            self._signals.run(self._sync)
            if failure:
                raise failure
        finally:
            failure = None  # its traceback leads back here, and so would keep the appender alive

    def _sync(self) -> None:
        written = sum(buffer.sink.written for buffer in self._buffers)
        if not self.closed and written != self._synced:
            self._store.sync()
            self._synced = written

    def close(self, discard: bool = False, buffer: Buffer | None = None) -> None:
        """Close everything, or only `buffer`. If rows cannot be written, raise and stay open."""
        if self.closed:
            return
        buffers = self._buffers if buffer is None else [buffer]
        reopen = [each for each in buffers if not each.closed]
        try:
            for each in buffers:
                each.set_closed(True)
            for each in buffers if discard else ():
                self._signals.run(each.discard)
            try:
                self.flush(buffers)
                if buffer is None:
                    self._signals.run(self._finalize)
            except Exception as error:
                if not discard:
                    raise _still_open(error, self.what, sum(each.pending for each in buffers)) from error
                _log.error("%s was not closed cleanly: %s", self.what, error)
            if buffer is None and self._signals.run(lambda: self._claim(discard)):
                self._store.finish()
                self._store.release()
        except BaseException:
            if self._closer == threading.get_ident():  # too late to stay open, so leave nothing half closed
                self._signals.run(self._shut)
                self._store.release()
            for each in reopen:
                each.set_closed(self.closed)
            raise

    def _finalize(self) -> None:
        if not self.closed:
            self._store.finalize()

    def _claim(self, discard: bool) -> bool:
        """Of threads that close at once, only the first gets true."""
        if self.closed:
            return False
        for buffer in self._buffers:
            buffer.set_closed(True)
        if (rows := sum(buffer.pending for buffer in self._buffers)) and not discard:
            raise _still_open(RuntimeError("another thread's close failed, and let more rows in"), self.what, rows)
        self._closer = threading.get_ident()
        self._shut()
        return True

    def _shut(self) -> None:
        """Stop everything. May be called again."""
        self.closed = True
        for buffer in self._buffers:
            buffer.set_closed(True)
            buffer.discard()
            buffer.sink.admit = None
        for _ in range(self._options.threads):
            self._signals.jobs.put(False)
        self._stop.put(None)
        _ending.update(self._threads)
        self._at_child_exit.cancel()
        _open.pop(self, None)

    def abandon(self, last_chance: bool = False) -> None:
        """Close for a user who did not, and report what is lost."""
        try:
            self.close()
        except Exception as error:
            _log.error("%s; %s", error, "these rows are lost" if last_chance else "one more try follows at exit")
            if last_chance:
                self.close(discard=True)

    def _work(self) -> None:
        self._signals.workers.add(threading.get_ident())
        while self._signals.jobs.get():
            while any([buffer.work() for buffer in self._buffers]):  # noqa: C419 - each gets a turn
                pass

    def _tick(self) -> None:
        assert self._options.flush_interval
        while not self.closed:
            try:
                self._stop.get(timeout=self._options.flush_interval / 2)  # half is left for the write
            except Empty:
                self._flush_unasked()

    def _flush_unasked(self) -> None:
        if sum(buffer.accepted for buffer in self._buffers) != self._synced:
            try:
                self.flush()
            except Exception as error:
                for buffer in [each for each in self._buffers if each.pending] or self._buffers:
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

    def __del__(self) -> None:
        if not self.pipeline.closed:
            if phil._is_owned():  # a collection can start anywhere, even in the middle of a call into HDF5
                _rescue(self.pipeline)
            else:
                self.pipeline.abandon()
            warnings.warn(f"{self.pipeline.what} was not closed", ResourceWarning, stacklevel=2)


def _rescue(pipeline: Pipeline) -> None:
    """Abandon `pipeline` on a thread of its own. A `Thread` would wait for it to start, which a finalizer must not."""

    def run() -> None:
        try:
            held.pop().abandon()  # and freed, which takes h5py's lock, before the exit may go on
        finally:
            _rescues.discard(running)
            running.release()

    held, running = [pipeline], _thread.allocate_lock()
    running.acquire()
    _rescues.add(running)
    try:
        _thread.start_new_thread(run, ())
    except RuntimeError:  # no thread is to be had, so it waits for the exit
        _rescues.discard(running)


def _still_open(error: Exception, what: str, rows: int) -> Exception:
    message = f"{what} could not close, and {rows} rows remain unwritten (retry, or close(discard=True))"
    if isinstance(error, OSError) and error.errno:
        return type(error)(error.errno, f"{message}: {error.strerror}", error.filename)
    plain = isinstance(error, ValueError | TypeError | RuntimeError) and not isinstance(error, UnicodeError)
    return (type(error) if plain else OSError)(f"{message}: {error}")


@atexit.register  # after h5py's own handler was, and so runs before it
def _close_all() -> None:
    forgotten = list(_open)
    for pipeline in forgotten:
        pipeline.abandon(last_chance=True)
    # A daemon thread that is frozen while it holds h5py's lock would hang the exit, and even its last act,
    # freeing its pipeline, takes that lock. A finalizer on any of them may add to either set.
    while _ending or _rescues:
        for thread in _ending.copy():
            thread.join()
            _ending.discard(thread)
        for running in _rescues.copy():
            running.acquire()
            running.release()
    for pipeline in forgotten:
        warnings.warn(f"{pipeline.what} was not closed", ResourceWarning, stacklevel=1)


def _disown_all() -> None:
    for pipeline in _open:
        pipeline.disown()
    _inherited.extend(_open)
    _open.clear()
    _ending.clear()
    _rescues.clear()


os.register_at_fork(after_in_child=_disown_all)

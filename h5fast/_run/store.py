"""What every store of files that h5fast owns does: it syncs them, bounds their cache, and pauses for edits."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from queue import Empty, SimpleQueue

import h5py

from h5fast._append.store import Store
from h5fast._append.threads import start_thread
from h5fast._core import Queue, Sink, WorkerSignals, h5py_unlocked
from h5fast._h5py import phil
from h5fast._os.durability import Durability
from h5fast._os.signals import signals_deferred
from h5fast._run.open_file import OpenFile
from h5fast._run.open_stream import OpenStream
from h5fast._run.write_behind import STEP, WriteBehind

TICK_SECONDS = 1.0
SLOW_CHUNKS_BYTES = 2**25  # past this much in part-filled chunks, writes land far from the end of the file


class RunStore(Store):
    """`file` is the one that takes rows now, if any. It and `streams` change only `exclusively`.

    Rows go on being written during a sync, so a mutex, and not h5py's lock, keeps syncs, rollovers and
    edits apart. Whoever waits for it lets go of h5py's lock first, so its holder may always take that.
    """

    def __init__(self, durability: Durability, streams: Sequence[OpenStream]) -> None:
        self.durability = durability
        self.streams = {stream.name: stream for stream in streams}
        self.file: OpenFile | None = None
        self.is_finished = False
        self._is_automatic = durability.active  # as against only after an explicit `sync`
        self._write_behind = WriteBehind(durability)
        self._mutex = threading.RLock()
        self._jobs: SimpleQueue[Callable[[], None] | None] | None = None  # of the background thread
        self._open_edit = contextlib.ExitStack()
        self._closed_rows: dict[str, int] = {}  # of streams that have closed since the last sync

    def start(self, signals: WorkerSignals) -> None:
        super().start(signals)
        self._note_synced(self._rows())
        if self._needs_thread():
            jobs = self._jobs = SimpleQueue()
            start_thread(lambda: self._work(jobs))

    def _needs_thread(self) -> bool:
        return self.durability.interval is not None

    def _work(self, jobs: "SimpleQueue[Callable[[], None] | None]") -> None:
        interval = self.durability.interval or float("inf")
        due = time.monotonic() + interval
        while True:
            try:
                job = jobs.get(timeout=max(0, min(due - time.monotonic(), TICK_SECONDS)))
            except Empty:
                job = self._tick
            if job is None:
                return
            # A failed sync is remembered, and whoever next asks for any other step meets its failure again.
            with contextlib.suppress(Exception), self.exclusively():
                if not self.is_finished:
                    job()
            if time.monotonic() >= due:
                due = time.monotonic() + interval
                with contextlib.suppress(Exception), self.exclusively():
                    self._sync_new_rows()

    def _tick(self) -> None:
        """Do what was put off. It is called about once a second."""

    @contextlib.contextmanager
    def exclusively(self) -> Iterator[None]:
        with h5py_unlocked():
            while True:
                # In this order: in Python 3.14, Ctrl-C can land just after `with` has taken a lock, and leave it taken.
                with signals_deferred(), self._mutex:
                    if self.signals.paused_by in (None, threading.get_ident()):
                        yield
                        return
                self.signals.await_resume()

    def is_busy_here(self) -> bool:
        return self._mutex._is_owned() or self._write_behind.is_busy_here()  # type: ignore[attr-defined]

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """No other thread touches the files in the body, which may take long, and all that they hold is synced."""
        self.signals.refuse_own_pause()
        try:
            with self.exclusively():
                self.refuse_unless_paused(yet=False)
                self.signals.run(self.signals.pause)
                self._settle()
            yield
        finally:
            self.signals.resume()

    @contextlib.contextmanager
    def edit(self) -> Iterator[h5py.File]:
        """Call this in a pause."""
        with contextlib.ExitStack() as self._open_edit:
            yield self._open_edit.enter_context(self._editing())
            self.refuse_unless_paused()

    def _editing(self) -> contextlib.AbstractContextManager[h5py.File]:
        """Gives a copy of the file, and applies its changes unless the body raises."""
        raise NotImplementedError

    def end_pause(self) -> None:
        self._open_edit.__exit__(InterruptedError, InterruptedError(), None)
        self.signals.resume(anyones=True)

    def refuse_unless_paused(self, yet: bool = True) -> None:
        """The exit of the process ends the pause of a daemon thread, and closes the run."""
        if self.is_finished or (yet and self.signals.paused_by != threading.get_ident()):
            raise ValueError("the run is closed")

    def _settle(self) -> None:
        """Ready the file to be closed, or opened anew."""
        self.durability.check()
        if self.file:
            self.file.trim()
        self._sync()

    # Rows

    def use(self, file: OpenFile) -> None:
        """Make `file` the one that takes rows. It is attached, or else will be when a row needs it."""
        self.file = file
        if self._is_automatic:
            self._write_behind.follow(file.lock.path)
            self._note_streams()

    def _note_streams(self) -> None:
        layouts = [layout for stream in self.streams.values() for layout in stream.layouts.values()]
        part_filled = sum((layout.chunks[0] - 1) * layout.row_bytes for layout in layouts)
        self._write_behind.sweeps = part_filled > SLOW_CHUNKS_BYTES

    def room(self, sink: Sink, rows: int, row_bytes: float) -> int:
        if self._lacks_file() or self._write_behind.is_late:
            return 0
        room = self._room_in_file(sink, rows, row_bytes)
        if self._is_automatic:  # no more than a step's worth, so that we hear how much is written
            room = min(room, max(rows, int(STEP / len(self.streams) / max(row_bytes, 1e-3))))
            self._write_behind.count(int(room * row_bytes))
        return room

    def _room_in_file(self, sink: Sink, rows: int, row_bytes: float) -> int:
        return sys.maxsize

    def _lacks_file(self) -> bool:
        return self.file is None or not self.file.is_attached

    def make_room(self, queue: Queue, wait: bool) -> bool:
        if self._write_behind.is_late:
            if not wait:
                return False
            with signals_deferred():
                self._write_behind.step()
        if self._lacks_file():
            with self.exclusively():
                if queue.has_rows and not self.is_finished:  # another thread may have written them meanwhile
                    self._provide_file()
        return True

    def _provide_file(self) -> None:
        """Make `_lacks_file` false. After a failure this is called again."""
        raise NotImplementedError

    def flush(self) -> None:
        if self.file:
            self.file.flush()

    def after_flush(self, asked: bool) -> None:
        self.durability.check()
        self.signals.run(self._refuse_if_deleted)
        if self.durability.each_flush:
            with self.exclusively():
                self._sync_new_rows()

    def _refuse_if_deleted(self) -> None:
        if self.file and not self.is_finished:
            self.file.refuse_if_deleted()

    def retire(self, sink: Sink) -> None:
        stream = next(each for each in self.streams.values() if each.sink is sink)
        if self.file:
            self.file.seal(stream)
            self.file.release_stream(stream)
        self._closed_rows[stream.key] = stream.rows
        del self.streams[stream.name]

    def after_retire(self) -> None:
        if self._is_automatic:
            self._sync_new_rows()

    # Syncs

    def sync(self) -> None:
        """Bring every written row to the device."""
        with self.exclusively():
            if self.durability.active:
                return self._sync_new_rows()
        with self.paused(), self.exclusively():
            self._protect()

    def _protect(self) -> None:
        """A run that has not synced so far has no checkpoints, and its next write could undo what a sync did."""
        rows, self.durability.active = self._rows(), True
        try:
            self._start_checkpoints()
        except BaseException:
            self.durability.active = False
            raise
        self._note_synced(rows)

    def _start_checkpoints(self) -> None:
        """Sync every file of the run and their names, and open the present one anew."""
        raise NotImplementedError

    def _rows(self) -> dict[str, int]:
        with phil:
            return self._closed_rows | {stream.key: stream.rows for stream in self.streams.values()}

    def _sync_new_rows(self) -> None:
        self.durability.check()
        if not self.is_finished and not self._rows().items() <= self.durability.synced.items():
            self._sync()

    def _sync(self) -> None:
        if self.durability.active:
            rows = self._rows()  # counted first: the checkpoint then has at least these
            if self.file:
                self.file.sync()
            self._note_synced(rows)

    def _note_synced(self, rows: dict[str, int]) -> None:
        if self.durability.active:
            self.durability.reached(rows)
            self._closed_rows.clear()
        for key in rows:
            self.durability.synced.setdefault(key, 0)

    def include(self, streams: Sequence[OpenStream]) -> None:
        """`streams` have been added to the run, by an edit that is on the device if anything is."""
        self.streams |= {stream.name: stream for stream in streams}
        self._note_streams()
        with phil:
            rows = {stream.key: stream.rows for stream in streams}
        for key, count in rows.items():
            self.durability.reached({key: count if self.durability.active else self.durability.synced.get(key, 0)})

    # Closing

    def _seal_file(self) -> None:
        with phil:
            for stream in self.streams.values() if self.file else ():
                assert self.file
                self.file.seal(stream)

    def release(self) -> None:
        with h5py_unlocked(), signals_deferred(), self._mutex:
            self.is_finished = True
            if self._jobs:
                self._jobs.put(None)
            self._write_behind.close()
            with phil:
                self.file, file = None, self.file
            if file:
                with file.lock:
                    file.detach()

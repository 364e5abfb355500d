"""The store of a Recorder or a ShardWriter: it syncs the file that takes rows, moves on to the next, and pauses."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from queue import Empty, SimpleQueue

import h5py

from h5fast._append.store import Store
from h5fast._append.threads import start_thread
from h5fast._core import Queue, Sink, Turns, h5py_unlocked
from h5fast._h5py import phil
from h5fast._os.durability import Durability
from h5fast._os.signals import signals_deferred
from h5fast._run.limits import Limits
from h5fast._run.open_file import OpenFile
from h5fast._run.open_stream import OpenStream
from h5fast._run.streams import History
from h5fast._run.write_behind import STEP, WriteBehind

TICK_SECONDS = 1.0
SLOW_CHUNKS_BYTES = 2**25  # past this much in part-filled chunks, writes land far from the end of the file


class Files:
    """Where a store's files come from, and what lists them. Each step may fail, and is then called again.

    This base is right for a run in one file.
    """

    rolls = False

    def begin(self, streams: Sequence[OpenStream]) -> OpenFile:
        """Make the next part, ready to attach `streams`."""
        raise NotImplementedError

    def end(self, part: OpenFile) -> None:
        """Note that `part` is finished. HDF5 has closed it, but it is still locked. It may have no rows."""

    def is_behind(self) -> bool:
        """Whether `update` has anything to do."""
        return False

    def update(self, may_lag: bool = False, closing: bool = False) -> None:
        """Bring the list of parts up to date."""

    def refuse_if_lost(self) -> None:
        """Raise if another program has overwritten the list. Called under h5py's lock, and not the mutex."""

    def sync(self) -> None:
        """Sync the finished files and their folder. The file that takes rows is the store's to sync."""

    def finish(self) -> None:
        """Do what comes after the last file is closed. This is tried only once."""

    def close(self) -> None:
        """Let go of the list."""


class RunStore(Store):
    """`file` is the one that takes rows now, if any. It and `streams` change only `exclusively`.

    Rows go on being written during a sync, so a mutex, and not h5py's lock, keeps syncs, rollovers and
    edits apart. Whoever waits for it lets go of h5py's lock first, so its holder may always take that.
    One thread does whatever waits for the device and was not asked for.

    A part is begun only for a row, so none is empty, and only once the one before is closed and synced.
    """

    def __init__(self, files: Files, durability: Durability, streams: Sequence[OpenStream], limits: Limits) -> None:
        self.files, self.durability, self.limits = files, durability, limits
        self.streams = {stream.name: stream for stream in streams}
        self.file: OpenFile | None = None
        self.history = History()
        self.is_finished = False
        self._syncs_itself = durability.active  # true if the run syncs by itself
        self._write_behind = WriteBehind(durability)
        self._mutex = threading.RLock()
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()  # of the thread
        self._open_edit = contextlib.ExitStack()
        self._closed_rows: dict[str, int] = {}  # of streams that have closed since the last sync
        self._is_full = self._is_handed_over = self._failed_in_background = self._is_closing = False
        if streams:
            limits.counted, streams[0].sink.period = streams[0].name, limits.rows or 0

    def start(self, turns: Turns) -> None:
        super().start(turns)
        self._note_synced(self._rows())
        if self._syncs_itself or self.files.rolls:
            start_thread(self._work)

    def _work(self) -> None:
        interval = self.durability.interval or float("inf")
        sync_due, tick_due = time.monotonic() + interval, 0.0
        while True:
            try:
                job = self._jobs.get(timeout=max(0, min(sync_due, tick_due) - time.monotonic()))
            except Empty:
                job = self._tick
            if job is None:
                return
            steps = [job]
            if (now := time.monotonic()) >= tick_due:
                steps, tick_due = [job, self._tick], now + min(TICK_SECONDS, self.limits.seconds_left())
            if now >= sync_due:
                steps, sync_due = [*steps, self._sync_new_rows], now + interval
            for step in dict.fromkeys(steps):
                # A failed sync is remembered, and whoever next asks for any other step meets its failure again.
                with contextlib.suppress(Exception), self.exclusively():
                    if not self.is_finished:
                        step()

    # Exclusion

    @contextlib.contextmanager
    def exclusively(self) -> Iterator[None]:
        with h5py_unlocked():
            while True:
                # In this order: in Python 3.14, Ctrl-C can land just after `with` has taken a lock, and leave it taken.
                with signals_deferred(), self._mutex:
                    if self.turns.paused_by in (None, threading.get_ident()):
                        yield
                        return
                self.turns.await_resume()

    def is_busy_here(self) -> bool:
        return self._mutex._is_owned()  # type: ignore[attr-defined]

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """No other thread touches the files in the body, which may take long, and all that they hold is synced."""
        self.turns.refuse_own_pause()
        try:
            with self.exclusively():
                self.refuse_unless_paused(yet=False)
                self.turns.run(self.turns.pause)
                if self._is_full:
                    self._close_part()
                self._trim_and_sync()
                self.files.update()
            yield
        finally:
            self.turns.resume()

    @contextlib.contextmanager
    def edit(self, editing: contextlib.AbstractContextManager[h5py.File]) -> Iterator[h5py.File]:
        """Call this in a pause. `editing` gives a copy of the file, and applies its changes unless the body raises."""
        with contextlib.ExitStack() as self._open_edit:
            yield self._open_edit.enter_context(editing)
            self.refuse_unless_paused()

    def end_pause(self) -> None:
        self._open_edit.__exit__(InterruptedError, InterruptedError(), None)
        self.turns.resume(anyones=True)

    def refuse_unless_paused(self, yet: bool = True) -> None:
        """Raise if the run was closed during an edit, as the end of the process does to a daemon thread's."""
        if self.is_finished or (yet and self.turns.paused_by != threading.get_ident()):
            raise ValueError("the run is closed")

    # Rows

    def use(self, file: OpenFile) -> None:
        """Make `file` the one that takes rows. It is attached, or else will be when a row needs it."""
        self.file = file
        if self._syncs_itself:
            self._write_behind.follow(file.lock.path)
            self._note_streams()

    def _note_streams(self) -> None:
        layouts = [layout for stream in self.streams.values() for layout in stream.layouts.values()]
        part_filled = sum((layout.chunks[0] - 1) * layout.row_bytes for layout in layouts)
        self._write_behind.sweeps = part_filled > SLOW_CHUNKS_BYTES

    def include(self, stream: OpenStream) -> None:
        """`stream` has been added to the run, by an edit that is on the device if anything is."""
        self.streams[stream.name] = stream
        self._note_streams()
        with phil:
            self.limits.closed_rows -= stream.sink.length
            rows = stream.rows
        known = min(rows, self.durability.synced.get(stream.key, 0))
        self.durability.reached({stream.key: rows if self.durability.active else known})

    def room(self, sink: Sink, rows: int, row_bytes: float) -> int:
        if self._lacks_file() or self._write_behind.is_late:
            return 0
        assert self.file
        room = self.limits.room(self.file, self.streams, sink, rows, row_bytes)
        self._is_full = not room
        if self._syncs_itself:  # at most one step of write-behind, so the sink asks again and is counted
            room = min(room, max(rows, int(STEP / len(self.streams) / max(row_bytes, 1e-3))))
            if self._write_behind.count(int(room * row_bytes)) and self._jobs.empty():
                self._jobs.put(self._write_behind.step)
        return room

    def _lacks_file(self) -> bool:
        return self._is_full or self.file is None or not self.file.is_attached

    def make_room(self, queue: Queue, wait: bool) -> bool:
        """A rollover waits for the device, so a caller who need not wait leaves it to the thread."""
        if not wait and self._write_behind.is_late:
            return False
        if not wait and self._syncs_itself and self._lacks_file() and not self._failed_in_background:
            if not self._is_handed_over:
                self._is_handed_over = True
                self._jobs.put(lambda: self._provide_file_in_background(queue))
            return False
        self._failed_in_background = False
        if self._write_behind.is_late or self._lacks_file():
            with self.exclusively():
                if self._write_behind.is_late:
                    self._write_behind.step()
                if queue.has_rows and not self.is_finished:  # another thread may have written them meanwhile
                    self._provide_file()
        return True

    def _provide_file_in_background(self, queue: Queue) -> None:
        try:
            if queue.has_rows:
                self._provide_file()
        except Exception:
            self._failed_in_background = True  # the next append then tries itself, and raises the error
        finally:
            self._is_handed_over = False

    def _provide_file(self) -> None:
        """A full disk can stop this at any step. The next call goes on from there."""
        if not self._lacks_file():
            return
        if self._is_full:
            self._close_part()
        streams = list(self.streams.values())
        if self.file is None:
            self.limits.began, self._is_closing = time.time(), False
            self.use(file := self.files.begin(streams))
            file.attach(streams)
        else:
            self.file.attach_again(streams)
        self.files.update(may_lag=True)

    def _close_part(self) -> None:
        if part := self.file:
            with phil:
                self._is_full = True
                self._seal_file()
                for stream in self.streams.values():
                    stream.sink.leave_file()
            self._trim_and_sync()
            part.refuse_if_lost()
            part.close()
            self.files.end(part)
            with phil:
                self.file, self.limits.closed_rows = None, 0
            part.lock.release()
            self._write_behind.finish_file()
            if self._syncs_itself:
                self._jobs.put(self._write_behind.step)
        self._is_full = False

    def roll(self) -> None:
        """End the part, if it has rows."""
        with self.exclusively():
            with phil:
                self._is_full |= self.limits.rows_in_part(self.streams) > 0
            self._tick()

    def _tick(self) -> None:
        """Close a part that is full or has had its time, and bring the list of parts up to date."""
        if not (self.is_finished or self._is_closing):
            with phil if self.limits.seconds else contextlib.nullcontext():
                self._is_full |= self.file is not None and self.limits.is_over(self.streams)
            if self._is_full:
                self._close_part()
            self.files.update()

    def flush(self) -> None:
        if self.file:
            self.file.flush()
            self._is_full |= self.limits.is_reached(self.streams)

    def after_flush(self, asked: bool) -> None:
        self.durability.check()
        self.turns.run(self._refuse_if_lost)
        # Only an explicit flush closes a full part and rewrites the list; otherwise the background thread does.
        catches_up = asked and (self._is_full or self.files.is_behind())
        if self.durability.each_flush or catches_up:
            with self.exclusively():
                if self.durability.each_flush:
                    self._sync_new_rows()
                if catches_up:
                    self._tick()

    def _refuse_if_lost(self) -> None:
        if not self.is_finished:
            if self.file:
                self.file.refuse_if_lost()
            self.files.refuse_if_lost()

    def retire(self, sink: Sink) -> None:
        stream = next(each for each in self.streams.values() if each.sink is sink)
        if self.file:
            self.file.seal(stream)
            self.file.release_stream(stream)
        held = self.file.rows if self.file else {}
        earlier = [stream.entry.bounds_of(path)[-1] for path in stream.columns]
        self.history.note(stream.entry, [each + held.get(p, 0) for each, p in zip(earlier, stream.paths, strict=True)])
        self._closed_rows[stream.key] = stream.rows
        self.limits.closed_rows += sink.length
        del self.streams[stream.name]

    def after_retire(self) -> None:
        if self._syncs_itself:
            self._sync_new_rows()

    # Syncs

    def sync(self) -> None:
        """Bring every written row to the device."""
        with self.exclusively():
            if self.durability.active:
                return self._sync_new_rows()
        # A run that has not synced so far has no checkpoints, and its next write could undo what a sync did.
        with self.paused(), self.exclusively():
            rows, self.durability.active = self._rows(), True
            try:
                self.files.sync()
                if self.file:
                    self.file.sync()
                    self.file.attach_again(list(self.streams.values()))
            except BaseException:
                self.durability.active = False
                raise
            self._note_synced(rows)

    def _rows(self) -> dict[str, int]:
        with phil:
            return self._closed_rows | {stream.key: stream.rows for stream in self.streams.values()}

    def _trim_and_sync(self) -> None:
        """Give back reserved space and sync, before the file is closed or opened again."""
        self.durability.check()
        if self.file:
            self.file.trim()
        self._sync()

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

    # Closing

    def _seal_file(self) -> None:
        with phil:
            for stream in self.streams.values() if self.file else ():
                assert self.file
                self.file.seal(stream)

    def prepare_close(self) -> None:
        with self.exclusively():
            if self.is_finished:
                return
            if self.files.rolls:
                self._close_part()
                self.files.update(closing=True)
                self._is_closing = True
            else:
                self._seal_file()
                self._trim_and_sync()

    def finish(self) -> None:
        with self.exclusively():
            self.is_finished = True
            if self.file and self.files.rolls:  # `prepare_close` has failed, and the rows that remain were discarded
                self.file.close()
        self.files.finish()

    def release(self) -> None:
        with contextlib.closing(self.files), h5py_unlocked(), signals_deferred(), self._mutex:
            self.is_finished = True
            self._jobs.put(None)
            self._write_behind.close()
            with phil:
                self.file, file = None, self.file
            if file:
                with file.lock:
                    file.lock.unprotect()
                    file.detach()

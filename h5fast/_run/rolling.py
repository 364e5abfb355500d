"""The store of a Recorder that rolls over: creates the parts of a run, and keeps its master up to date."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

import h5py

from h5fast._append.columns import create
from h5fast._core import Queue
from h5fast._format.marker import Marker, read_marker
from h5fast._format.overlay import Overlay
from h5fast._os.files import is_at
from h5fast._parts.master import Master
from h5fast._parts.virtual import MANY_PARTS, warn_of_many_parts
from h5fast._run.live_file import LiveFile
from h5fast._run.master_edit import editing_master
from h5fast._run.open_file import OpenFile
from h5fast._run.open_stream import OpenStream
from h5fast._run.series import Series
from h5fast._run.streams import Hook, Streams

# Writing a master costs more the more parts it has. So it may lag by one part in this many, until the next tick.
MOST_LAG = 32


class RollingRun(Series):
    """Takes over `master`. `template` is the content of a part with no rows, and `model` is its marker."""

    file: LiveFile | None

    def __init__(
        self,
        master: Master,
        template: bytes,
        model: Marker,
        streams: Sequence[OpenStream],
        limits: tuple[int | None, int | None],
        finish: Hook | None,
    ) -> None:
        super().__init__(master.durability, streams, *limits)
        self._master, self._template, self._model, self._finish = master, template, model, finish
        self._has_empty_part = self._has_warned = False
        self._is_handed_over = self._failed_in_background = False

    def go_on_in(self, part: LiveFile, marker: Marker, rows: dict[str, int]) -> None:
        """`part` is the last of a resumed run, and holds `rows`."""
        part.rows = rows
        left_out = marker.streams.keys() - self.streams.keys()
        self._closed_in_part = {name: rows.get(marker.datasets(name)[-1], 0) for name in left_out}
        self.use(part)

    def _needs_thread(self) -> bool:
        return True

    # Parts

    def make_room(self, queue: Queue, wait: bool) -> bool:
        """A rollover waits for the device, so a caller who need not wait leaves it to the background thread."""
        if not wait and self._jobs and self.durability.active and self._lacks_file() and not self._failed_in_background:
            if not self._is_handed_over:
                self._is_handed_over = True
                self._jobs.put(lambda: self._provide_file_in_background(queue))
            return False
        self._failed_in_background = False
        return super().make_room(queue, wait)

    def _provide_file_in_background(self, queue: Queue) -> None:
        try:
            if queue.has_rows:
                self._provide_file()
        except Exception:
            self._failed_in_background = True  # so the caller tries next, and gets the error
        finally:
            self._is_handed_over = False

    def _blank_part(self, streams: Sequence[OpenStream]) -> Overlay:
        """The template, with the streams that were added later, and with where its ragged columns start."""
        content, marker = Overlay(), self._model
        content.put(0, self._template)
        added = [stream for stream in streams if stream.name not in marker.streams]
        if added or marker.ragged:
            marker = replace(marker, streams=dict(marker.streams), ragged=dict(marker.ragged))
            with content.open(self._master.path, "r+") as file:
                for stream in added:
                    marker.include(stream.marker)
                    for path, column in stream.columns.items():
                        create(file, path, column)
                self._store(marker, file)
        return content

    def _store(self, marker: Marker, part: h5py.File) -> None:
        marker.starts = {path: self._master.totals[path] for path in marker.ragged}
        marker.store(part)

    def _begin_part(self, streams: Sequence[OpenStream]) -> OpenFile:
        index = len(self._master.parts)
        if index + 1 >= MANY_PARTS and not self._has_warned:
            self._has_warned = True
            warn_of_many_parts(self._master.path, index + 1)
        path = self._master.part_path(index)
        part = LiveFile.create(path, self._blank_part(streams), streams, self.durability, self._has_empty_part)
        self._has_empty_part = False
        return part

    def _attach_again(self) -> None:
        assert self.file
        self.file.reopen(self.file.view(), list(self.streams.values()))

    def _end_part(self, part: OpenFile) -> None:
        self._has_empty_part = not any(part.rows.values())
        if not self._has_empty_part:
            self._master.add_part(part.rows)

    # The master

    def _begun(self) -> int:
        return len(self._master.parts) + (self.file is not None)

    def _is_list_behind(self) -> bool:
        return self._master.lock.parked or not self._master.is_current(self._begun(), is_open=True)

    def _after_rollover(self) -> None:
        marker = self._master.marker
        if (len(self._master.parts) - marker.mapped) * MOST_LAG > marker.mapped or not marker.begun:
            self._list_parts(closing=False)

    def _catch_up(self, asked: bool) -> None:
        """The timer must get back to flushing, and the next tick will do this."""
        if asked:
            super()._catch_up(asked)

    def _list_parts(self, closing: bool) -> None:
        master = self._master
        if not master.is_current(self._begun(), not closing) or (closing and not is_at(master.lock.fd, master.path)):
            master.publish(self._begun(), is_open=not closing)
        if closing and self._has_empty_part:
            master.sweep()
            self._has_empty_part = False

    def _tick(self) -> None:
        if self._master.marker.open:  # or else it has been closed, and `finish` is about to follow
            super()._tick()
            self._master.lock.settle()

    def _start_checkpoints(self) -> None:
        self.durability.sync(self._master.lock.fd, self._master.path)
        self._master.sync_parts()
        if self.file:
            self.file.sync()
            self._attach_again()

    # Edits

    def add(self, streams: Streams) -> list[OpenStream]:
        """Call this in a pause, exclusively. The master gets the stream first, as a part may lack one."""
        master = self._master
        with Overlay(master.lock.fd).open(master.path, "r") as file:
            new = streams.check(file, master.marker)
        content = self.file.view() if self.file else self._blank_part([])
        with content.editing(master.path) as part:
            marker = read_marker(part)
            assert marker
            streams.create(part, streams.check(part, marker))
            marker.include(streams.marker())
            self._store(marker, part)
        added = streams.opened()
        for stream in added:
            stream.follow_on(master.totals)
        if new or not streams.names.keys() <= master.marker.streams.keys():
            master.publish(self._begun(), True, streams.marker(), lambda file: streams.create(file, new))
        if self.file:
            self.file.reopen(content, [*self.streams.values(), *added])
        self.include(added)
        for stream in added:
            self._closed_in_part.pop(stream.name, None)
        return added

    @contextlib.contextmanager
    def _editing(self) -> Iterator[h5py.File]:
        """A closed stream with rows in the open part counts as open: the master lacks those."""
        with self.exclusively():
            self._list_parts(closing=False)
        unfinished = [*self.streams, *(name for name, rows in self._closed_in_part.items() if rows)]
        paths = [path for name in unfinished for path in self._master.marker.datasets(name)]
        with editing_master(self._master, paths, self._applying) as file:
            yield file

    @contextlib.contextmanager
    def _applying(self) -> Iterator[None]:
        with self.exclusively():
            self.refuse_unless_paused()
            yield

    def finish(self) -> None:
        super().finish()
        if self._finish:
            self._master.durability = self.durability.for_last_steps()
            with editing_master(self._master, None, contextlib.nullcontext) as file:
                self._finish(file)

    def release(self) -> None:
        try:
            super().release()
        finally:
            self._master.lock.release()

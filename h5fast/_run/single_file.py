"""The store of a Recorder that keeps to one file."""

import contextlib
from collections.abc import Iterator, Sequence

import h5py

from h5fast._format.journal import commit
from h5fast._format.marker import Marker, store_supplement
from h5fast._format.overlay import Overlay
from h5fast._run.edit_guard import places, refuse_moves, refuse_writes
from h5fast._run.live_file import LiveFile
from h5fast._run.open_stream import OpenStream
from h5fast._run.store import RunStore
from h5fast._run.streams import Hook, Streams


class SingleFileRun(RunStore):
    """Takes over `file`, to which `streams` are attached, and which has `marker`."""

    def __init__(self, file: LiveFile, marker: Marker, streams: Sequence[OpenStream], finish: Hook | None) -> None:
        super().__init__(file.durability, streams)
        self._live, self._marker, self._finish = file, marker, finish
        self._path = file.lock.path
        self.use(file)

    def add(self, streams: Streams) -> list[OpenStream]:
        """Call this in a pause, exclusively."""
        content, supplements = self._live.view(), self._marker.supplements
        with content.editing(self._path) as file:
            missing = streams.check(file, self._marker)
            streams.create(file, missing)
            if missing or not streams.names.keys() <= self._marker.streams.keys():
                supplements = store_supplement(file, supplements, streams.marker())
        added = streams.opened()
        self._live.reopen(content, [*self.streams.values(), *added])
        self._marker.include(streams.marker())
        self._marker.supplements = supplements
        self.include(added)
        return added

    @contextlib.contextmanager
    def _editing(self) -> Iterator[h5py.File]:
        content = self._live.view()
        with content.editing(self._path) as file:
            before = places(file, [path for stream in self.streams.values() for path in stream.columns])
            yield file
            if is_checked := bool(file):
                refuse_moves(file, before)
        with self.exclusively():
            self.refuse_unless_paused()
            if not is_checked:  # the block has closed it
                with content.open(self._path, "r") as file:
                    refuse_moves(file, before)
            if before:
                refuse_writes(self._live.view(), content, before)
            self._live.reopen(content, list(self.streams.values()))

    def _provide_file(self) -> None:
        """An edit has failed after the file was detached."""
        if self._lacks_file():
            self._live.reopen(self._live.view(), list(self.streams.values()))

    def _start_checkpoints(self) -> None:
        self._live.sync()
        self.durability.sync_name(self._path)
        self._live.reopen(self._live.view(), list(self.streams.values()))

    def finalize(self) -> None:
        with self.exclusively():
            if not self.is_finished:
                self._seal_file()
                self._settle()

    def finish(self) -> None:
        with self.exclusively():
            self.is_finished = True
            if self._finish:
                self._live.refuse_other_handles()
            self._live.close()
        if (self._finish or self._marker.supplements) and self._live.is_whole:
            content = Overlay(self._live.lock.fd)
            with content.editing(self._path) as file:
                if self._marker.supplements:
                    self._marker.store(file)
                if self._finish:
                    self._finish(file)
            commit(self._live.lock, content, self.durability.for_last_steps())

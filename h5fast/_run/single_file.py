"""A Recorder's run in one file: adding a stream to it, editing it, and finishing it."""

import contextlib
from collections.abc import Iterator, Sequence

import h5py

from h5fast._format.journal import commit
from h5fast._run.edit_guard import guarded
from h5fast._run.live_file import LiveFile
from h5fast._run.open_stream import OpenStream
from h5fast._run.run_store import Files, RunStore
from h5fast._run.streams import Columns, Hook, columns_of, no_stream


class SingleFile(Files):
    """`add`, `columns` and `editing` are called in a pause of the store."""

    def __init__(self, file: LiveFile, finish: Hook | None) -> None:
        self._file, self._finish, self._path = file, finish, file.lock.path

    def columns(self, name: str) -> Columns:
        with self._file.view().open(self._path, "r") as file:
            if not (entry := self._file.catalogue.find(file, name)):
                raise no_stream(name, self._file.catalogue)
            return columns_of(entry, {path: file[path] for path in entry.paths})

    def add(self, store: RunStore, stream: OpenStream) -> None:
        content, streams = self._file.view(), [*store.streams.values(), stream]
        with contextlib.ExitStack() as stack:
            with content.editing(self._path) as file:
                if not stream.find(file, self._file.catalogue):
                    store.history.fit(stream)
                    stream.create(file)
                stream.stamp(file)
                stack.enter_context(self._noted(file, streams, [stream]))
            self._file.reopen(content, streams)

    @contextlib.contextmanager
    def editing(self, store: RunStore) -> Iterator[h5py.File]:
        content, streams = self._file.view(), list(store.streams.values())
        with contextlib.ExitStack() as stack:

            def note(file: h5py.File) -> None:
                stack.enter_context(self._noted(file, streams, []))

            with guarded(self._file.view, content, self._path, streams, note) as file:
                yield file
            with store.exclusively():
                store.refuse_unless_paused()
                self._file.reopen(content, streams)

    @contextlib.contextmanager
    def _noted(self, file: h5py.File, streams: Sequence[OpenStream], added: Sequence[OpenStream]) -> Iterator[None]:
        """Enter in the catalogue that `streams` take rows from now on. The body must store `file`."""
        catalogue, writing, entries = (
            self._file.catalogue,
            [each.entry.id for each in streams],
            [s.entry for s in added],
        )
        is_changed = writing != catalogue.writing or not catalogue.open
        with catalogue.tentatively(entries, writing=writing, open=True):
            if is_changed or entries:
                catalogue.note(file, entries)
            yield

    def sync(self) -> None:
        self._file.durability.sync_name(self._path)

    def finish(self) -> None:
        live, catalogue = self._file, self._file.catalogue
        if self._finish:
            live.refuse_other_handles()
        live.close()
        if not (self._finish or catalogue.open) or not live.is_whole:
            return
        content = live.view()
        if self._finish:
            with guarded(live.view, content, self._path, []) as file:
                self._finish(file)
        with content.open(self._path, "r+") as file:
            catalogue.open, catalogue.writing = False, [] if self._finish else catalogue.writing
            catalogue.reconcile(file)
            catalogue.store(file)
        commit(live.lock, content, live.durability.for_last_steps())

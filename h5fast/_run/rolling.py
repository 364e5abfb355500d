"""A Recorder's run in parts: makes each, keeps the master up to date, and adds streams to both."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

import h5py

from h5fast._append.columns import create, memory_file
from h5fast._format.catalogue import OWN_GROUP, Catalogue, load_catalogue
from h5fast._format.entry import Entry
from h5fast._format.overlay import Overlay
from h5fast._os.files import is_at
from h5fast._parts.master import Master
from h5fast._parts.virtual import MANY_PARTS, make_virtual, warn_of_many_parts
from h5fast._read.parts import stream_in_part
from h5fast._read.reader import Reader
from h5fast._run.edit_guard import guarded
from h5fast._run.live_file import LiveFile
from h5fast._run.open_file import OpenFile
from h5fast._run.open_stream import OpenStream, in_the_way
from h5fast._run.run_store import Files, RunStore
from h5fast._run.streams import Columns, Hook, columns_of, no_stream

# Writing a master costs more the more parts it has. So it may lag by one part in this many, until the next tick.
MOST_LAG = 32


class Rolling(Files):
    """Takes over `master`. `template` is the content of a part with no rows, and `part` the one that is open.

    `add`, `columns` and `editing` are called in a pause of the store.
    """

    rolls = True

    def __init__(self, master: Master, template: bytes, keep: int | None, finish: Hook | None) -> None:
        self.part: LiveFile | None = None
        self._master, self._template, self._keep, self._finish = master, template, keep, finish
        self._has_empty_part = self._has_warned = False
        with self._blank_part().open(master.path, "r") as file:
            self._in_template = load_catalogue(file) or Catalogue("part")

    def _blank_part(self) -> Overlay:
        content = Overlay()
        content.put(0, self._template)
        return content

    # Parts

    def begin(self, streams: Sequence[OpenStream]) -> OpenFile:
        master, content = self._master, self._blank_part()
        if (count := master.count + 1 - master.first) >= MANY_PARTS and not (self._has_warned or self._keep):
            self._has_warned = True
            warn_of_many_parts(master.path, count)
        homes = [replace(each, bounds=self._starts(each)) for each in self._in_template.entries.values()]
        catalogue = Catalogue.of("part", homes, run=master.catalogue.run, number=master.count, began=time.time())
        with content.open(master.path, "r+") as file:
            for stream in streams:
                dropped = place(stream, file, catalogue, {}, streams)
                catalogue.put([stream.home], dropped)
            catalogue.store(file)
        path = master.part_path(master.count)
        self.part = LiveFile.create(path, content, catalogue, streams, master.durability, self._has_empty_part)
        self._has_empty_part = False
        return self.part

    def _starts(self, home: Entry) -> dict[str, list[int]]:
        entry = self._master.catalogue.entries.get(home.id)
        return {key: bounds[-1:] for key, bounds in entry.bounds.items()} if entry else {}

    def end(self, part: OpenFile) -> None:
        assert self.part
        self._has_empty_part = not any(part.rows.values())
        if not self._has_empty_part:
            self._master.add_part(self.part.catalogue, part.rows)
        self.part = None

    # The master

    def _begun(self) -> int:
        return self._master.count + (self.part is not None)

    def is_behind(self) -> bool:
        return self._master.lock.parked or not self._master.is_current(self._begun(), is_open=True)

    def update(self, may_lag: bool = False, closing: bool = False) -> None:
        master, shown = self._master, self._master.catalogue
        if self._keep and self._begun() - master.first > self._keep:
            master.keep_parts(self._begun() - self._keep, master.count)
        elif may_lag and shown.begun and (master.count - shown.mapped) * MOST_LAG <= shown.mapped - shown.first:
            return
        if not master.is_current(self._begun(), not closing) or (closing and not is_at(master.lock.fd, master.path)):
            master.publish(self._begun(), is_open=not closing)
        master.lock.unpark()
        if not master.lock.parked:  # or other programs would still see the master that shows them
            master.remove_old_parts()
        if closing and self._has_empty_part:
            master.sweep()
            self._has_empty_part = False

    def refuse_if_lost(self) -> None:
        self._master.refuse_if_lost()

    def sync(self) -> None:
        self._master.durability.sync(self._master.lock.fd, self._master.path)
        self._master.sync_parts()

    # Edits

    def columns(self, name: str) -> Columns:
        """The stream's columns, read from a part: a virtual dataset does not record filters."""
        master = self._master
        with contextlib.ExitStack() as stack:
            file = stack.enter_context(master.view().open(master.path, "r"))
            if not (entry := master.catalogue.find(file, name)):
                raise no_stream(name, master.catalogue)
            datasets = {path: file[path] for path in entry.paths}
            in_open_part = self.part and entry.id in self.part.catalogue.entries
            for number in [master.count] if in_open_part else entry.parts[-1:]:
                with contextlib.suppress(FileNotFoundError):
                    part = stack.enter_context(stack.enter_context(Reader(master.part_path(number))).view())
                    home = stream_in_part(part, number, master.path, master.catalogue, entry.id)
                    if home and not entry.replaced:
                        datasets = {path: part[home.path_of[entry.origin(path)]] for path in entry.paths}
            return columns_of(entry, datasets)

    def add(self, store: RunStore, stream: OpenStream) -> None:
        """Add the stream to the master first. A crash may then leave a part without it, which readers allow."""
        master, streams = self._master, [*store.streams.values(), stream]
        shown = master.view()
        with shown.editing(master.path) as file:
            if is_new := not stream.find(file, master.catalogue):
                store.history.fit(stream)
                make_in_master(file, stream)
            master.note_addresses(file, stream.entry)
        if stream.entry.id in self._in_template.entries:
            with self._blank_part().open(master.path, "r") as file:
                check_in_part(stream, file, self._in_template)
        stream.follow_on()
        with contextlib.ExitStack() as stack:
            if part := self.part:
                content = part.view()
                with content.editing(part.lock.path) as file:
                    check_in_part(stream, file, part.catalogue)
                    dropped = place(stream, file, part.catalogue, part.rows, streams)
                    stack.enter_context(part.catalogue.tentatively([stream.home], dropped))
                    if dropped:
                        part.catalogue.store(file)
                    else:
                        part.catalogue.note(file, [stream.home])
            if is_new:
                master.publish(self._begun(), True, shown, [stream.entry])
            if part:
                part.reopen(content, streams)

    @contextlib.contextmanager
    def editing(self, store: RunStore) -> Iterator[h5py.File]:
        master, part, streams = self._master, self.part, list(store.streams.values())
        content, rows = master.view(), part.rows if part else {}
        homes = [stream.home for stream in streams if stream.sink.length]
        homes += [each for each in master.not_shown(part.catalogue) if rows.get(each.paths[-1])] if part else []
        with master.showing(content, homes), guarded(master.view, content, master.path, streams) as file:
            yield file
        with store.exclusively():
            store.refuse_unless_paused()
            master.apply_edit(content)

    def finish(self) -> None:
        master = self._master
        if self._finish:
            master.durability, content = master.durability.for_last_steps(), master.view()
            with master.showing(content, []), guarded(master.view, content, master.path, []) as file:
                self._finish(file)
            master.apply_edit(content)

    def close(self) -> None:
        self._master.lock.release()


def make_in_master(file: h5py.File, stream: OpenStream) -> None:
    with memory_file() as scratch:
        for path, column in stream.columns.items():
            make_virtual(file, path, create(scratch, None, column))
    stream.entry.put_stamps(file)


def _find_in_part(stream: OpenStream, part: Catalogue) -> bool:
    """Whether a part holds `stream`, which then has its `home` there. An edit may have deleted some of its columns."""
    if home := part.entries.get(stream.entry.id):
        kept = {path: path for path in home.paths if home.origin(path) in stream.entry.path_of}
        stream.home = home.moved(home.name, kept)
    return home is not None


def check_in_part(stream: OpenStream, file: h5py.File, part: Catalogue) -> bool:
    """Whether the part `file` holds `stream`. Refuses one that differs."""
    if is_there := _find_in_part(stream, part):
        stream.match(file)
    return is_there


def place(
    stream: OpenStream, file: h5py.File, part: Catalogue, rows: dict[str, int], streams: Sequence[OpenStream]
) -> list[str]:
    """Give `stream` its `home` in a part, whose closed streams have `rows`. Returns the ids of those that it removes.

    A part is never edited, so it may hold, under this stream's name, one that the master has since deleted or renamed.
    """
    entry, gone = stream.entry, []
    if _find_in_part(stream, part):
        stream.home.bounds = entry.in_part().bounds
    else:
        stream.home = entry.in_part()
        if any(path in file for path in entry.paths) or in_the_way(file, entry):
            others = {part.owners[path] for path in (*entry.paths, entry.name) if path in part.owners}
            in_use = {each.entry.id for each in streams}
            gone = [each for each in others if each.id not in in_use and not rows.get(each.paths[-1])]
            for path in [path for each in gone for path in each.paths]:
                del file[path]
        if any(path in file for path in entry.paths) or in_the_way(file, entry):
            stream.home = entry.in_part(f"{OWN_GROUP}/{entry.id}")
        stream.create(file)
    stream.stamp(file)
    return [each.id for each in gone]

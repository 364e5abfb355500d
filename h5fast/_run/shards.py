"""The store of a ShardWriter: plain numbered files, and a text file that lists the finished ones."""

import contextlib
import os
from collections.abc import Sequence

import h5py
from h5py import h5f

from h5fast._format.overlay import Overlay
from h5fast._os.drafts import Draft, draft_path, put_file
from h5fast._os.durability import Durability
from h5fast._os.files import exists, is_at, open_to_read, remove, resolve
from h5fast._os.locks import claim
from h5fast._read.part_names import part_name, parts_in, refuse_long_name
from h5fast._run.open_file import OpenFile
from h5fast._run.open_stream import OpenStream
from h5fast._run.series import Series
from h5fast._run.streams import Streams


class Shards(Series):
    """A shard keeps a hidden name until it is finished. `spelled` is the list's path, as its lines spell it.

    A shard and the list cannot change in one step. So before a shard is there unlisted, new or about to be
    removed, a hidden note says that it is ours. After a crash, the next writer lists or removes it.
    """

    def __init__(self, spelled: str, streams: Streams, mode: str, rows_per_file: int, durability: Durability) -> None:
        self._spelled, self._path = os.path.splitext(spelled)[0], resolve(spelled)
        self._folder, self._stem = os.path.realpath(os.path.dirname(spelled)), os.path.basename(self._spelled)
        self._note_path = draft_path(f"{self._path}.unlisted")
        self._template = streams.new_file(self._path, None, None, h5f.LIBVER_EARLIEST).image()
        os.makedirs(self._folder, exist_ok=True)
        refuse_long_name(self._folder, self._stem, ".h5")
        with contextlib.ExitStack() as stack:
            if old := claim(self._path, mode):
                stack.enter_context(old)
            lines = _lines(old.fd) if old else []
            doomed = self._take_stock(spelled, lines, mode)
            (stream,) = opened = streams.opened()
            earlier = sum(self._rows_in(line, streams) for line in self._lines)
            stream.follow_on(dict.fromkeys(stream.columns, earlier))
            super().__init__(durability, opened, rows_per_file, None)
            if doomed:
                self._note("old", doomed)
            self._lock = put_file(self._path, _text(self._lines), durability, replace=old is not None)
        self._listed = len(self._lines)
        try:
            for shard in doomed:
                remove(shard)
            self._drop_note()
        except BaseException:
            self._lock.release()
            raise

    def _take_stock(self, spelled: str, lines: list[str], mode: str) -> list[str]:
        """Decide what the list starts with, and return the shards to remove."""
        kind, *noted = [""]
        with contextlib.suppress(FileNotFoundError), open_to_read(self._note_path) as file:
            kind, *noted = _lines(file.fileno()) or [""]
        listed, noted_names = {os.path.basename(line) for line in lines}, set(noted)
        self._lines, self._next, doomed = list(lines) if mode == "a" else [], 0, []
        for index, shard in parts_in(self._folder, self._stem, ".h5").items():
            is_listed = os.path.basename(shard) in listed
            if not is_listed and os.path.basename(shard) not in noted_names:
                raise exists(shard, f"the file is named like a shard of {spelled}, which does not list it")
            if mode != "a" or (not is_listed and kind == "old"):
                doomed.append(shard)
                continue
            self._lines += [] if is_listed else [part_name(self._spelled, ".h5", index)]
            self._next = index + 1
        return doomed

    def _rows_in(self, line: str, streams: Streams) -> int:
        beside = os.path.join(self._folder, os.path.basename(line))
        with h5py.File(beside if os.path.exists(beside) else line) as file:
            if streams.check(file, None):
                raise ValueError(f"{line} lacks the columns {list(streams.columns)}")
            return len(file[next(iter(streams.columns))])

    def _note(self, kind: str, shards: Sequence[str]) -> None:
        text = _text([kind, *map(os.path.basename, shards)])
        put_file(self._note_path, text, self.durability, replace=True).release()

    def _drop_note(self) -> None:
        if os.path.exists(self._note_path):
            self.durability.sync_name(self._note_path)
            remove(self._note_path)

    def _needs_thread(self) -> bool:
        return False

    def _begin_part(self, streams: Sequence[OpenStream]) -> OpenFile:
        self._list_parts(closing=False)  # the note has room for one new shard
        self._draft = Draft(os.path.join(self._folder, part_name(self._stem, ".h5", self._next)), self._template)
        return OpenFile(self._draft, self.durability)

    def _end_part(self, part: OpenFile) -> None:
        if any(part.rows.values()):
            if os.path.lexists(self._draft.target):
                raise exists(self._draft.target, "the file has appeared under the name of the next shard")
            self._note("new", [self._draft.target])
            self._draft.publish(self.durability, replace=False)
            self._lines.append(part_name(self._spelled, ".h5", self._next))
            self._next += 1
        self._draft.drop()

    def _is_list_behind(self) -> bool:
        return self._listed != len(self._lines)

    def _list_parts(self, closing: bool) -> None:
        if self._is_list_behind():
            is_ours = is_at(self._lock.fd, self._path)
            self._lock, old = put_file(self._path, _text(self._lines), self.durability, replace=is_ours), self._lock
            old.release()
            self._listed = len(self._lines)
            remove(self._note_path)

    def release(self) -> None:
        with self._lock:
            super().release()


def _lines(fd: int) -> list[str]:
    return os.fsdecode(Overlay(fd).image()).split()


def _text(lines: Sequence[str]) -> bytes:
    return os.fsencode("".join(f"{line}\n" for line in lines))

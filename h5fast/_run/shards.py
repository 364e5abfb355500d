"""The files of a ShardWriter: plain numbered files, and a text file that lists the finished ones."""

import contextlib
import os
from collections.abc import Sequence

import h5py
from h5py import h5f

from h5fast._core import Sink
from h5fast._format.catalogue import Catalogue
from h5fast._format.overlay import Overlay
from h5fast._os.drafts import Draft, draft_path, put_file, remove_draft
from h5fast._os.durability import Durability
from h5fast._os.files import exists_error, is_at, open_to_read, remove, resolve
from h5fast._os.locks import claim
from h5fast._read.part_names import part_name, parts_in, refuse_long_name
from h5fast._repair.survey import survey
from h5fast._run.open_file import OpenFile
from h5fast._run.open_stream import OpenStream
from h5fast._run.run_store import Files
from h5fast._run.streams import new_file


class Shards(Files):
    """A shard keeps a hidden name until it is finished. `spelled` is the list's path, as its lines spell it.

    A shard and the list cannot change in one step. So before a shard is there unlisted, new or about to be
    removed, a hidden note says that it is ours. After a crash, the next writer lists or removes it.
    The note also names the shard that is open, whose flushed rows the next writer lists.
    """

    rolls = True

    def __init__(self, spelled: str, stream: OpenStream, mode: str, durability: Durability) -> None:
        self.durability = durability
        self._spelled, self._path = os.path.splitext(spelled)[0], resolve(spelled)
        self._folder, self._stem = os.path.realpath(os.path.dirname(spelled)), os.path.basename(self._spelled)
        self._note_path = draft_path(f"{self._path}.unlisted")
        self._template = new_file(self._path, [stream], None, None, h5f.LIBVER_EARLIEST).image()
        os.makedirs(self._folder, exist_ok=True)
        refuse_long_name(self._folder, self._stem, ".h5")
        with contextlib.ExitStack() as stack:
            if old := claim(self._path, mode):
                stack.enter_context(old)
            lines = _lines(old.fd) if old else []
            kind, noted = self._read_note()
            was_replaced = kind == "old" and not lines  # or else a writer died before it could empty the list
            doomed = self._take_stock(spelled, lines, noted if kind != "open" else [], mode != "a" or was_replaced)
            left_open = [shard for shard in noted if os.path.exists(draft_path(shard)) and not os.path.lexists(shard)]
            if left_open and mode == "a" and not was_replaced:
                self._finish_left_open(left_open[0], stream)
            stream.sink = Sink(sum(self._rows_in(line, stream) for line in self._lines))
            if doomed:
                self._note("old", doomed + left_open)
            self._lock = put_file(self._path, _text(self._lines), durability, replace=old is not None)
        self._listed = len(self._lines)
        try:
            for shard in doomed:
                remove(shard)
            for shard in noted:
                remove_draft(shard)
            self._drop_note()
        except BaseException:
            self._lock.release()
            raise

    def _read_note(self) -> tuple[str, list[str]]:
        """Its kind, and the paths of the shards that it names."""
        kind, *names = [""]
        with contextlib.suppress(FileNotFoundError), open_to_read(self._note_path) as file:
            kind, *names = _lines(file.fileno()) or [""]
        return kind, [os.path.join(self._folder, os.path.basename(name)) for name in names]

    def _take_stock(self, spelled: str, lines: list[str], unlisted: list[str], replaces: bool) -> list[str]:
        """Decide what the list starts with, and return the shards to remove. The `unlisted` ones are ours too."""
        listed, noted = set(map(os.path.basename, lines)), set(map(os.path.basename, unlisted))
        self._lines, self._next, doomed = [] if replaces else list(lines), 0, []
        for index, shard in parts_in(self._folder, self._stem, ".h5").items():
            is_listed = os.path.basename(shard) in listed
            if not is_listed and os.path.basename(shard) not in noted:
                raise exists_error(shard, f"the file is named like a shard of {spelled}, which does not list it")
            if replaces:
                doomed.append(shard)
                continue
            self._lines += [] if is_listed else [part_name(self._spelled, ".h5", index)]
            self._next = index + 1
        return doomed

    def _finish_left_open(self, shard: str, stream: OpenStream) -> None:
        """Its draft is as its last commit left it. One that cannot be read never had a commit."""
        draft = draft_path(shard)
        with (lock := Draft(shard, None)):
            try:
                found = survey(lock.fd, draft)
            except OSError:
                return
            if not any(found.rows.values()):
                return
            with found.plan.overlay.open(draft, "r") as file:
                _refuse_other_columns(file, stream)
            found.plan.apply(lock, self.durability)
            self._note("new", [shard])
            lock.publish(self.durability, replace=False)
        self._next = max(parts_in(self._folder, self._stem, ".h5")) + 1
        self._lines.append(part_name(self._spelled, ".h5", self._next - 1))

    def _rows_in(self, line: str, stream: OpenStream) -> int:
        beside = os.path.join(self._folder, os.path.basename(line))
        with h5py.File(beside if os.path.exists(beside) else line) as file:
            _refuse_other_columns(file, stream)
            return len(file[next(iter(stream.columns))])

    def _note(self, kind: str, shards: Sequence[str]) -> None:
        text = _text([kind, *map(os.path.basename, shards)])
        put_file(self._note_path, text, self.durability, replace=True).release()

    def _drop_note(self) -> None:
        if os.path.exists(self._note_path):
            self.durability.sync_name(self._note_path)
            remove(self._note_path)

    def begin(self, streams: Sequence[OpenStream]) -> OpenFile:
        self.update()  # the note has room for one new shard
        self._draft = Draft(os.path.join(self._folder, part_name(self._stem, ".h5", self._next)), self._template)
        with self._draft.or_drop():
            self._note("open", [self._draft.target])
        return OpenFile(self._draft, self.durability)

    def end(self, part: OpenFile) -> None:
        if any(part.rows.values()):
            if os.path.lexists(self._draft.target):
                raise exists_error(self._draft.target, "the file has appeared under the name of the next shard")
            self._note("new", [self._draft.target])
            self._draft.publish(self.durability, replace=False)
            self._lines.append(part_name(self._spelled, ".h5", self._next))
            self._next += 1
        else:
            self._drop_note()
        self._draft.drop()

    def is_behind(self) -> bool:
        return self._listed != len(self._lines)

    def update(self, may_lag: bool = False, closing: bool = False) -> None:
        if self.is_behind():
            is_ours = is_at(self._lock.fd, self._path)
            self._lock, old = put_file(self._path, _text(self._lines), self.durability, replace=is_ours), self._lock
            old.release()
            self._listed = len(self._lines)
            remove(self._note_path)

    def close(self) -> None:
        self._lock.release()


def _refuse_other_columns(file: h5py.File, stream: OpenStream) -> None:
    if not stream.find(file, Catalogue("run")):
        raise ValueError(f"{file.filename} lacks the columns {list(stream.columns)}")


def _lines(fd: int) -> list[str]:
    return os.fsdecode(Overlay(fd).image()).split()


def _text(lines: Sequence[str]) -> bytes:
    return os.fsencode("".join(f"{line}\n" for line in lines))

"""The one record of a run's streams, and of where their rows are. See docs/format.md.

It is a log of JSON objects, each of which updates those before it, so that adding a stream costs the same however many
there are. A master keeps the log in a dataset, and any other file in attributes of the root group.
"""

import contextlib
import itertools
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5t

from h5fast._format.entry import Entry
from h5fast._format.json_fields import from_json
from h5fast._format.renames import is_in_place, located

FORMAT = 3
ATTRIBUTE = "h5fast"
OWN_GROUP = "_h5fast"
LOG = f"{OWN_GROUP}/catalogue"
PARTS = f"{OWN_GROUP}/parts"
MOST_PARTS = 2**24  # more than the mappings of a virtual dataset can hold
PAGE_BYTES = 4000  # of the attributes that continue the first


class FormatError(ValueError):
    """The catalogue cannot be read: it is damaged, or from a later release."""


class LaterFormatError(FormatError):
    """The file is from a later release."""


@dataclass
class Catalogue:
    kind: str  # "run", "part", "master" or "stitched"
    run: str = field(default_factory=lambda: os.urandom(16).hex())
    writing: list[str] | None = None  # ids of the streams that took rows since the last edit; None for all
    open: bool = False  # a master until its run is closed; a run in one file from its first edit until then
    write_bits: int = 0  # the permissions to give back after a crash, if not those of a new file
    number: int | None = None  # a part's place in its run
    began: float = 0  # a part's time of creation, in seconds since 1970

    parts: dict[str, str] = field(default_factory=dict)  # in a stitched master: the identity of each part

    # Only for the master of a run that rolls over:
    stem: str = ""
    suffix: str = ""
    first: int = 0  # the oldest part that is kept
    removing: int = 0  # the parts from this one up to `first` may be left to remove
    mapped: int = 0  # the parts before this one are listed in the entries
    begun: int = 0  # parts that existed when it was written
    replaces: list[str] = field(default_factory=list)  # runs whose parts are to be removed

    entries: dict[str, Entry] = field(default_factory=dict)  # by id
    format: int = FORMAT  # as found in the file
    pages: int = 0  # the attributes there that continue the first
    log_bytes: tuple[int, int] = (0, 0)  # in a master: of the log's first line, and of all

    @classmethod
    def of(cls, kind: str, entries: Iterable[Entry], **head: Any) -> "Catalogue":
        return cls(kind, entries={entry.id: entry for entry in entries}, **head)

    # By name. These are true of a file only after `reconcile`.

    @cached_property
    def streams(self) -> dict[str, Entry]:
        return {entry.name: entry for entry in self.entries.values()}

    @cached_property
    def owners(self) -> dict[str, Entry]:
        """The stream of each dataset."""
        return {path: entry for entry in self.entries.values() for path in entry.paths}

    @cached_property
    def ragged(self) -> dict[str, list[str]]:
        return {path: form for entry in self.entries.values() for path, form in entry.ragged.items()}

    def start(self, path: str) -> int:
        """How much of the dataset at `path` the run has before this file's share. A ragged index counts from there."""
        return self.owners[path].bounds_of(path)[0]

    def put(self, entries: Iterable[Entry], dropped: Iterable[str] = ()) -> None:
        for entry in [self.entries.pop(each) for each in dropped if each in self.entries]:
            if self.streams.get(entry.name) is entry:
                del self.streams[entry.name]
        for entry in entries:
            self.entries[entry.id] = self.streams[entry.name] = entry
        for name in ("owners", "ragged"):
            vars(self).pop(name, None)

    def add_part(self, number: int, part: "Catalogue", lengths: Mapping[str, int]) -> set[str]:
        """List a part, whose datasets have `lengths`. Returns the ids of the streams that have rows in it."""
        known = [(self.entries[home.id], home) for home in part.entries.values() if home.id in self.entries]
        return {entry.id for entry, home in known if entry.add_part(number, home, lengths)}

    def reconcile(self, file: h5py.File) -> None:
        """Enter whatever was deleted, renamed or replaced in `file`. Costs a little for every stream."""
        found = located(file, self.entries.values(), self.format >= 3)
        self.put(found, dropped=list(self.entries))

    def find(self, file: h5py.File, name: str) -> Entry | None:
        """The stream that has that name in `file`. Quick if it has not moved."""
        if not ((entry := self.streams.get(name)) and self.format >= 3 and is_in_place(file, entry)):
            self.reconcile(file)
        return self.streams.get(name)

    def locate(self, file: h5py.File, stream_id: str) -> Entry | None:
        """As `find`, but by the stream's id."""
        if (entry := self.entries.get(stream_id)) and not (self.format >= 3 and is_in_place(file, entry)):
            self.reconcile(file)
        return self.entries.get(stream_id)

    # Writing

    @contextlib.contextmanager
    def tentatively(self, entries: Iterable[Entry], dropped: Sequence[str] = (), **head: Any) -> Iterator[None]:
        """Make these changes, and take them back if the body fails to store them."""
        entries, before = list(entries), {name: getattr(self, name) for name in (*head, *_AS_FOUND)}
        old = [self.entries[each] for each in (*dropped, *(entry.id for entry in entries)) if each in self.entries]
        vars(self).update(head)
        self.put(entries, dropped)
        try:
            yield
        except BaseException:
            vars(self).update(before)
            self.put(old, dropped=[entry.id for entry in entries])
            raise

    def _line(self, entries: Iterable[Entry]) -> bytes:
        head = {name: value for name in _HEAD if (value := getattr(self, name)) or (name, value) in _STATED}
        streams = [
            {name: value for name in _ENTRY if (value := getattr(e, name)) or name in _ENTRY[:2]} for e in entries
        ]
        return json.dumps({"format": FORMAT, **head, "streams": streams}, separators=(",", ":")).encode() + b"\n"

    def stamp(self, file: h5py.File) -> None:
        for entry in self.entries.values():
            entry.put_stamps(file)

    def store(self, file: h5py.File) -> None:
        """Write all of it."""
        if self.format < 3:
            self.stamp(file)
        if self.kind == "master":
            _write_log(file, text := self._line(self.entries.values()), 0)
            self.log_bytes = len(text), len(text)
            _write_attribute(file, ATTRIBUTE, b'{"format":%d,"kind":"master"}' % FORMAT, 0)
        else:
            text = self._line(self.entries.values()).rstrip()
            _write_attribute(file, ATTRIBUTE, text, len(text) + len(text) // 4 + 64)
        for name in list(own_attributes(file))[1:]:
            del file.attrs[name]
        self.format, self.pages = FORMAT, 0

    def note(self, file: h5py.File, entries: Iterable[Entry] = ()) -> None:
        """Write what has changed since the last time: only `entries` and the other fields may have."""
        line, (first, used) = self._line(entries := list(entries)), self.log_bytes
        if (len(self.entries) <= 2 * len(entries) + 8 and not self.pages) or used > 2 * first:
            self.store(file)
        elif self.kind == "master":
            _write_log(file, line, used)
            self.log_bytes = first, used + len(line)
        else:
            last = _read_attribute(file, f"{ATTRIBUTE}.{self.pages}") if self.pages else b""
            if not last or len(last + line) > PAGE_BYTES:
                self.pages, last = self.pages + 1, b""
            _write_attribute(file, f"{ATTRIBUTE}.{self.pages}", last + line, PAGE_BYTES)


_STATED: Any = (("writing", []), ("number", 0))  # empty, but not the same as absent
_AS_FOUND = ("format", "pages", "log_bytes")
_HEAD = [each.name for each in fields(Catalogue) if each.name not in ("entries", *_AS_FOUND)]
_ENTRY = [each.name for each in fields(Entry)]


def has_log(file: h5py.File) -> bool:
    """Whether `file` keeps its catalogue in a dataset, as a master does from format 3 on."""
    return file.id.links.exists(OWN_GROUP.encode()) and LOG in file


def is_own(name: str) -> bool:
    """Whether the path `name` lies in the group that a master keeps for itself."""
    return name.partition("/")[0] == OWN_GROUP


def own_attributes(file: h5py.File, most: int | None = None) -> dict[str, bytes]:
    """The attributes that hold the log, or only the first few."""
    names = itertools.islice(itertools.chain([ATTRIBUTE], (f"{ATTRIBUTE}.{n}" for n in itertools.count(1))), most)
    present = itertools.takewhile(lambda name: h5a.exists(file.id, name.encode()), names)
    return {name: _read_attribute(file, name) for name in present}


def restore_attributes(file: h5py.File, attributes: Mapping[str, bytes]) -> None:
    """Make these the `own_attributes`."""
    for name in own_attributes(file).keys() - attributes.keys():
        del file.attrs[name]
    for name, text in attributes.items():
        _write_attribute(file, name, text, len(text) if name == ATTRIBUTE else PAGE_BYTES)


def _string_attribute(file: h5py.File, name: str) -> tuple[h5a.AttrID, h5t.TypeID] | None:
    """The attribute and its type, if it is one string of fixed length."""
    if h5a.exists(file.id, name.encode()):
        attribute = h5a.open(file.id, name.encode())
        kind = attribute.get_type()
        if isinstance(kind, h5t.TypeStringID) and not kind.is_variable_str() and attribute.shape == ():
            return attribute, kind
    return None


def _read_attribute(file: h5py.File, name: str) -> bytes:
    if not (found := _string_attribute(file, name)):
        return str(file.attrs[name]).encode()
    found[0].read(text := np.empty((), f"S{found[1].get_size()}"), mtype=found[1])
    return text.item()


def _write_attribute(file: h5py.File, name: str, text: bytes, room: int) -> None:
    """In place if it fits, since these files never use freed space again."""
    if (found := _string_attribute(file, name)) and found[1].get_size() >= len(text):
        found[0].write(np.array(text, f"S{found[1].get_size()}"), mtype=found[1])
    else:
        del found
        file.attrs[name] = np.array(text, f"S{max(room, len(text))}")


def _write_log(file: h5py.File, text: bytes, start: int) -> None:
    """The dataset never shrinks, for the same reason. A zero byte ends the log."""
    log = file.get(LOG) or file.create_dataset(LOG, (0,), "u1", maxshape=(None,), chunks=(4096,), track_times=False)
    text += b"\0"
    log.resize((max(len(log), start + len(text)),))
    log[start : start + len(text)] = np.frombuffer(text, "u1")


def read_catalogue(file: h5py.File) -> Catalogue | None:
    """The catalogue of `file`, reconciled with it; None if h5fast did not make it."""
    if catalogue := load_catalogue(file):
        catalogue.reconcile(file)
    return catalogue


def load_catalogue(file: h5py.File) -> Catalogue | None:
    """The catalogue as it was written, in which names may be out of date."""
    is_master = has_log(file)  # whatever attributes were copied onto it
    attributes = {} if is_master else own_attributes(file)
    try:
        text = file[LOG][()].tobytes().partition(b"\0")[0] if is_master else attributes[ATTRIBUTE]
        lines = text.splitlines()
        head: dict[str, Any] = json.loads(lines[0])
        version = head["format"]
    except (TypeError, ValueError, KeyError, IndexError):
        if is_master:
            raise FormatError(f"{file.filename}: its catalogue of streams, {LOG!r}, is damaged") from None
        return None
    if version not in range(1, FORMAT + 1):
        raise LaterFormatError(f"{file.filename} is in h5fast's format {version}, and this release reads 1 to {FORMAT}")
    if version == FORMAT and head.get("kind") == "master" and not is_master:  # the attribute is another file's
        return None
    pages = list(attributes.values())[1:]
    try:
        if version < 3:
            return _if_sound(_from_format_2(head, pages))
        lines += [line for page in pages for line in page.splitlines()]
        updates = [head, *map(json.loads, lines[1:])]
        entries = {each["id"]: each for update in updates for each in update.pop("streams")}
        sizes = (len(lines[0]) + 1, sum(map(len, lines)) + len(lines)) if is_master else (0, 0)
        found = {key: from_json(Entry, each) for key, each in entries.items()}
        return _if_sound(from_json(Catalogue, updates[-1], entries=found, pages=len(pages), log_bytes=sizes))
    except (TypeError, ValueError, KeyError, AttributeError) as error:
        raise FormatError(f"{file.filename}: its catalogue of streams is not valid in format {version}") from error


def _if_sound(catalogue: Catalogue) -> Catalogue:
    """Raises ValueError for numbers that no run has."""
    newest = max(catalogue.mapped, catalogue.begun)
    if not (
        catalogue.kind in ("run", "part", "master", "stitched")
        and 0 <= catalogue.removing <= catalogue.first <= catalogue.mapped
        and newest - catalogue.removing <= MOST_PARTS
        and 0 <= catalogue.write_bits <= 0o222
        and all(entry.is_sound() for entry in catalogue.entries.values())
    ):
        raise ValueError
    return catalogue


def _from_format_2(head: dict[str, Any], pages: list[bytes]) -> Catalogue:
    """There, and in format 1, a stream is known only by its name."""
    starts, entries = head.pop("starts", {}), {}
    for streams, ragged in [(head.pop("streams"), head.pop("ragged", {})), *itertools.chain(*map(json.loads, pages))]:
        for name, columns in streams.items():
            own = {path: ragged[path] for path in Entry(name, columns).paths if path in ragged}
            entries[name] = Entry(name, columns, own, f"/{name}", bounds={p: [starts[p]] for p in own if p in starts})
    return Catalogue.of(head.pop("kind"), entries.values(), **head, pages=len(pages))

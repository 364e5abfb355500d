"""The master of a run that rolls over: its catalogue, its links to the parts, and what its virtual datasets show.

Nothing else in it is ever touched, so it stays what its user has made of it. Each change is made in an overlay, which
then replaces the file by a rename, so that other programs can open it at any moment.
"""

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import h5py

from h5fast._format.catalogue import PARTS, Catalogue
from h5fast._format.entry import Entry
from h5fast._format.header import Header
from h5fast._format.mappings import MappedRows, remap, virtual_header
from h5fast._format.metadata import Blocks
from h5fast._format.overlay import Overlay
from h5fast._format.superblock import find_superblock
from h5fast._h5py import phil
from h5fast._os.drafts import Draft, remove_draft
from h5fast._os.durability import Durability
from h5fast._os.files import is_at, read_at, remove
from h5fast._os.locks import Lock, has_readers, overwritten
from h5fast._parts.inventory import Inventory, stale_parts
from h5fast._parts.virtual import link_part, master_image, source_path
from h5fast._read.parts import part_path, run_of_part
from h5fast._read.state import lock_unless_live
from h5fast._read.virtual_sources import missing_parts
from h5fast._repair.plan import commit_or_fail
from h5fast._repair.survey import address_of, survey

# To copy a master would cost ever more as streams pile up. So from this size on, a small change goes through the
# journal, unless a reader has the file open.
LARGE_BYTES = 2**18


class Master:
    """Takes over `lock`. The entries of `catalogue` list `count` parts, which the file shows after `publish`."""

    def __init__(self, lock: Lock, catalogue: Catalogue, durability: Durability, *, writer: bool = True) -> None:
        self.lock, self.catalogue, self.path, self.durability = lock, catalogue, lock.path, durability
        self.first, self.count = catalogue.first, catalogue.mapped
        self._writer, self._is_changing = writer, False
        self._linked = range(self.first, self.count)  # the parts to which the file has links
        self._stale: set[str] = set()  # the streams whose virtual datasets are out of date
        self._open_ended: dict[str, Entry] = {}  # those that go on into the open part, as that has them
        self._shown: dict[str, Entry] = {}  # those that will, once the present edit is applied
        self._addresses: dict[bytes, int] = {}  # of the virtual datasets, by stamp; a rename does not change them
        self._streams_in: dict[int, list[str]] = {}  # by part
        self._superblock = find_superblock(Overlay(lock.fd))
        with self.view().open(self.path, "r") as file:
            self._note_streams(file, catalogue.entries.values())

    def _note_streams(self, file: h5py.File, entries: Iterable[Entry]) -> None:
        for entry in entries:
            self.note_addresses(file, entry)
            for number in entry.parts:
                self._streams_in.setdefault(number, []).append(entry.id)

    def note_addresses(self, file: h5py.File, entry: Entry) -> None:
        """Call this again for a stream that goes on, as an edit may have put a copy of it in its place."""
        self._addresses |= {entry.stamp(path): address_of(file, path) or 0 for path in entry.paths}

    def part_path(self, number: int) -> str:
        return part_path(self.path, self.catalogue, number)

    # What is listed

    def add_part(self, part: Catalogue, lengths: Mapping[str, int]) -> None:
        added = self.catalogue.add_part(self.count, part, lengths)
        self._streams_in[self.count] = list(added)
        self._stale |= added
        self._open_ended = {}
        self.count += 1

    def keep_parts(self, first: int, stop: int) -> None:
        """List only the parts from `first` up to `stop`. Earlier ones are removed once the master lacks them."""
        dropped = [*range(self.first, first), *range(stop, self.count)]
        self.first, self.count = first, stop
        for stream_id in {each for number in dropped for each in self._streams_in.pop(number, ())}:
            if entry := self.catalogue.entries.get(stream_id):
                entry.keep_parts(first, stop)
                self._stale.add(stream_id)

    def is_current(self, begun: int, is_open: bool) -> bool:
        shown = self.catalogue
        wanted = (self.first, self.count, begun, is_open)
        return (shown.first, shown.mapped, shown.begun, shown.open) == wanted and not self._stale

    # Changing the file

    def view(self) -> Overlay:
        self.refuse_if_lost()
        content = Overlay(self.lock.fd)
        content.size = self._superblock.end
        return content

    def refuse_if_lost(self) -> None:
        """Under h5py's lock, any thread may call this."""
        offset, expected = self._superblock.offset, self._superblock.data
        if not self._is_changing and read_at(self.lock.fd, offset, len(expected)) != expected:
            raise overwritten(self.path)

    def publish(self, begun: int, is_open: bool, content: Overlay | None = None, added: Iterable[Entry] = ()) -> None:
        """Show what is listed. `content` is a changed `view`, in which the streams `added` have been made."""
        content, added, catalogue = content or self.view(), list(added), self.catalogue
        head: dict[str, Any] = {"first": self.first, "mapped": self.count, "begun": begun, "open": is_open}
        with catalogue.tentatively(added, **head):
            stale = [*added, *(entry for each in self._stale if (entry := catalogue.entries.get(each)))]
            with content.open(self.path, "r+") as file:
                self._note_streams(file, added)
                self._link(file)
                catalogue.note(file, stale)
            self._remap(content, stale, self._open_ended)
            if not is_open:
                self.lock.unprotect()
            self._put(content, is_small=4 * len(stale) < len(catalogue.entries))
        self._stale, self._linked = set(), range(self.first, self.count)
        if is_open:
            self.lock.protect()

    def _link(self, file: h5py.File) -> None:
        """Bring the links to the parts up to date. One may replace a group that `showing` has put there."""
        old, new, links = self._linked, range(self.first, self.count), file[PARTS].id
        changed = [
            *range(old.start, min(old.stop, new.start)),
            *range(min(old.stop, new.stop), max(old.stop, new.stop)),
        ]
        for number in changed:
            if links.links.exists(name := b"%d" % number):
                links.unlink(name)
            if number in new:
                link_part(file, number, os.path.basename(self.part_path(number)))

    def _headers(self, content: Overlay, entry: Entry) -> dict[str, Header]:
        """Those of the stream's virtual datasets that are still there, under whatever name."""
        blocks, stamps = Blocks(content, self._superblock.offset), {path: entry.stamp(path) for path in entry.paths}
        found = {path: virtual_header(blocks, self._addresses.get(each, 0), each) for path, each in stamps.items()}
        return {path: header for path, header in found.items() if header}

    def _remap(self, content: Overlay, entries: Iterable[Entry], open_ended: Mapping[str, Entry]) -> None:
        for entry in entries:
            home, datasets = open_ended.get(entry.id), []
            for path, header in self._headers(content, entry).items():
                sources = [MappedRows(source_path(part, there), rows) for part, there, rows in entry.pieces(path)]
                if home and (there := home.path_of.get(entry.origin(path))):
                    sources.append(MappedRows(source_path(self.count, there), None))
                datasets.append((header, sources))
            remap(Blocks(content, self._superblock.offset), datasets)
        superblock = find_superblock(content)
        content.put(superblock.offset, superblock.changed(0, content.size))

    def not_shown(self, part: Catalogue) -> list[Entry]:
        """The streams of the open part that no edit has yet shown."""
        return [part.entries[each] for each in part.entries.keys() - self._open_ended.keys()]

    @contextlib.contextmanager
    def showing(self, content: Overlay, homes: Iterable[Entry]) -> Iterator[None]:
        """In the body, `content` shows the rows of the open part too. `homes` are the streams with rows there.

        Each gets, once, a last mapping with no end, which HDF5 makes as long as its source. Other programs cannot
        open that part, so in the file itself the mapping leads into empty groups, and shows nothing.
        """
        entries = self.catalogue.entries
        new = {home.id: home for home in homes if home.id not in self._open_ended and home.id in entries}
        self._shown = new
        if not new and not self._open_ended:
            yield
            return
        stand_in = f"{PARTS}/{self.count}"
        self._remap(content, [entries[each] for each in new], new)
        with content.open(self.path, "r+") as file:
            for group in {path.rpartition("/")[0] for home in new.values() for path in home.paths}:
                file.require_group(f"{stand_in}/{group}")
            file.move(stand_in, f"{stand_in}.aside")
            link_part(file, self.count, os.path.basename(self.part_path(self.count)))
        yield
        with content.open(self.path, "r+") as file:
            file.id.unlink(stand_in.encode())
            file.move(f"{stand_in}.aside", stand_in)

    def apply_edit(self, content: Overlay) -> None:
        """Put an edited `view` in place."""
        self._put(content, is_small=True)
        self._open_ended |= self._shown

    def _put(self, content: Overlay, is_small: bool) -> None:
        with phil:
            self._is_changing = True
        try:
            self._write(content, is_small)
            self._superblock = find_superblock(Overlay(self.lock.fd))
        finally:
            self._is_changing = False

    def _write(self, content: Overlay, is_small: bool) -> None:
        """Replace the master on disk. Raises if some other file has taken its name."""
        is_ours = is_at(self.lock.fd, self.path)
        if is_small and content.size > LARGE_BYTES and is_ours and not has_readers(self.lock.fd):
            commit_or_fail(self.lock, content, self.durability)
        else:
            draft = Draft(self.path, content.image(), writer=self._writer)
            with draft.or_drop():
                draft.publish(self.durability, replace=is_ours, master=True, may_park=True)
            self.lock, old = draft, self.lock
            if old.withheld and is_ours:
                draft.withheld, old.withheld = old.withheld, 0
                draft.protect()
            old.release()

    # After a crash

    def mend(self, found: Inventory) -> list[str]:
        """Repair the parts, then the master, and say what was done. The catalogue is that of `found`."""
        repairs = []
        for path in found.broken:
            with lock_unless_live(path, writer=False) as lock:
                plan = survey(lock.fd, path).plan
                plan.apply(lock, self.durability)
                repairs += [f"{os.path.basename(path)}: {repair}" for repair in plan.repairs]
        if found.missing:
            raise missing_parts(self.path, found.missing)
        self.count, self._stale = found.count, set(found.unlisted)
        removed = []
        if found.is_renamed or not self.is_current(self.count, is_open=False):
            self.sync_parts(self.catalogue.mapped)
            removed = self.remove_old_parts()
            self.renew(relink=found.is_renamed)
            repairs.append(f"Rewrote the master, which now shows {self.count - self.first} parts.")
        removed += self.sweep()
        return repairs + [f"Removed {os.path.basename(path)}, which the run no longer needs." for path in removed]

    def renew(self, relink: bool = False) -> None:
        """Publish the closed run. A master from before format 3 has no stamps and no links, so it is copied."""
        content = self.view()
        if self.catalogue.format < 3:
            with content.open(self.path, "r") as model:
                image = master_image(model, self.path, self.catalogue)
            content, relink = Overlay(), True
            content.put(0, image)
            with content.open(self.path, "r") as file:
                for entry in self.catalogue.entries.values():
                    self.note_addresses(file, entry)
            self._stale = set(self.catalogue.entries)
        if relink:
            self._linked = range(self.first, self.first)
        self.publish(self.count, False, content)

    def sync_parts(self, first: int = 0) -> None:
        """For parts whose writer may not have synced them. Any that the user has taken away are passed over."""
        for number in range(max(first, self.first), self.count):
            if os.path.exists(path := self.part_path(number)):
                self.durability.sync_path(path)
        self.durability.sync_name(self.path)

    def sweep(self) -> list[str]:
        """Remove the stale parts, and return their paths."""
        stale = stale_parts(self.path, self.catalogue, self.count)
        for path in stale:
            remove(path)
        if remove_draft(self.part_path(self.count)) or stale:
            self.durability.sync_name(self.path)
        return stale

    def remove_old_parts(self) -> list[str]:
        """Remove those that the master has just stopped showing, and return their paths."""
        catalogue = self.catalogue
        paths = map(self.part_path, range(catalogue.removing, catalogue.first))
        own = [path for path in paths if run_of_part(path) == catalogue.run]
        for path in own:
            remove(path)
        if own:
            self.durability.sync_name(self.path)
        catalogue.removing = catalogue.first
        return own

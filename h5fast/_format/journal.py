"""Changes a file all at once, or not at all, whenever a kill or a power cut comes.

HDF5 changes its metadata in place and in no safe order. So every change but an append is first made
in an overlay, in memory, and then committed here in four steps, each of which ends with a sync:

1. New pages go past the end of the file, and after them a journal of the old pages that change.
   The superblock does not know of either, so the file is still the old one.
2. The superblock gets flags that say "the journal counts". From here on the file is the new one:
   HDF5 refuses it, and `recover` does the last two steps again.
3. The journal's pages are written in place.
4. The new superblock is written. It lies within one sector, so it is there whole or not at all.

Then the journal is cut off. Its layout is in docs/format.md.
"""

import struct
import zlib
from dataclasses import dataclass

from h5fast._core import PAGE
from h5fast._format.blocks import Damage, number
from h5fast._format.overlay import Overlay
from h5fast._format.superblock import JOURNALLED, SIZE, Superblock, find_superblock
from h5fast._os.durability import Durability
from h5fast._os.files import truncate, write_at
from h5fast._os.locks import Lock
from h5fast._os.signals import signals_deferred

MAGIC = b"h5fast:1"
TRAILER = struct.Struct("<QQI8s")  # the journal's offset, the file's new size, CRC-32 of the entries, magic
ENTRY = 8 + PAGE


@dataclass(frozen=True)
class Journal:
    """The new content of some pages, the superblock's among them, and the file's new size."""

    pages: dict[int, bytes]
    size: int
    old: Superblock

    def complete(self, lock: Lock, durability: Durability) -> None:
        """Steps 3 and 4."""
        page, offset = divmod(self.old.offset, PAGE)
        first = self.pages[page]
        flagged = first[:offset] + self.old.changed(JOURNALLED) + first[offset + SIZE :]
        for index, data in {**self.pages, page: flagged}.items():
            write_at(lock.fd, index * PAGE, data)
        durability.sync(lock.fd, lock.path)
        _write_superblock(lock, self.old.offset, first[offset : offset + SIZE], durability)
        truncate(lock.fd, self.size)


def commit(lock: Lock, overlay: Overlay, durability: Durability) -> None:
    """Make the locked file what `overlay` shows. If this fails in step 1, as on a full disk, the file is as it was."""
    disk = Overlay(lock.fd)
    old, old_size, new = find_superblock(disk), disk.size, find_superblock(overlay)
    disk.pinned = new.offset, new.data  # so that a change to the superblock alone needs no journal
    pages = {page: bytes(data) for page, data in sorted(overlay.pages.items()) if page * PAGE < overlay.size}
    in_place = {page: data for page, data in pages.items() if page * PAGE < old_size and data != _page(disk, page)}
    if in_place:
        in_place[old.offset // PAGE] = _page(overlay, old.offset // PAGE)
    with signals_deferred():  # or Ctrl-C would leave a file that needs `recover`
        try:
            for page, data in pages.items():
                if page * PAGE >= old_size:
                    write_at(lock.fd, page * PAGE, data)
            if in_place:
                start = (max(old_size, overlay.size) // PAGE + 1) * PAGE
                entries = b"".join(page.to_bytes(8, "little") + data for page, data in in_place.items())
                write_at(lock.fd, start, entries + TRAILER.pack(start, overlay.size, zlib.crc32(entries), MAGIC))
            elif overlay.size > old_size:
                truncate(lock.fd, overlay.size)
            durability.sync(lock.fd, lock.path)
        except BaseException:
            truncate(lock.fd, old_size)
            raise
        if in_place:
            _write_superblock(lock, old.offset, old.changed(JOURNALLED), durability)
            Journal(in_place, overlay.size, old).complete(lock, durability)
        else:
            _write_superblock(lock, new.offset, new.data, durability)
            truncate(lock.fd, overlay.size)


def _page(overlay: Overlay, page: int) -> bytes:
    return bytes(overlay.get(page * PAGE, PAGE))


def _write_superblock(lock: Lock, offset: int, data: bytes, durability: Durability) -> None:
    write_at(lock.fd, offset, data)
    durability.sync(lock.fd, lock.path)


def read_journal(overlay: Overlay, superblock: Superblock) -> Journal:
    """The journal of a file whose superblock says that it has one."""
    end = overlay.size - TRAILER.size
    if overlay.get(max(overlay.size - len(MAGIC), 0), len(MAGIC)) != MAGIC and superblock.end < overlay.size:
        # In format 1, pages that the edit had made and then freed can follow the journal.
        found = overlay.get(superblock.end, overlay.size - superblock.end).rfind(MAGIC)
        end = superblock.end + found + len(MAGIC) - TRAILER.size
    start, size, crc, magic = TRAILER.unpack(overlay.get(max(end, 0), TRAILER.size))
    if magic != MAGIC or not size <= start < end or (end - start) % ENTRY:
        raise Damage("the journal of an interrupted edit is missing")
    entries = bytes(overlay.get(start, end - start))
    pages = {number(entries, at): entries[at + 8 : at + ENTRY] for at in range(0, len(entries), ENTRY)}
    if zlib.crc32(entries) != crc or max(pages) * PAGE >= start or superblock.offset // PAGE not in pages:
        raise Damage("the journal of an interrupted edit is corrupt")
    return Journal(pages, size, superblock)

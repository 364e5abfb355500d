"""Changes a file all at once, or not at all, whenever a kill or a power cut comes.

The driver does that, and src/h5fast/driver/commit.h says how. This module also reads the journal of
formats 1 and 2, which held whole pages. docs/format.md has both layouts.
"""

import struct
import zlib

from h5fast._core import PAGE
from h5fast._format.metadata import Damage, number
from h5fast._format.overlay import Overlay
from h5fast._format.superblock import Superblock
from h5fast._os.durability import Durability
from h5fast._os.locks import Lock
from h5fast._os.signals import signals_deferred

_MAGIC = b"h5fast:1"
_TRAILER = struct.Struct("<QQI8s")  # the journal's offset, the file's new size, CRC-32 of the entries, magic
_ENTRY = 8 + PAGE


def commit(lock: Lock, overlay: Overlay, durability: Durability, changes: bool = True) -> None:
    """Make the locked file what `overlay` shows; without `changes`, only complete a commit that was interrupted.

    After a failure, as on a full disk, the file is as it was, unless a new overlay of it `is_interrupted`.
    """
    lock.exclude_readers()
    with signals_deferred():  # or Ctrl-C would leave a file that needs `recover`
        overlay.write_back(lambda: durability.sync(lock.fd, lock.path), changes)


def apply_page_journal(overlay: Overlay, superblock: Superblock) -> None:
    """Make `overlay` show a file of format 1 or 2, whose superblock says that it has a journal, with that applied."""
    end = overlay.size - _TRAILER.size
    if overlay.get(max(overlay.size - len(_MAGIC), 0), len(_MAGIC)) != _MAGIC and superblock.end < overlay.size:
        # It can be followed by pages that an edit of format 1 had freed, or by the journal of a recovery that died.
        found = overlay.get(superblock.end, overlay.size - superblock.end).rfind(_MAGIC)
        end = superblock.end + found + len(_MAGIC) - _TRAILER.size
    start, size, crc, magic = _TRAILER.unpack(overlay.get(max(end, 0), _TRAILER.size))
    if magic != _MAGIC or not size <= start < end or (end - start) % _ENTRY:
        raise Damage("the journal of an interrupted edit is missing")
    entries = bytes(overlay.get(start, end - start))
    pages = {number(entries, at): entries[at + 8 : at + _ENTRY] for at in range(0, len(entries), _ENTRY)}
    if zlib.crc32(entries) != crc or max(pages) * PAGE >= start or superblock.offset // PAGE not in pages:
        raise Damage("the journal of an interrupted edit is corrupt")
    for page, data in pages.items():
        overlay.put(page * PAGE, data)
    overlay.size = size

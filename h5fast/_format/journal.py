"""Edits a closed file all at once, or not at all.

HDF5 changes its metadata in place and in no safe order, so a kill during an edit can cost a whole
run. Here the edit is made in memory. Its pages go to a journal past the end of the file, then the
superblock is flagged, and only then are they written in place. See docs/format.md.
"""

import os
import struct
import zlib
from collections.abc import Callable

import h5py

from h5fast._core import PAGE
from h5fast._format.overlay import Overlay
from h5fast._format.superblock import JOURNALLED, Superblock, find_superblock
from h5fast._os.files import write_at
from h5fast._os.locks import Lock
from h5fast._os.signals import signals_deferred
from h5fast._repair.plan import Damage, Plan, number

MAGIC = b"h5fast:1"
TRAILER = struct.Struct("<QQI8s")  # the journal's offset, the file's new size, CRC-32 of the entries, magic
ENTRY = 8 + PAGE


def edit(lock: Lock, change: Callable[[h5py.File], object], fsync: bool) -> None:
    """Run `change` on the locked file, and keep what it did unless it raises."""
    overlay = Overlay(lock.fd)
    old_size, superblock = overlay.size, find_superblock(overlay)
    with overlay.open(lock.path, "r+") as file:
        change(file)
    in_place = {page: data for page, data in overlay.pages.items() if page * PAGE < old_size}
    entries = b"".join(page.to_bytes(8, "little") + data for page, data in in_place.items())
    start = (max(old_size, overlay.size) // PAGE + 1) * PAGE
    try:
        for page in sorted(overlay.pages.keys() - in_place.keys()):
            write_at(lock.fd, page * PAGE, overlay.pages[page])
        write_at(lock.fd, start, entries + TRAILER.pack(start, overlay.size, zlib.crc32(entries), MAGIC))
    except BaseException:
        os.ftruncate(lock.fd, old_size)
        raise
    *others, last = _in_order(list(in_place), superblock)
    steps: tuple[list[tuple[int, bytes | bytearray]], ...] = (
        [],
        [(superblock.offset, superblock.changed(JOURNALLED))],
        [(page * PAGE, in_place[page]) for page in others],
        [(last * PAGE, in_place[last])],
    )
    with signals_deferred():  # or Ctrl-C would leave a file that needs `recover`
        for step in steps:
            for offset, data in step:
                write_at(lock.fd, offset, data)
            if fsync:
                os.fsync(lock.fd)
        os.ftruncate(lock.fd, overlay.size)


def _in_order(pages: list[int], superblock: Superblock) -> list[int]:
    """The superblock's page goes last, as it clears the flags."""
    return sorted(pages, key=lambda page: (page == superblock.offset // PAGE, page))


def replay(plan: Plan, superblock: Superblock) -> None:
    """Plan to complete the edit that a kill interrupted."""
    size = plan.overlay.size - TRAILER.size
    start, new_size, crc, magic = TRAILER.unpack(plan.overlay.get(max(size, 0), TRAILER.size))
    if magic != MAGIC or not new_size <= start < size or (size - start) % ENTRY:
        raise Damage("the journal of an interrupted edit is missing")
    entries = bytes(plan.overlay.get(start, size - start))
    pages = {number(entries, at): entries[at + 8 : at + ENTRY] for at in range(0, len(entries), ENTRY)}
    if zlib.crc32(entries) != crc or max(pages) * PAGE >= start:
        raise Damage("the journal of an interrupted edit is corrupt")
    for page in _in_order(list(pages), superblock):
        plan.write(page * PAGE, pages[page])
    plan.end = plan.overlay.size = new_size
    plan.repairs.append("Completed an edit of the metadata that was interrupted.")

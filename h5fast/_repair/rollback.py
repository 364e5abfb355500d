"""Takes each dataset back to the furthest mark that can be proved. See `_format/checkpoint.py` for why that works."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from isal.isal_zlib import crc32

from h5fast._core import checksum
from h5fast._format.checkpoint import Checkpointed, Mark, Tracked, leaf_crc, read_area
from h5fast._format.header import Growing, read_growing
from h5fast._format.index import ChunkEntry, Index
from h5fast._format.metadata import UNDEFINED, Damage, is_sound
from h5fast._format.superblock import Superblock
from h5fast._repair.chunks import IndexCheck
from h5fast._repair.plan import Plan

READ_BYTES = 2**22
Claim = tuple[Mark, ChunkEntry | None]  # a checkpoint also knows where the last chunk was; a tip does not


def roll_back(plan: Plan, superblock: Superblock) -> None:
    """Does nothing for a file with no area, or with one that cannot be trusted."""
    if (area := read_area(plan.overlay, superblock.end)) is None:
        return
    checkpoints = area.read_checkpoints(plan.overlay)
    if len(checkpoints) < 2:
        plan.repairs.append("Passed over the checkpoints, which are damaged; after a power cut, check the last rows.")
        return
    datasets = [dataset for stream in area.streams for dataset in stream]
    for tracked, trusted, newest, tips in zip(datasets, *checkpoints[-2:], area.read_tips(plan.overlay), strict=True):
        _roll_back(plan, tracked, trusted, newest, tips)


def _roll_back(plan: Plan, tracked: Tracked, trusted: Checkpointed, newest: Checkpointed, tips: list[Mark]) -> None:
    name = tracked.name
    dataset = read_growing(plan, tracked.address, name)
    if dataset.fixed_crc() != tracked.header_crc:
        raise Damage(f"the header of {name!r} has a wrong checksum")
    claims: list[Claim] = [(newest.mark, newest.last), *((tip, None) for tip in tips)]
    shown = _shown_length(dataset, [trusted.mark.length, *(mark.length for mark, _ in claims)])
    if shown and (filled := shown + -shown % dataset.chunk_rows) > shown:
        claims += [(Mark(filled, tip.filled_crc, 0), None) for tip in tips if tip.filled_crc and tip.length > filled]
    best = _furthest(plan, dataset, name, trusted, claims)
    if shown is not None and best[0].length < shown:  # a kill may have torn the very entry of the last chunk
        with contextlib.suppress(Damage):
            IndexCheck(plan, replace(dataset, length=shown), name, whole=True).run()
            best = _furthest(plan, dataset, name, trusted, claims)
    mark, last = best
    # A tip is ahead of the header. Its rows are true, but no flush has promised them.
    length = mark.length if last or shown is None else max(min(mark.length, shown), trusted.mark.length)
    if length:
        _restore_index(plan, dataset, name, trusted, length, last)
    if not all(map(is_sound, dataset.header.blocks.values())):
        plan.repairs.append(f"Mended the header of {name!r}, which was torn.")
    for address, body in dataset.bodies(length, dataset.index if length else UNDEFINED).items():
        plan.rewrite(address, body)
    if shown is not None and length < shown:
        plan.repairs.append(f"Cut {name!r} from {shown} to {length} rows: the rest had not reached the device.")


def _shown_length(dataset: Growing, lengths: list[int]) -> int | None:
    """The length that matches the header's checksum, if any. In a torn header, that is the length before."""
    address = dataset.length_at[0]
    for length, index in [(dataset.length, dataset.index), *((n, dataset.index) for n in lengths), (0, UNDEFINED)]:
        if checksum(dataset.bodies(length, index)[address]) == dataset.header.blocks[address][-4:]:
            return length
    return None


def _furthest(plan: Plan, dataset: Growing, name: str, trusted: Checkpointed, claims: list[Claim]) -> Claim:
    """The longest of `claims` whose CRC matches the stored chunks, or else the `trusted` state."""
    best: Claim = (trusted.mark, trusted.last)
    claims = sorted((claim for claim in claims if claim[0].length > trusted.mark.length), key=lambda c: c[0].length)
    with contextlib.suppress(Damage):  # the index or a chunk did not arrive, so no longer claim holds either
        proof = _Proof(plan, dataset, name, trusted.mark, claims[-1][0].length) if claims else None
        for mark, last in claims:
            if proof and proof.holds(mark, last) and (mark.length > best[0].length or last):
                best = (mark, last)
    return best


class _Proof:
    """Reads the chunks of a dataset from the mark `start` on, and computes the CRC as the writer did."""

    def __init__(self, plan: Plan, dataset: Growing, name: str, start: Mark, longest: int) -> None:
        self._plan, self._band = plan, dataset.chunk_rows
        self._row_bytes = dataset.chunk_bytes // dataset.chunk_rows
        self._index = Index(plan, dataset, name)
        self._crc = start.crc
        self._rows = start.length - (start.length % self._band if self._index.filtered else 0)  # that the CRC covers
        self._entries = self._read_entries(start.length // self._band, dataset.chunks_for(longest))
        self._current = (-1, ChunkEntry(0, 0, 0))

    def holds(self, mark: Mark, last: ChunkEntry | None) -> bool:
        """Marks must be asked about in the order of their lengths."""
        held = mark.length % self._band if self._index.filtered else 0
        while self._rows < mark.length - held:
            chunk, skipped = divmod(self._rows, self._band)
            entry, count = self._entry(chunk), min(self._band - skipped, mark.length - self._rows)
            if self._index.filtered:
                self._crc = self._chunk_crc(self._crc, entry, entry.size)
            else:
                self._crc = self._read_crc(
                    self._crc, entry.address + skipped * self._row_bytes, count * self._row_bytes
                )
            self._rows += count
        if self._crc != mark.crc or not held:
            return self._crc == mark.crc
        found = self._entry(mark.length // self._band)  # its block must be there, even if `last` replaces it
        entry = last or found
        if not self._is_inside(entry.address, entry.size):
            return False
        # Of a chunk that is stored unfiltered, later writes fill the rest.
        sizes = [held * self._row_bytes] * (entry.size == self._index.chunk_bytes) + [entry.size]
        return any(self._chunk_crc(0, entry, size) == mark.last_crc for size in sizes)

    def _read_entries(self, first: int, stop: int) -> Iterator[tuple[int, ChunkEntry]]:
        for node in self._index.nodes(first, stop):
            if node.entries:
                for chunk in range(max(first, node.entries.first), node.entries.first + node.entries.used(stop)):
                    yield chunk, self._index.entry(node, chunk)

    def _entry(self, chunk: int) -> ChunkEntry:
        if self._current[0] < chunk:
            self._current = next(self._entries, self._current)
        if self._current[0] != chunk:
            raise Damage("a chunk is missing")
        return self._current[1]

    def _is_inside(self, address: int, size: int) -> bool:
        return self._plan.base + address + size <= self._plan.overlay.size

    def _chunk_crc(self, crc: int, entry: ChunkEntry, size: int) -> int:
        return self._read_crc(crc32(entry.mask.to_bytes(4, "little"), crc), entry.address, size)

    def _read_crc(self, crc: int, address: int, size: int) -> int:
        if not self._is_inside(address, size):
            raise Damage("a chunk is missing")
        for at in range(0, size, READ_BYTES):
            crc = crc32(self._plan.overlay.get(self._plan.base + address + at, min(READ_BYTES, size - at)), crc)
        return crc


def _restore_index(
    plan: Plan, dataset: Growing, name: str, trusted: Checkpointed, length: int, last: ChunkEntry | None
) -> None:
    """Rewrite each block that appends since `trusted` may have touched, as it is for `length` rows."""
    index, count, band = Index(plan, dataset, name), dataset.chunks_for(length), dataset.chunk_rows
    old_count = dataset.chunks_for(trusted.mark.length)
    if old_count and leaf_crc(index.leaf(old_count - 1), trusted.mark.length // band) != trusted.leaf_crc:
        raise Damage(f"{index.what} has a wrong checksum that no tear explains")
    torn = not is_sound(index.head)
    plan.rewrite(index.address, index.head_for(count))
    for node in index.nodes(max(0, old_count - 1), count):
        body = bytearray(node.cut(count))
        if last and index.filtered and node.entries and 0 < count - node.entries.first <= node.entries.count:
            body[node.place_of(count - 1)] = index.pack(last)
        torn = torn or not is_sound(node.data)
        if checksum(body) != node.data[-4:] or body != node.data[:-4]:
            plan.rewrite(node.address, bytes(body))
    if torn:
        plan.repairs.append(f"Mended {index.what}, which was torn.")

"""The chunk index of a growing dataset, an extensible array: checks it, and mends what a kill tore.

A write puts down chunks, then the index from its leaves up, then the extent. So a torn block has
entries past the extent that its checksum, which comes last, does not yet cover. Blanking them gives
the block as it was, and the checksum proves it.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from h5fast._core import PAGE
from h5fast._format.header import Header
from h5fast._repair.plan import UNDEFINED, Damage, Plan, number

NOWHERE = b"\xff" * 8
HEADER_SIZE = 72
PREFIX = 14  # signature, version, class, the header's address
LARGEST_BLOCK = 2**24
MOST_CUTS = 1024
MOST_ADDRESSES = 2**18


@dataclass(frozen=True)
class _Slots:
    """A row of slots in a block. Slot i stands for `span` chunks, from chunk `first + i * span` on."""

    offset: int
    count: int
    first: int
    span: int
    blank: bytes  # an empty slot; none if each is one bit

    def used(self, chunks: int) -> int:
        return min(max(0, -(-(chunks - self.first) // self.span)), self.count)

    def cut(self, body: bytearray, chunks: int) -> None:
        """Blank the slots that `chunks` chunks do not need."""
        used, width = self.used(chunks), len(self.blank)
        if width:
            body[self.offset + used * width : self.offset + self.count * width] = self.blank * (self.count - used)
        elif used < self.count:
            start, stop = self.offset + used // 8, self.offset + (self.count + 7) // 8
            body[start:stop] = bytes([body[start] & (0xFF00 >> used % 8) & 0xFF]) + bytes(stop - start - 1)


class Index:
    """Walks one index. A `whole` dataset must have every chunk within its extent.

    `suspect` lists the chunks that must be read before a mend without proof can be trusted.
    """

    def __init__(self, plan: Plan, header: Header, name: str, whole: bool) -> None:
        self.plan, self.header, self.name, self.whole = plan, header, name, whole
        self.what = f"the chunk index of {name!r}"
        self.chunk_bytes = math.prod(header.chunk)
        self.count = -(-header.length // header.chunk[header.axis]) * header.tiles
        self.held = header.length % header.chunk[header.axis]  # rows in a last, part-filled chunk
        self.suspect = range(0)
        self._found = 0
        self._seen: set[int] = set()

    def check(self) -> None:
        if self.header.index != UNDEFINED:
            self._walk()
        if self.whole and self._found != self.count:
            raise Damage(f"{self.what} lacks {self.count - self._found} of its {self.count} chunks")

    def _walk(self) -> None:
        head = self.plan.read(self.header.index, HEADER_SIZE, self.what)
        filtered, width, bits, inline, least, pointers, page_bits = head[5:12]
        plausible = width == 8 if not filtered else 13 <= width <= 20
        if head[:5] != b"EAHD\0" or not plausible or (bits, inline, least, pointers, page_bits) != (32, 4, 16, 4, 10):
            raise Damage(f"{self.what} is malformed")  # the library has only ever used these parameters
        self.filtered, self.blank = bool(filtered), NOWHERE + bytes(width - 8)
        self.page = 1 << page_bits
        root, highest = number(head, 60), number(head, 44)
        if self.plan.is_torn(self.header.index, head, self.what):
            # Only counters change here. They are advice, but for the highest entry, and the walk
            # checks all that hangs from the root.
            highest, root = max(highest, self.count), root if self.count else UNDEFINED
            body = head[:44] + highest.to_bytes(8, "little") + head[52:60] + root.to_bytes(8, "little")
            self.plan.rewrite(self.header.index, body)
            self._mended()
        if self.whole and highest < self.count:
            raise Damage(f"{self.what} ends before the dataset does")
        if root != UNDEFINED:
            self._root(root, inline, least, levels=1 + bits - 4)

    def _root(self, address: int, inline: int, least: int, levels: int) -> None:
        """The root holds a few entries, the data blocks of four levels, and a block for each other level."""
        entries = _Slots(PREFIX, inline, 0, 1, self.blank)
        offset, first, children = PREFIX + inline * len(self.blank), inline, []
        for level in range(levels):
            blocks, span = 2 ** (level // 2), least * 2 ** ((level + 1) // 2)
            slots = _Slots(offset, blocks, first, span, NOWHERE)
            if level >= 4:
                slots = _Slots(offset, 1, first, blocks * span, NOWHERE)
            children.append((slots, level >= 4, span))
            offset, first = offset + 8 * slots.count, first + blocks * span
        body = self._block(address, offset, b"EAIB", [slots for slots, _, _ in children], entries)
        for slots, indirect, span in children:
            for child, first in self._children(body, slots):
                if indirect:
                    self._super_block(child, first, slots.span // span, span)
                else:
                    self._data_block(child, first, span)

    def _super_block(self, address: int, first: int, blocks: int, span: int) -> None:
        pages = span // self.page if span > self.page else 0
        written = _Slots(PREFIX + 4, blocks * pages, first, self.page, b"")
        children = _Slots(PREFIX + 4 + blocks * ((pages + 7) // 8), blocks, first, span, NOWHERE)
        body = self._block(address, children.offset + 8 * blocks, b"EASB", [written, children])
        page_bytes = self.page * len(self.blank) + 4
        for child, start in self._children(body, children):
            if not pages:
                self._data_block(child, start, span)
                continue
            self._block(child, PREFIX + 4, b"EADB", [])
            # All its pages are allocated at once, so the file may end before the block does.
            self.plan.end = max(self.plan.end, self.plan.base + child + PREFIX + 8 + pages * page_bytes)
            for page in range(pages):
                bit = (start - first) // self.page + page
                if body[written.offset + bit // 8] & (0x80 >> bit % 8):
                    entries = _Slots(0, self.page, start + page * self.page, 1, self.blank)
                    self._block(child + PREFIX + 8 + page * page_bytes, page_bytes - 4, b"", [], entries)

    def _data_block(self, address: int, first: int, span: int) -> None:
        entries = _Slots(PREFIX + 4, span, first, 1, self.blank)
        self._block(address, entries.offset + span * len(self.blank), b"EADB", [], entries)

    def _children(self, body: bytes, slots: _Slots) -> Iterator[tuple[int, int]]:
        for i in range(slots.used(self.count)):
            if (child := number(body, slots.offset + 8 * i)) != UNDEFINED:
                yield child, slots.first + i * slots.span

    def _block(
        self, address: int, size: int, signature: bytes, children: list[_Slots], entries: _Slots | None = None
    ) -> bytes:
        """Check one block. After a kill, also blank what is past the extent, which a resumed run reuses."""
        if size > LARGEST_BLOCK or address in self._seen:
            raise Damage(f"{self.what} is malformed")
        self._seen.add(address)
        block = self.plan.read(address, size + 4, self.what)
        if signature and (block[:4] != signature or number(block, 6) != self.header.index):
            raise Damage(f"{self.what} is malformed")
        slots = [*children, entries] if entries else children
        torn = self.plan.is_torn(address, block, self.what)
        if torn:
            block = self._explain(address, block, slots, entries)
            self._mended()
        body = _cut(block[:-4], slots, self.count)
        if torn or (self.plan.may_be_torn and body != block[:-4]):
            self.plan.rewrite(address, body)
        if entries:
            self._check_entries(body, entries)
        return body

    def _mended(self) -> None:
        self.plan.repairs.append(f"Mended a block of {self.what}, which the kill had torn.")

    def _explain(self, address: int, block: bytes, slots: list[_Slots], entries: _Slots | None) -> bytes:
        """`block`, right for every chunk within the extent, if a tear explains its checksum."""
        later = sorted({s.first + i * s.span for s in slots for i in range(s.used(self.count), s.count)})
        for chunks in [self.count, 2**64, *later[:MOST_CUTS]]:
            if self.plan.explains(address, block, _cut(block[:-4], slots, chunks)):
                return block
        # Filling a filtered chunk moves it, so that write also changes the last entries in the extent.
        if entries and self.filtered and self.held and entries.used(self.count):
            moved = range(entries.used(self.count - self.header.tiles), entries.used(self.count))
            start, stop = (entries.offset + i * len(self.blank) for i in (moved.start, moved.stop))
            breaks = self.plan.page_breaks(address, len(block))
            if any(start < at < stop and (at - start) % len(self.blank) for at in breaks):
                return self._restore_entry(address, block, slots, stop - len(self.blank))
            if moved and breaks[-1] > start:
                self.suspect = range(entries.first, entries.first + moved.stop)
                return block
        raise Damage(f"{self.what} has a wrong checksum that no tear explains")

    def _restore_entry(self, address: int, block: bytes, slots: list[_Slots], at: int) -> bytes:
        """The tear ran through the last entry. It had named an unfiltered chunk: search for that."""
        width = len(self.blank)
        body = _cut(block[:-4], slots, self.count)
        before = min(number(block, at - width), self.plan.overlay.size) if at >= width + PREFIX else 0
        step = PAGE if self.chunk_bytes >= 200 else 1
        places = range(max(0, before // PAGE - 1) * PAGE, self.plan.overlay.size, step)
        size = (self.chunk_bytes % 256 ** (width - 12)).to_bytes(width - 12, "little")
        for place, filters in itertools.islice(
            itertools.product(places[:MOST_ADDRESSES], (1, 2, 3, 4)), MOST_ADDRESSES
        ):
            entry = place.to_bytes(8, "little") + size + (2**filters - 1).to_bytes(4, "little")
            if self.plan.explains(address, block, body[:at] + entry + body[at + width :]):
                self.plan.write(self.plan.base + address + at, entry)
                return block[:at] + entry + block[at + width :]
        raise Damage(f"{self.what} has a wrong checksum that no tear explains")

    def _check_entries(self, body: bytes, entries: _Slots) -> None:
        """Every chunk within the extent must lie within the file."""
        used, width = entries.used(self.count), len(self.blank)
        table = np.frombuffer(body, "u1", used * width, entries.offset).reshape(used, width)
        fields = np.zeros((2, used, 8), "u1")
        fields[0], fields[1, :, : max(0, width - 12)] = table[:, :8], table[:, 8 : max(8, width - 4)]
        addresses, sizes = fields.view("<u8")[..., 0]
        present = addresses != np.uint64(UNDEFINED)
        self._found += int(present.sum())
        if not present.any():
            return
        if self.chunk_bytes >= 2**48:
            raise Damage(f"{self.what} is malformed")
        if not self.filtered:
            sizes[:] = self.chunk_bytes
            if self.held:  # HDF5 may have written no more of these than their rows
                rows = self.held if self.header.axis == 0 and self.header.tiles == 1 else 0
                sizes[entries.used(self.count - self.header.tiles) :] = self.chunk_bytes // self.header.chunk[0] * rows
        room = np.uint64(self.plan.overlay.size - self.plan.base)
        addresses, sizes = addresses[present], sizes[present]
        if (addresses > room).any() or (sizes > room - addresses).any():
            raise Damage(f"the file ends before the rows of {self.name!r} do")
        if not self.filtered:
            self.plan.end = max(self.plan.end, self.plan.base + int(addresses.max()) + self.chunk_bytes)
        order = np.argsort(addresses)
        if (np.diff(addresses[order]) < sizes[order][:-1]).any():
            raise Damage(f"{self.what} has chunks that overlap")


def _cut(body: bytes, slots: list[_Slots], chunks: int) -> bytes:
    """`body` as it would be with only `chunks` chunks."""
    result = bytearray(body)
    for each in slots:
        each.cut(result, chunks)
    return bytes(result)

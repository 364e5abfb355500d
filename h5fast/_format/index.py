"""The chunk index of a growing dataset: an extensible array, which is a tree with an entry for each chunk."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from h5fast._format.header import Growing
from h5fast._format.metadata import UNDEFINED, Blocks, Damage, number, with_number

NOWHERE = b"\xff" * 8
HEAD_SIZE = 72
PREFIX = 14  # signature, version, class, the head's address
LARGEST_BLOCK = 2**24
# The library has only ever used these parameters.
BITS, INLINE, LEAST, POINTERS, PAGE_BITS = PARAMETERS = (32, 4, 16, 4, 10)
PAGE_ENTRIES = 1 << PAGE_BITS


class ChunkEntry(NamedTuple):
    """Where a chunk is stored, and the mask of the filters that it skipped."""

    address: int
    size: int
    mask: int


@dataclass(frozen=True)
class Slots:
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


@dataclass(frozen=True)
class Node:
    """One block of the tree, with its checksum. Its `slots` include its `entries`, if it has any."""

    address: int
    data: bytes
    slots: tuple[Slots, ...]
    entries: Slots | None = None
    end: int = 0  # of its space in the file, where that holds pages which need not be written yet

    def cut(self, chunks: int) -> bytes:
        """Its body as it would be with only `chunks` chunks."""
        body = bytearray(self.data[:-4])
        for each in self.slots:
            each.cut(body, chunks)
        return bytes(body)

    def place_of(self, chunk: int) -> slice:
        """Where the entry of `chunk` is in `data`."""
        assert self.entries
        start = self.entries.offset + (chunk - self.entries.first) * len(self.entries.blank)
        return slice(start, start + len(self.entries.blank))


class Index:
    """Reads the index of `dataset`, which must have one. No checksum is checked."""

    def __init__(self, blocks: Blocks, dataset: Growing, name: str) -> None:
        self.blocks, self.address, self.chunk_bytes = blocks, dataset.index, dataset.chunk_bytes
        self.what = f"the chunk index of {name!r}"
        self.head = blocks.read(self.address, HEAD_SIZE, self.what)
        self.filtered, self.width = bool(self.head[5]), self.head[6]
        plausible = 13 <= self.width <= 20 if self.filtered else self.width == 8
        if self.head[:5] != b"EAHD\0" or not plausible or tuple(self.head[7:12]) != PARAMETERS:
            raise self.malformed()
        if self.chunk_bytes >= 2**48:
            raise self.malformed()
        self.blank = NOWHERE + bytes(self.width - 8)
        self.highest, self.root = number(self.head, 44), number(self.head, 60)

    def malformed(self) -> Damage:
        return Damage(f"{self.what} is malformed")

    def head_for(self, chunks: int) -> bytes:
        """The head's body for `chunks` chunks. Its other counters are only statistics."""
        return with_number(with_number(self.head[:-4], 44, chunks), 60, self.root if chunks else UNDEFINED)

    def entry(self, node: Node, chunk: int) -> ChunkEntry:
        data = node.data[node.place_of(chunk)]
        if not self.filtered:
            return ChunkEntry(number(data, 0), self.chunk_bytes, 0)
        return ChunkEntry(number(data, 0), number(data, 8, self.width - 12), number(data, self.width - 4, 4))

    def pack(self, entry: ChunkEntry) -> bytes:
        """An entry of a filtered dataset, as it is stored."""
        size = entry.size % 256 ** (self.width - 12)
        widths = zip((entry.address, size, entry.mask), (8, self.width - 12, 4), strict=True)
        return b"".join(value.to_bytes(width, "little") for value, width in widths)

    def places(self, node: Node, chunks: int) -> tuple[NDArray[np.uint64], NDArray[np.uint64]]:
        """The addresses and sizes in the entries of `node`, for as many as `chunks` chunks need."""
        assert node.entries
        used, width = node.entries.used(chunks), self.width
        table = np.frombuffer(node.data, "u1", used * width, node.entries.offset).reshape(used, width)
        fields = np.zeros((2, used, 8), "u1")
        fields[0], fields[1, :, : max(0, width - 12)] = table[:, :8], table[:, 8 : max(8, width - 4)]
        addresses, sizes = fields.view("<u8")[..., 0]
        if not self.filtered:
            sizes[:] = self.chunk_bytes
        return addresses, sizes

    def nodes(self, first: int, stop: int) -> Iterator[Node]:
        """The root, then the blocks under it that hold or lead to the chunks `first` to `stop`, in order."""
        if self.root == UNDEFINED:
            return
        entries, levels = _root_slots(self.blank)
        size = levels[-1][0].offset + 8
        root = self._node(self.root, size, b"EAIB", (*(slots for slots, _ in levels), entries), entries)
        yield root
        for slots, span in levels:
            if slots.first >= stop:
                return
            for child, start in _children(root, slots, first, stop):
                if slots.span == span:
                    yield self._data_block(child, start, span)
                else:
                    yield from self._super_block(child, start, slots.span // span, span, first, stop)

    def leaf(self, chunk: int) -> Node:
        """The block with the entry of `chunk`."""
        nodes = list(self.nodes(chunk, chunk + 1))
        if not (nodes and (entries := nodes[-1].entries) and 0 <= chunk - entries.first < entries.count):
            raise Damage(f"{self.what} lacks a chunk")
        return nodes[-1]

    def _super_block(self, address: int, start: int, count: int, span: int, first: int, stop: int) -> Iterator[Node]:
        pages = span // PAGE_ENTRIES if span > PAGE_ENTRIES else 0
        written = Slots(PREFIX + 4, count * pages, start, PAGE_ENTRIES, b"")
        children = Slots(PREFIX + 4 + count * ((pages + 7) // 8), count, start, span, NOWHERE)
        node = self._node(address, children.offset + 8 * count, b"EASB", (written, children))
        yield node
        page_bytes = PAGE_ENTRIES * self.width + 4
        for child, child_start in _children(node, children, first, stop):
            if not pages:
                yield self._data_block(child, child_start, span)
                continue
            yield self._node(child, PREFIX + 4, b"EADB", (), end=child + PREFIX + 8 + pages * page_bytes)
            for page in range(pages):
                entries = Slots(0, PAGE_ENTRIES, child_start + page * PAGE_ENTRIES, 1, self.blank)
                bit = (entries.first - start) // PAGE_ENTRIES
                is_written = node.data[written.offset + bit // 8] & (0x80 >> bit % 8)
                if is_written and first - PAGE_ENTRIES < entries.first < stop:
                    yield self._node(child + PREFIX + 8 + page * page_bytes, page_bytes - 4, b"", (entries,), entries)

    def _data_block(self, address: int, first: int, span: int) -> Node:
        entries = Slots(PREFIX + 4, span, first, 1, self.blank)
        return self._node(address, entries.offset + span * self.width, b"EADB", (entries,), entries)

    def _node(
        self,
        address: int,
        size: int,
        signature: bytes,
        slots: tuple[Slots, ...],
        entries: Slots | None = None,
        end: int = 0,
    ) -> Node:
        if size > LARGEST_BLOCK:
            raise self.malformed()
        data = self.blocks.read(address, size + 4, self.what)
        if signature and (data[:6] != signature + self.head[4:6] or number(data, 6) != self.address):
            raise self.malformed()
        return Node(address, data, slots, entries, end)


@functools.cache
def _root_slots(blank: bytes) -> tuple[Slots, list[tuple[Slots, int]]]:
    """The root holds a few entries, the data blocks of four levels, and a super block for each other level.

    Returns the slots of those entries, and those of each level with the entries in one of its data blocks.
    """
    offset, first, levels = PREFIX + INLINE * len(blank), INLINE, []
    for level in range(1 + BITS - 4):
        blocks, span = 2 ** (level // 2), LEAST * 2 ** ((level + 1) // 2)
        count, reach = (blocks, span) if level < 4 else (1, blocks * span)
        levels.append((Slots(offset, count, first, reach, NOWHERE), span))
        offset, first = offset + 8 * count, first + blocks * span
    return Slots(PREFIX, INLINE, 0, 1, blank), levels


def _children(node: Node, slots: Slots, first: int, stop: int) -> Iterator[tuple[int, int]]:
    """The address and the first chunk of each child that has some of the chunks `first` to `stop`."""
    for i in range(max(0, (first - slots.first) // slots.span), slots.used(stop)):
        if (child := number(node.data, slots.offset + 8 * i)) != UNDEFINED:
            yield child, slots.first + i * slots.span

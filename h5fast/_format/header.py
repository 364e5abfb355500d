"""Object headers. That of a growing dataset holds its extent, and the address of its chunk index."""

import math
import zlib
from collections.abc import Iterator
from dataclasses import dataclass

from h5fast._format.metadata import UNDEFINED, Blocks, Damage, number, with_number

DATASPACE, LINK_INFO, LAYOUT, CONTINUATION, ATTRIBUTE_INFO, FILE_SPACE = 0x01, 0x02, 0x08, 0x10, 0x15, 0x17
SHARED = 0x02  # the message is kept elsewhere
HAS_TIMES = 0x20
CHUNKED, EXTENSIBLE_ARRAY = 2, 4


@dataclass(frozen=True)
class Message:
    block: int  # the address of the block that holds it
    offset: int  # in that block
    data: bytes


@dataclass(frozen=True)
class Header:
    """An object's blocks by address, the first one first, and its messages by type. No checksum is checked."""

    blocks: dict[int, bytes]
    messages: dict[int, Message]

    def trees(self) -> Iterator[int]:
        """The addresses of the B-trees of its links and attributes, which an object with many of those has."""
        for kind, counter_bytes in ((LINK_INFO, 8), (ATTRIBUTE_INFO, 2)):
            if message := self.messages.get(kind):
                flags = number(message.data, 1, 1)
                first = 2 + (counter_bytes if flags & 1 else 0) + 8  # after the address of a heap
                addresses = (number(message.data, first + 8 * i) for i in range(2 if flags & 2 else 1))
                yield from (address for address in addresses if address != UNDEFINED)


def read_header(blocks: Blocks, address: int, what: str) -> Header | None:
    """None for a header in the older format, which SWMR does not write."""
    if blocks.read(address, 5, what) != b"OHDR\x02":
        return None
    flags = blocks.read(address, 6, what)[5]
    size_at = 6 + (16 if flags & HAS_TIMES else 0) + (4 if flags & 0x10 else 0)
    start = size_at + (1 << (flags & 3))
    size = start + number(blocks.read(address, start, what), size_at, start - size_at) + 4
    prefix = 6 if flags & 0x04 else 4
    header, pending = Header({}, {}), [(address, size, start)]
    for at, size, offset in pending:
        if at in header.blocks or not offset + 4 <= size <= 2**26:
            raise Damage(f"{what} is malformed")
        block = header.blocks[at] = blocks.read(at, size, what)
        while offset + prefix <= size - 4:
            start = offset + prefix
            end = start + number(block, offset + 1, 2)
            if not block[offset + 3] & SHARED:
                message = header.messages[block[offset]] = Message(at, start, block[start : min(end, size - 4)])
                if block[offset] == CONTINUATION:
                    pending.append((number(message.data, 0), number(message.data, 8), 4))
            offset = end
    return header


def read_old_message(blocks: Blocks, address: int, kind: int, what: str) -> Message | None:
    """A message from a header in the older format. That has no checksums, so the message counts as its own block."""
    if blocks.read(address, 1, what) != b"\x01":
        return None
    pending = {address + 16: number(blocks.read(address, 16, what), 8, 4)}
    seen = set()
    while pending:
        at, size = pending.popitem()
        if at in seen:
            raise Damage(f"{what} is malformed")
        seen.add(at)
        block, offset = blocks.read(at, size, what), 0
        while offset + 8 <= size:
            found, data = number(block, offset, 2), block[offset + 8 : offset + 8 + number(block, offset + 2, 2)]
            if found == kind:
                return Message(at + offset + 8, 0, data)
            if found == CONTINUATION:
                pending[number(data, 0)] = number(data, 8)
            offset += 8 + len(data)
    return None


@dataclass(frozen=True)
class Growing:
    """A dataset that has one unlimited axis, and so an extensible array as its index."""

    header: Header
    length_at: tuple[int, int]  # the block and the offset of the unlimited axis's length
    index_at: tuple[int, int]  # likewise for the address of the index
    axis: int
    length: int
    limits: list[int]
    chunk: list[int]  # ends with the size of an element
    index: int

    @property
    def address(self) -> int:
        return next(iter(self.header.blocks))

    @property
    def chunk_rows(self) -> int:
        return self.chunk[self.axis]

    @property
    def chunk_bytes(self) -> int:
        return math.prod(self.chunk)

    @property
    def tiles(self) -> int:
        """The chunks that the index sets aside for each step along the unlimited axis."""
        return math.prod(-(-limit // self.chunk[axis]) for axis, limit in enumerate(self.limits) if axis != self.axis)

    def chunks_for(self, length: int) -> int:
        return -(-length // self.chunk_rows) * self.tiles

    def bodies(self, length: int, index: int) -> dict[int, bytes]:
        """The header's blocks, less their checksums, with another length and index."""
        bodies = {address: block[:-4] for address, block in self.header.blocks.items()}
        for (address, offset), value in ((self.length_at, length), (self.index_at, index)):
            bodies[address] = with_number(bodies[address], offset, value)
        return bodies

    def fixed_crc(self) -> int:
        """A checksum of all in the header that appending does not change."""
        first, *others = self.bodies(0, 0).values()
        if first[5] & HAS_TIMES:
            first = first[:6] + first[22:]
        return zlib.crc32(b"".join([first, *others]))


def as_growing(header: Header | None, what: str) -> Growing | None:
    """None unless `header` is that of such a dataset."""
    if header is None or DATASPACE not in header.messages or LAYOUT not in header.messages:
        return None
    space, layout = header.messages[DATASPACE], header.messages[LAYOUT]
    version, kind = number(layout.data, 0, 1), number(layout.data, 1, 1)
    if version < 4 or kind != CHUNKED:
        return None
    axes, width = number(layout.data, 3, 1), number(layout.data, 4, 1)
    index_at = 5 + axes * width + 6  # after the index's type and its five parameters
    if number(layout.data, index_at - 6, 1) != EXTENSIBLE_ARRAY:
        return None
    chunk = [number(layout.data, 5 + i * width, width) for i in range(axes)]
    rank, dims_at = number(space.data, 1, 1), 8 if number(space.data, 0, 1) == 1 else 4
    sizes = [number(space.data, dims_at + 8 * i) for i in range(2 * rank)]
    dims, limits = sizes[:rank], sizes[rank:]
    if axes != rank + 1 or not all(chunk) or limits.count(UNDEFINED) != 1 or max(dims) >= 2**63:
        raise Damage(f"{what} is malformed")
    axis = limits.index(UNDEFINED)
    places = (space.block, space.offset + dims_at + 8 * axis), (layout.block, layout.offset + index_at)
    return Growing(header, *places, axis, dims[axis], limits, chunk, number(layout.data, index_at))


def read_growing(blocks: Blocks, address: int, name: str) -> Growing:
    """The dataset at `address`, which must be a growing one."""
    what = f"the header of {name!r}"
    if (dataset := as_growing(read_header(blocks, address, what), what)) is None:
        raise Damage(f"{what} is malformed")
    return dataset

"""The object header of a dataset: its extent, and where its chunk index is."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from h5fast._repair.plan import UNDEFINED, Damage, Plan, number

DATASPACE, LAYOUT, CONTINUATION = 0x01, 0x08, 0x10
SHARED = 0x02  # the message is kept elsewhere
CHUNKED, EXTENSIBLE_ARRAY = 2, 4
LONGEST_SEARCH = 2**18  # rows that one write can have added, for all that we try


@dataclass
class Header:
    """A dataset that has one unlimited axis, and so an extensible array as its index."""

    address: int  # of the block that holds the extent
    size: int
    length_at: int  # the offset in that block of the unlimited axis's length
    axis: int
    dims: list[int]
    limits: list[int]
    chunk: list[int]  # ends with the size of an element
    index: int

    @property
    def length(self) -> int:
        return self.dims[self.axis]

    @property
    def tiles(self) -> int:
        """The chunks that the index sets aside for each step along the unlimited axis."""
        others = [axis for axis in range(len(self.dims)) if axis != self.axis]
        return math.prod(-(-self.limits[axis] // self.chunk[axis]) for axis in others)

    def shorten(self, plan: Plan, length: int) -> None:
        block = plan.read(self.address, self.size, "a header")
        plan.rewrite(self.address, _with(block[:-4], self.length_at, length))
        self.dims[self.axis] = length


@dataclass
class _Message:
    address: int  # of its block
    block: bytes
    offset: int
    data: bytes


def _with(body: bytes, offset: int, value: int) -> bytes:
    return body[:offset] + value.to_bytes(8, "little") + body[offset + 8 :]


def read_header(plan: Plan, address: int, name: str) -> Header | None:
    """Check the object at `address`, and mend its header if torn. None unless it is such a dataset."""
    what = f"the header of {name!r}"
    if plan.read(address, 5, what) != b"OHDR\x02":
        return None  # an older format, which SWMR does not write; HDF5 will judge it
    found, torn = _messages(plan, address, what)
    header = None
    if DATASPACE in found and LAYOUT in found:
        header, index_at = _dataset(found[DATASPACE], found[LAYOUT], what)
    if torn:
        if header is None or torn != [header.address]:
            raise Damage(f"{what} has a wrong checksum")
        _mend(plan, header, found[DATASPACE].block, index_at if found[LAYOUT].address == header.address else None)
        plan.repairs.append(f"Mended the header of {name!r}, which the kill had torn.")
        return read_header(plan, address, name)
    return header


def _messages(plan: Plan, address: int, what: str) -> tuple[dict[int, _Message], list[int]]:
    """The object's messages by type, and the addresses of its torn blocks."""
    flags = plan.read(address, 6, what)[5]
    size_at = 6 + (16 if flags & 0x20 else 0) + (4 if flags & 0x10 else 0)
    start = size_at + (1 << (flags & 3))
    size = start + number(plan.read(address, start, what), size_at, start - size_at) + 4
    prefix = 6 if flags & 0x04 else 4
    blocks, found, torn = [(address, size, start)], {}, []
    seen: set[int] = set()
    for at, size, offset in blocks:
        if at in seen or not offset + 4 <= size <= 2**26:
            raise Damage(f"{what} is malformed")
        seen.add(at)
        block = plan.read(at, size, what)
        if plan.is_torn(at, block, what):
            torn.append(at)
        for kind, message in _split(at, block, offset, prefix):
            if kind == CONTINUATION:
                blocks.append((number(message.data, 0), number(message.data, 8), 4))
            found[kind] = message
    return found, torn


def _split(address: int, block: bytes, offset: int, prefix: int) -> Iterator[tuple[int, _Message]]:
    while offset + prefix <= len(block) - 4:
        start = offset + prefix
        end = start + number(block, offset + 1, 2)
        if not block[offset + 3] & SHARED:
            yield block[offset], _Message(address, block, start, block[start : min(end, len(block) - 4)])
        offset = end


def _dataset(space: _Message, layout: _Message, what: str) -> tuple[Header | None, int]:
    """The header, and the offset of the index's address within the layout's block."""
    version, kind = number(layout.data, 0, 1), number(layout.data, 1, 1)
    if version < 4 or kind != CHUNKED:
        return None, 0
    axes, width = number(layout.data, 3, 1), number(layout.data, 4, 1)
    index_at = 5 + axes * width + 6  # after the index's type and its five parameters
    if number(layout.data, index_at - 6, 1) != EXTENSIBLE_ARRAY:
        return None, 0
    chunk = [number(layout.data, 5 + i * width, width) for i in range(axes)]
    rank, dims_at = number(space.data, 1, 1), 8 if number(space.data, 0, 1) == 1 else 4
    sizes = [number(space.data, dims_at + 8 * i) for i in range(2 * rank)]
    dims, limits = sizes[:rank], sizes[rank:]
    if axes != rank + 1 or not all(chunk) or limits.count(UNDEFINED) != 1 or max(dims) >= 2**63:
        raise Damage(f"{what} is malformed")
    axis = limits.index(UNDEFINED)
    length_at = space.offset + dims_at + 8 * axis
    index = number(layout.data, index_at)
    return Header(
        space.address, len(space.block), length_at, axis, dims, limits, chunk, index
    ), layout.offset + index_at


def _mend(plan: Plan, header: Header, block: bytes, index_at: int | None) -> None:
    """The torn block has the new length and the old checksum, so the checksum can name the old length."""

    def earlier() -> Iterator[bytes]:
        if index_at is not None:  # before the first write there was no index
            yield _with(_with(block[:-4], header.length_at, 0), index_at, UNDEFINED)
        for length in range(header.length, max(-1, header.length - LONGEST_SEARCH), -1):
            yield _with(block[:-4], header.length_at, length)

    for body in earlier():
        if plan.explains(header.address, block, body):
            return plan.rewrite(header.address, body)
    raise Damage("the header of a dataset has a wrong checksum that no tear explains")

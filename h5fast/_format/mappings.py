"""Changes which rows a virtual dataset shows, in place.

HDF5 can only make such a dataset anew, which would break every hard link, reference and dimension scale that leads
to it. Its header holds the extent, and the place of one object in a global heap, which lists the mappings. So this
writes that object, and patches the header.
"""

import struct
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from h5fast._core import checksum
from h5fast._format.header import DATASPACE, LAYOUT, Header, Message, read_header
from h5fast._format.metadata import UNDEFINED, Blocks, Damage, is_sound, number

_COMMENT, _VIRTUAL = 0x0D, 3
_HEAP = struct.Struct("<5s3xQ")  # signature and version; the size of the collection
_OBJECT = struct.Struct("<H6xQ")  # index, size
_LEAST_HEAP = 4096
_PADDING = b"h5fast:p"  # starts the object that fills the rest of a collection, so that HDF5 puts nothing there
_ALL, _NONE = (struct.pack("<IIII", kind, 1, 0, 0) for kind in (3, 0))  # selections


class MappedRows(NamedTuple):
    """A dataset by its path from the root of the same file. With `rows` None, HDF5 asks the dataset itself."""

    path: str
    rows: int | None


def virtual_header(blocks: Blocks, address: int, comment: bytes) -> Header | None:
    """The header at `address`, if that is still a virtual dataset's with this comment."""
    try:
        header = read_header(blocks, address, "a header")
    except Damage:
        return None
    if header is None or not all(map(is_sound, header.blocks.values())):
        return None
    layout, found = header.messages.get(LAYOUT), header.messages.get(_COMMENT)
    return header if layout and layout.data[1] == _VIRTUAL and found and found.data == comment + b"\0" else None


def _extent(header: Header) -> list[int]:
    """The shape that the header records."""
    space = header.messages[DATASPACE].data
    return [number(space, _shape_at(space) + 8 * axis) for axis in range(space[1])]


def remap(blocks: Blocks, datasets: Sequence[tuple[Header, Sequence[MappedRows]]]) -> None:
    """Have each dataset show its sources end to end. They share one collection, which may be put at the file's end."""
    if not any(sources or _heap_place(header)[0] != UNDEFINED for header, sources in datasets):
        return
    objects = [_mappings(_extent(header)[1:], sources) for header, sources in datasets]
    body = b"".join(_object(index, each) for index, each in enumerate(objects, 1))
    address = _write_heap(blocks, [header for header, _ in datasets], body, len(objects) + 1)
    for index, (header, sources) in enumerate(datasets, 1):
        space, layout = header.messages[DATASPACE], header.messages[LAYOUT]
        rows, at = sum(source.rows or 0 for source in sources), _shape_at(space.data)
        changes = {(space, at): struct.pack("<Q", rows)}
        changes[layout, 2] = struct.pack("<QI", address, index)
        if space.data[2] & 1:  # it has limits
            is_open_ended = sources and sources[-1].rows is None
            changes[space, at + 8 * space.data[1]] = struct.pack("<Q", UNDEFINED if is_open_ended else rows)
        _patch(blocks, header, changes)


def _shape_at(space: bytes) -> int:
    return 8 if space[0] == 1 else 4


def _mappings(row_shape: list[int], sources: Sequence[MappedRows]) -> bytes:
    """Each has its file, its dataset, the selection in that, and the selection in the virtual dataset."""
    head = struct.pack("<IIBII", 2, 2, 1, 4 + 32 * (len(row_shape) + 1), len(row_shape) + 1)  # one regular hyperslab
    tail = b"".join(struct.pack("<4Q", 0, 1, 1, size) for size in row_shape)
    pieces, start = [struct.pack("<BQ", 0, len(sources) or 1)], 0
    if not sources:  # a mapping of nothing, so that the dataset keeps its place in the collection
        pieces.append(b".\0/\0" + _ALL + _NONE)
    for path, rows in sources:
        # With all of the source selected, one that is too short raises instead of being padded.
        taken = _ALL if rows is not None else head + struct.pack("<4Q", 0, 1, 1, UNDEFINED) + tail
        placed = struct.pack("<4Q", start, 1, 1, UNDEFINED if rows is None else rows)
        pieces.append(b".\0%b\0%b%b%b%b" % (path.replace("%", "%%").encode(), taken, head, placed, tail))
        start += rows or 0
    body = b"".join(pieces)
    return body + checksum(body)


def _object(index: int, data: bytes) -> bytes:
    return _OBJECT.pack(index, len(data)) + data + bytes(-len(data) % 8)


def _write_heap(blocks: Blocks, headers: list[Header], body: bytes, padding_index: int) -> int:
    """Write a collection over the datasets' old one if it fits, or else with room to grow. Returns its address."""
    needed = _HEAP.size + len(body) + _OBJECT.size + len(_PADDING)
    address, size = _own_heap(blocks, headers)
    if size < needed:
        address, size = blocks.overlay.size - blocks.base, max(_LEAST_HEAP, needed + needed // 16 * 8)
        blocks.overlay.size += size
    padding = _OBJECT.pack(padding_index, size - needed + len(_PADDING)) + _PADDING
    blocks.overlay.put(blocks.base + address, _HEAP.pack(b"GCOL\x01", size) + body + padding)
    return address


def _heap_place(header: Header) -> tuple[int, ...]:
    """The address of the collection with the dataset's mappings, and their index in it."""
    return struct.unpack_from("<QI", header.messages[LAYOUT].data, 2)


def _own_heap(blocks: Blocks, headers: list[Header]) -> tuple[int, int]:
    """The address and size of a collection with nothing but the mappings of these datasets; the size is 0 for none."""
    places = {_heap_place(header) for header in headers} - {(UNDEFINED, 0)}
    if len({address for address, _ in places}) != 1:
        return 0, 0
    address = next(iter(places))[0]
    size, at = _HEAP.unpack(blocks.read(address, _HEAP.size, "a heap"))[1], _HEAP.size
    while at + _OBJECT.size + len(_PADDING) <= size:
        start = blocks.read(address + at, _OBJECT.size + len(_PADDING), "a heap")
        index, length = _OBJECT.unpack_from(start)
        at += _OBJECT.size + length + -length % 8
        if (address, index) not in places:
            return address, size if start.endswith(_PADDING) and at == size else 0
    return 0, 0


def _patch(blocks: Blocks, header: Header, changes: Mapping[tuple[Message, int], bytes]) -> None:
    bodies = {message.block: bytearray(header.blocks[message.block][:-4]) for message, _ in changes}
    for (message, offset), data in changes.items():
        bodies[message.block][message.offset + offset : message.offset + offset + len(data)] = data
    for address, body in bodies.items():
        blocks.rewrite(address, bytes(body))

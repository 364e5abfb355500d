"""The checkpoint area: what lets `recover` find a true prefix of a run after a kill or a power cut.

Why it is needed. An append writes its chunks, then the index from the leaves up, then the length in the
dataset's header. A kill stops that order at one point, so the file shows only true rows. But the device takes
pages in any order until a sync, so after a power cut the header can count rows that never arrived, and a
block that was rewritten in place can be part old and part new.

Why a little is enough. What a sync has covered stays true, because appending never changes an earlier chunk
or its entry, and SWMR never reuses space. Only the last, part-filled chunk can move. So to go back to a sync,
`recover` needs for each dataset its length then, and the entry of its last chunk. It blanks all later slots
of the index, and computes the checksums anew.

How the later rows are kept. The writer keeps a running CRC of all that it stores in each dataset. A length
with its CRC is a *mark*. From a mark that is known to be on the device, any later mark can be proved by
reading the chunks between the two. So it does not matter whether it was a kill or a power cut, nor whether
the file has been copied since: `recover` takes the furthest mark that it can prove.

Marks are written to two kinds of place:

- Three *checkpoints*, in turn, each just before a sync. That the newest is there shows that the sync of the
  one before it had ended. So that one is trusted, and the newest is proved from it. The third place is the
  one that is being overwritten.
- For each stream, two *tips*, in turn, each after a write's chunks and before its index and header. After a
  kill, one of the two has every row that the headers show. Completing a compressed chunk moves it, so the
  older tip no longer verifies, while the index may not yet lead to the newer one's last rows. Each tip therefore
  also stores the CRC at the end of that chunk.

Why it is never stale. The area lies just past the end of the file as the superblock records it, which a
writer in SWMR mode updates only when it closes. Any program that closes the file either moves that end or
cuts the area off, and HDF5 lets no other writer in before that.

The layout is in docs/format.md.
"""

import json
import os
import struct
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from h5fast._core import PAGE
from h5fast._format.header import Growing
from h5fast._format.index import ChunkEntry, Index, Node
from h5fast._format.metadata import Blocks
from h5fast._format.overlay import Overlay

MAGIC = b"h5fast:2"
SECTOR = 512
CHECKPOINTS = 3
_HEAD = struct.Struct("<8sQII")  # magic, the superblock's end of the file, a random salt, the size of the list
_TRAILER = struct.Struct("<Q")  # the superblock's end of the file again
_MARK = struct.Struct("<QIII4x")  # as in write/progress.pxi
_STATE = struct.Struct("<QIIIQQI")


class Mark(NamedTuple):
    """For a dataset with filters, `crc` covers its full chunks, and `last_crc` a part-filled one.

    Only a tip has `filled_crc`: what `crc` was when the writer last completed a part-filled chunk.
    """

    length: int
    crc: int
    last_crc: int
    filled_crc: int = 0


class Checkpointed(NamedTuple):
    """A dataset in a checkpoint. `leaf_crc` covers the entries that share a block with that of its `last` chunk."""

    mark: Mark
    leaf_crc: int
    last: ChunkEntry


class Tracked(NamedTuple):
    """A dataset that an area covers."""

    name: str
    address: int  # of its header
    header_crc: int


@dataclass(frozen=True)
class Area:
    """Where everything is in the area of a file whose superblock says that it ends at `file_end`."""

    file_end: int
    salt: int  # the initial value of each CRC, so that nothing from an earlier area is ever valid
    streams: list[list[Tracked]]
    list_bytes: int

    @classmethod
    def new(cls, file_end: int, streams: list[list[Tracked]]) -> "Area":
        return cls(file_end, int.from_bytes(os.urandom(4), "little"), streams, len(json.dumps(streams)))

    @property
    def start(self) -> int:
        return _round_up(self.file_end, PAGE)

    @property
    def end(self) -> int:
        return _round_up(self.tips_at()[-1] + _TRAILER.size, PAGE)

    @property
    def _checkpoint_bytes(self) -> int:
        return 8 + _STATE.size * sum(map(len, self.streams)) + 4

    def checkpoint_at(self, place: int) -> int:
        first = self.start + _round_up(_HEAD.size + self.list_bytes + 4, SECTOR)
        return first + place * _round_up(self._checkpoint_bytes, SECTOR)

    def tips_at(self) -> list[int]:
        """Where each stream's two tips start, and where the last ones end."""
        offsets = [self.checkpoint_at(CHECKPOINTS)]
        for stream in self.streams:
            offsets.append(offsets[-1] + 2 * _tip_bytes(stream))
        return offsets

    def image(self, states: Sequence[Checkpointed]) -> bytes:
        """A new area. Its checkpoints 0 and 1 are `states`, so it must be on the device before it counts."""
        image = bytearray(self.end - self.start)
        head = _HEAD.pack(MAGIC, self.file_end, self.salt, self.list_bytes) + json.dumps(self.streams).encode()
        for offset, data in [(self.start, _sealed(head, 0)), self.checkpoint(0, states), self.checkpoint(1, states)]:
            image[offset - self.start : offset - self.start + len(data)] = data
        image[-_TRAILER.size :] = _TRAILER.pack(self.file_end)
        return bytes(image)

    def checkpoint(self, number: int, states: Iterable[Checkpointed]) -> tuple[int, bytes]:
        """The offset and the bytes of a checkpoint."""
        body = b"".join(_STATE.pack(*state.mark[:3], state.leaf_crc, *state.last) for state in states)
        return self.checkpoint_at(number % CHECKPOINTS), _sealed(number.to_bytes(8, "little") + body, self.salt)

    def read_checkpoints(self, overlay: Overlay) -> list[list[Checkpointed]]:
        """Those that are whole, the oldest first."""
        found = {}
        for place in range(CHECKPOINTS):
            if body := _unsealed(overlay, self.checkpoint_at(place), self._checkpoint_bytes, self.salt):
                states = [
                    Checkpointed(Mark(*each[:3]), each[3], ChunkEntry(*each[4:]))
                    for each in _STATE.iter_unpack(body[8:])
                ]
                found[int.from_bytes(body[:8], "little")] = states
        return [found[number] for number in sorted(found)]

    def read_tips(self, overlay: Overlay) -> list[list[Mark]]:
        """For each dataset, its marks in the tips that are whole."""
        marks: list[list[Mark]] = []
        for stream, offset in zip(self.streams, self.tips_at(), strict=False):
            size = _tip_bytes(stream)
            tips = [
                unpack_marks(body) for at in (0, size) if (body := _unsealed(overlay, offset + at, size, self.salt))
            ]
            marks += [[tip[column] for tip in tips] for column in range(len(stream))]
        return marks


def read_area(overlay: Overlay, file_end: int) -> Area | None:
    """The area of a file that is open in SWMR mode; None if it has none, or a damaged one."""
    start = _round_up(file_end, PAGE)
    if start + _HEAD.size > overlay.size:
        return None
    magic, recorded_end, salt, list_bytes = _HEAD.unpack(overlay.get(start, _HEAD.size))
    if (magic, recorded_end) != (MAGIC, file_end):
        return None
    if (head := _unsealed(overlay, start, _HEAD.size + list_bytes + 4, 0)) is None:
        return None
    streams = [[Tracked(*dataset) for dataset in stream] for stream in json.loads(head[_HEAD.size :])]
    return Area(file_end, salt, streams, list_bytes)


def drop_last_area(overlay: Overlay) -> None:
    """If nothing was allocated since the file was last opened, it ends in that area. Give its space back."""
    (file_end,) = _TRAILER.unpack(overlay.get(overlay.size - _TRAILER.size, _TRAILER.size))
    if (area := read_area(overlay, file_end)) and area.end == overlay.size:
        overlay.put(area.start, bytes(area.end - area.start))  # HDF5 expects new space to hold zeros
        overlay.size = file_end


def unpack_marks(data: bytes) -> list[Mark]:
    return [Mark(*each) for each in _MARK.iter_unpack(data)]


def state_at(blocks: Blocks, dataset: Growing, name: str, mark: Mark) -> Checkpointed:
    """The state of a dataset whose index, in the file, has reached `mark`."""
    if not (chunks := dataset.chunks_for(mark.length)):
        return Checkpointed(mark, 0, ChunkEntry(0, 0, 0))
    index = Index(blocks, dataset, name)
    leaf = index.leaf(chunks - 1)
    return Checkpointed(mark, leaf_crc(leaf, mark.length // dataset.chunk_rows), index.entry(leaf, chunks - 1))


def leaf_crc(leaf: Node, full_chunks: int) -> int:
    """The CRC of the full chunks' entries in `leaf`, by which `recover` checks them before it rewrites the block."""
    assert leaf.entries
    return zlib.crc32(leaf.data[leaf.entries.offset : leaf.place_of(full_chunks).start])


def _tip_bytes(stream: list[Tracked]) -> int:
    return _MARK.size * len(stream) + 4


def _round_up(offset: int, unit: int) -> int:
    return offset + -offset % unit


def _sealed(body: bytes, salt: int) -> bytes:
    return body + zlib.crc32(body, salt).to_bytes(4, "little")


def _unsealed(overlay: Overlay, offset: int, size: int, salt: int) -> bytes | None:
    if offset + size > overlay.size:
        return None
    data = bytes(overlay.get(offset, size))
    return data[:-4] if _sealed(data[:-4], salt) == data else None

"""The writer's side of the checkpoint area: makes one in a file, and writes its checkpoints."""

from collections.abc import Sequence

from h5fast._core import Progress
from h5fast._format.checkpoint import Area, Checkpointed, Mark, Tracked, state_at, unpack_marks
from h5fast._format.file_space import round_end, stop_keeping_free_space
from h5fast._format.header import read_growing
from h5fast._format.metadata import Blocks
from h5fast._format.overlay import Overlay
from h5fast._format.superblock import OPEN_IN_SWMR, Superblock, find_superblock
from h5fast._os.files import write_at
from h5fast._run.open_stream import OpenStream


def mark_open(overlay: Overlay, streams: Sequence[OpenStream], protect: bool) -> "Checkpoints | None":
    """Make the closed file in `overlay` one that is open in SWMR mode; with `protect`, against a power cut too."""
    superblock = find_superblock(overlay)
    blocks = Blocks(overlay, superblock.offset)
    stop_keeping_free_space(blocks, superblock)
    overlay.size = superblock.end
    checkpoints = Checkpoints(blocks, superblock, streams) if protect and streams else None
    overlay.put(superblock.offset, superblock.changed(OPEN_IN_SWMR))
    return checkpoints


class Checkpoints:
    """Puts a new area for `streams` into the overlay of `blocks`."""

    def __init__(self, blocks: Blocks, superblock: Superblock, streams: Sequence[OpenStream]) -> None:
        addresses = {name: address for stream in streams for name, address in stream.addresses.items()}
        datasets = {name: read_growing(blocks, address, name) for name, address in addresses.items()}
        tracked = [[Tracked(name, addresses[name], datasets[name].fixed_crc()) for name in s.paths] for s in streams]
        self._area = Area.new(superblock.end, tracked)
        self._base, self._number = blocks.base, 1
        self._states = {name: state_at(blocks, each, name, Mark(each.length, 0, 0)) for name, each in datasets.items()}
        self._progress: list[Progress] = []
        blocks.overlay.put(self._area.start, self._area.image(list(self._states.values())))
        blocks.overlay.size = round_end(blocks, superblock, self._area.end)

    def start(self, fd: int) -> list[Progress]:
        """The area is in the file `fd` now. Returns what each stream's slabs report to."""
        self._progress = [
            Progress(fd, offset, self._area.salt, [self._states[each.name].mark.length for each in stream])
            for stream, offset in zip(self._area.streams, self._area.tips_at(), strict=False)
        ]
        return self._progress

    def capture(self, fd: int) -> list[Checkpointed]:
        """What the file holds now. No write may be under way."""
        blocks = Blocks(Overlay(fd), self._base)
        for stream, progress in zip(self._area.streams, self._progress, strict=True):
            for (name, address, _), mark in zip(stream, unpack_marks(progress.marks), strict=True):
                if mark != self._states[name].mark:
                    self._states[name] = state_at(blocks, read_growing(blocks, address, name), name, mark)
        return list(self._states.values())

    def write(self, fd: int, states: Sequence[Checkpointed]) -> None:
        """A sync must follow, and succeed, before this is called again."""
        write_at(fd, *self._area.checkpoint(self._number + 1, states))
        self._number += 1

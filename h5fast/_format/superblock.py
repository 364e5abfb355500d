"""The block at the start of a file that says whether it is open, and where it ends."""

from dataclasses import dataclass

from h5fast._core import checksum
from h5fast._format.metadata import Damage, is_sound, number
from h5fast._format.overlay import Overlay

SIGNATURE = b"\x89HDF\r\n\x1a\n"
SIZE = 48

OPEN_TO_WRITE = 1
OPEN_IN_SWMR = 5
JOURNALLED = 3  # in formats 1 and 2, these flags said that the file has a journal; HDF5 never sets them
_JOURNAL_MARK = 0x83  # in place of the version, as in src/h5fast/driver/superblock.h


@dataclass(frozen=True)
class Superblock:
    offset: int
    data: bytes

    @property
    def version(self) -> int:
        return self.data[8]

    @property
    def is_modern(self) -> bool:
        """Whether this is the format of SWMR, with addresses of the usual size."""
        return self.version == 3 and self.data[9:11] == b"\x08\x08"

    @property
    def flags(self) -> int:
        """HDF5 ignores the flags of older formats."""
        return self.data[11] if self.is_modern else 0

    @property
    def end(self) -> int:
        """Where the file ended when it was last closed. A writer in SWMR mode does not keep this up to date."""
        return number(self.data, 28)

    @property
    def extension(self) -> int:
        """The address of an object header with settings of the whole file."""
        return number(self.data, 20)

    @property
    def root(self) -> int:
        return number(self.data, 36)

    def changed(self, flags: int, end: int | None = None) -> bytes:
        """The block with other flags, and another end of the file."""
        body = bytearray(self.data[:-4])
        body[11] = flags
        body[28:36] = (self.end if end is None else end).to_bytes(8, "little")
        return bytes(body) + checksum(body)


def find_superblock(overlay: Overlay) -> Superblock:
    """It is at 0, or after a user block at 512, 1024, 2048 and so on."""
    offset = 0
    while offset + SIZE <= overlay.size:
        block = Superblock(offset, bytes(overlay.get(offset, SIZE)))
        if block.data.startswith(SIGNATURE):
            if block.version == _JOURNAL_MARK:  # the overlay would have applied a sound one
                raise Damage("the journal of an interrupted commit is corrupt")
            if block.is_modern and not is_sound(block.data):
                raise Damage("the superblock has a wrong checksum")
            return block
        offset = max(512, 2 * offset)
    raise Damage("it is not an HDF5 file")

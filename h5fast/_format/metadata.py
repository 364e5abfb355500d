"""What all of HDF5's blocks of metadata have in common: addresses, little-endian numbers and a checksum."""

from h5fast._core import checksum
from h5fast._format.overlay import Overlay

UNDEFINED = 2**64 - 1  # HDF5's address of nothing


class Damage(Exception):
    """The bytes are not what the format allows."""


def number(data: bytes | bytearray, offset: int, size: int = 8) -> int:
    if offset + size > len(data):
        raise Damage("a block of metadata ends too soon")
    return int.from_bytes(data[offset : offset + size], "little")


def with_number(data: bytes, offset: int, value: int) -> bytes:
    """`data`, with another 8-byte number at `offset`."""
    return data[:offset] + value.to_bytes(8, "little") + data[offset + 8 :]


def is_sound(block: bytes) -> bool:
    """Whether `block` ends with the checksum of the rest."""
    return checksum(block[:-4]) == block[-4:]


class Blocks:
    """A file's blocks by address. Addresses count from `base`, where the superblock is."""

    def __init__(self, overlay: Overlay, base: int = 0) -> None:
        self.overlay, self.base = overlay, base

    def read(self, address: int, size: int, what: str) -> bytes:
        if self.base + address + size > self.overlay.size:
            raise Damage(f"the file ends before {what}")
        return bytes(self.overlay.get(self.base + address, size))

    def rewrite(self, address: int, body: bytes) -> None:
        """Replace a block by `body` and its checksum, in the overlay."""
        self.overlay.put(self.base + address, body + checksum(body))

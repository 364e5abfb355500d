"""Changes to a file that are decided but not yet made."""

import errno
import os

from h5fast._core import PAGE, checksum
from h5fast._format.overlay import Overlay
from h5fast._os.files import write_at

UNDEFINED = 2**64 - 1  # HDF5's address of nothing


class Damage(Exception):
    """Something that no kill explains."""


def damaged(path: str, cause: object) -> OSError:
    return OSError(errno.EBADMSG, f"cannot be recovered, and was left as it is: {cause}", path)


def number(data: bytes | bytearray, offset: int, size: int = 8) -> int:
    if offset + size > len(data):
        raise Damage("a block of metadata ends too soon")
    return int.from_bytes(data[offset : offset + size], "little")


class Plan:
    """`overlay` shows the file with the changes made. Addresses count from `base`, as HDF5's do."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self.overlay = Overlay(fd)
        self.base = 0
        self.may_be_torn = False
        self.end = self.overlay.size  # of the space in use, which need not all be written
        self.repairs: list[str] = []
        self._writes: list[tuple[int, bytes]] = []

    def write(self, offset: int, data: bytes) -> None:
        self.overlay.put(offset, data)
        self._writes.append((offset, data))

    def read(self, address: int, size: int, what: str) -> bytes:
        if self.base + address + size > self.overlay.size:
            raise Damage(f"the file ends before {what}")
        return bytes(self.overlay.get(self.base + address, size))

    def page_breaks(self, address: int, size: int) -> range:
        """The offsets in a block at which a kill can have stopped its write."""
        return range(PAGE - (self.base + address) % PAGE, size, PAGE)

    def is_torn(self, address: int, block: bytes, what: str) -> bool:
        """Whether a block's checksum is wrong, which is damage unless a kill can have torn the block."""
        if checksum(block[:-4]) == block[-4:]:
            return False
        if not self.may_be_torn or not self.page_breaks(address, len(block)):
            raise Damage(f"{what} has a wrong checksum")
        return True

    def explains(self, address: int, block: bytes, body: bytes) -> bool:
        """Whether a torn `block` has the checksum of `body`, or as much of it as the tear let through."""
        last_break = self.page_breaks(address, len(block))[-1]
        expected, written = checksum(body), last_break - len(body)
        return expected == block[-4:] or (written > 0 and expected[:written] == block[-4:][:written])

    def rewrite(self, address: int, body: bytes) -> None:
        """Replace a block. If that can tear, its checksum goes first and tells the next try what was meant."""
        if self.page_breaks(address, len(body) + 4):
            self.write(self.base + address + len(body), checksum(body))
        self.write(self.base + address, body + checksum(body))

    def apply(self) -> None:
        """Make the changes. The last, which clears the superblock's flags, waits for the others."""
        if not self._writes:
            return
        *first, last = self._writes
        for offset, data in first:
            write_at(self.fd, offset, data)
        if self.end >= os.fstat(self.fd).st_size:
            os.ftruncate(self.fd, self.end)  # also frees the space that the writer had reserved
        os.fsync(self.fd)
        write_at(self.fd, *last)
        os.ftruncate(self.fd, self.end)
        os.fsync(self.fd)

"""Catches the bytes of an HDF5 file at telling moments, and finds the blocks of metadata in them."""

import re
import struct
from unittest import mock

from h5fast._core import checksum
from h5fast._os.durability import Durability
from h5fast._os.files import read_at

PAGE = 4096
JOURNAL_MARK = b"\x83"


def blocks_of(image, signatures=b"OHDR|OCHK|EAHD|EAIB|EASB|EADB|\x89HDF"):
    """Where each checksummed block starts and where its checksum is."""
    for match in re.finditer(signatures, image):
        start = match.start()
        sizes = [*range(18, 600), *(18 + n * width for n in (64, 128, 256, 512) for width in (8, 14, 15))]
        for end in (start + size for size in sizes):
            if checksum(image[start:end]) == image[end : end + 4]:
                yield start, end
                break


def before_each_journal_ends(look):
    """A context in which `look` is called whenever a file has a whole journal that is yet to be applied."""
    was_marked = [False]

    def sync(self, fd, path, real=Durability.sync):
        real(self, fd, path)
        is_marked = read_at(fd, 8, 1) == JOURNAL_MARK
        if is_marked and not was_marked[0]:
            look()
        was_marked[0] = is_marked

    return mock.patch.object(Durability, "sync", sync)


def journal_entries(image):
    """Where each entry of a marked file's journal starts and stops."""
    at, kind = int.from_bytes(image[16:24], "little"), 0
    while kind != 3:
        kind, length = struct.unpack_from("<II", image, at + 4)
        yield at, (at := at + 20 + length * (2 if kind == 2 else 1))


def reseal_journal(image, entries):
    """Give the entries of a changed journal the checksums that fit them."""
    seed = int.from_bytes(image[12:16], "little")
    for start, stop in entries:
        image[start : start + 4] = checksum(image[start + 4 : stop], seed)
        seed = int.from_bytes(image[start : start + 4], "little")

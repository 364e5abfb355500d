"""Catches the bytes of an HDF5 file at telling moments, and finds the blocks of metadata in them."""

import re
from unittest import mock

from h5fast._core import checksum
from h5fast._format.journal import Journal

PAGE = 4096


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

    def complete(*arguments, real=Journal.complete):
        look()
        real(*arguments)

    return mock.patch.object(Journal, "complete", complete)

"""Finds the blocks of metadata in the bytes of an HDF5 file."""

import re

from h5fast._core import checksum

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

"""Runs any of HDF5's filter pipelines on one chunk, by way of a dataset in memory."""

import math
import os
import struct
from functools import cached_property
from typing import Any

import numpy as np
from h5py import h5d, h5f, h5p, h5s, h5z
from numpy.typing import NDArray

from h5fast._values.layout import Layout

# From the range that HDF5 keeps for private use; it allows 32 filters. Not 65535, whose bytes are those of no address.
_UNUSED_IDS = range(0xE5A0, 0xE5A0 + 32)


class FilterPipeline:
    """Encodes and decodes chunks with the very parameters in `layout`. It holds no file open between calls.

    A filter sees only its parameters and a chunk's bytes, so the dataset in memory is one flat chunk.
    """

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._elements = math.prod(layout.chunks)

    @property
    def blank_chunk(self) -> NDArray[Any]:
        """A chunk of the fill value."""
        return self._as_rows(bytearray(self._layout.fill) * self._elements)

    def encode(self, raw: bytes) -> tuple[int, bytes]:
        """The filter mask and the stored form of one chunk."""
        file = _open_in_memory(self._image)
        dataset = h5d.open(file, b"chunk")
        dataset.write(h5s.ALL, h5s.ALL, np.frombuffer(raw, "u1"), self._layout.memory_type)
        return dataset.read_direct_chunk((0,))

    def decode(self, mask: int, stored: Any) -> NDArray[Any]:
        """The rows in a stored chunk."""
        file = _open_in_memory(self._image)
        h5d.open(file, b"chunk").write_direct_chunk((0,), bytes(stored), mask)
        # Opened anew, because HDF5 remembers the chunk that it has just written, but not its mask.
        raw = np.zeros(self._elements * len(self._layout.fill), "u1")
        h5d.open(file, b"chunk").read(h5s.ALL, h5s.ALL, raw, self._layout.memory_type)
        return self._as_rows(raw)

    def _as_rows(self, raw: Any) -> NDArray[Any]:
        return np.ndarray((self._layout.chunks[0], *self._layout.rule.shape), self._layout.rule.dtype, raw)

    @cached_property
    def _image(self) -> bytes:
        """A file with the empty dataset.

        When a dataset is created, each filter rewrites its parameters as its present version would, and a
        file's may be from an older one. So the dataset is created with ids that no filter has, and the
        real ones are put in afterwards. The oldest file format has no checksum to stand in the way.
        """
        layout, creation, changes = self._layout, h5p.create(h5p.DATASET_CREATE), []
        creation.set_chunk((self._elements,))
        for (number, parameters), optional, stand_in in zip(
            layout.filters, layout.optional_filters, _UNUSED_IDS, strict=False
        ):
            flags = h5z.FLAG_OPTIONAL if optional else h5z.FLAG_MANDATORY
            if number == h5z.FILTER_NBIT:  # its parameters follow from the type, and can be too many to read
                creation.set_filter(number, flags)
                continue
            creation.set_filter(stand_in, h5z.FLAG_OPTIONAL, parameters)
            # In the file: the id, the length of the name, the flags, and the number of parameters.
            heads = (stand_in, 0, h5z.FLAG_OPTIONAL, len(parameters)), (number, 0, flags, len(parameters))
            changes.append([struct.pack("<4H", *head) for head in heads])
        file = _open_in_memory(None)
        h5d.create(file, b"chunk", layout.file_type, h5s.create_simple((self._elements,)), creation)
        h5f.flush(file)
        image = file.get_file_image()
        for old, new in changes:
            image = image.replace(old, new, 1)  # the filters come before the chunk's size, which could look alike
        return image


def _open_in_memory(image: bytes | None) -> h5f.FileID:
    """A file with no chunk cache, which is empty or a copy of `image`. It closes with its last id."""
    access, name = h5p.create(h5p.FILE_ACCESS), f"h5fast-{os.urandom(16).hex()}".encode()
    access.set_fapl_core(backing_store=False)
    access.set_cache(0, 0, 0, 0.0)
    access.set_libver_bounds(h5f.LIBVER_EARLIEST, h5f.LIBVER_LATEST)
    if image is None:
        return h5f.create(name, h5f.ACC_EXCL, fapl=access)
    access.set_file_image(image)
    return h5f.open(name, h5f.ACC_RDWR, access)

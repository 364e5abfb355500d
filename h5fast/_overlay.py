"""A file as HDF5 would see it after some changes, with the file itself left alone.

Reading through an overlay takes no lock and shares no state with other handles in the process.
Writing through one cannot fail for lack of disk space, or be cut short by a kill.
"""

import os
from collections.abc import Iterator
from typing import Any

import h5py
from h5py import h5f, h5fd, h5p

PAGE = 4096


class Overlay:
    """Changed pages in memory, over the descriptor `fd` or over nothing. It is a file object to h5py."""

    def __init__(self, fd: int | None = None) -> None:
        self.fd = fd
        self.size = 0 if fd is None else os.fstat(fd).st_size
        self.pages: dict[int, bytearray] = {}
        # Bytes that cover the file's without freezing the rest of their page, as a live file needs.
        self.pinned = (0, b"")
        self._position = 0

    def get(self, start: int, size: int) -> bytearray:
        """`size` bytes from `start`, with zeros past the end."""
        data = bytearray(size)
        self._read(start, memoryview(data))
        return data

    def put(self, start: int, data: Any) -> None:
        view = memoryview(data)
        for page, inside, outside in _pages(start, len(view)):
            if page not in self.pages:
                self.pages[page] = self.get(page * PAGE, PAGE)
            self.pages[page][inside] = view[outside]
        self.size = max(self.size, start + len(view))

    def _read(self, start: int, view: memoryview) -> None:
        done = 0
        while self.fd is not None and done < len(view):
            if not (count := os.preadv(self.fd, [view[done:]], start + done)):
                break
            done += count
        view[done:] = bytes(len(view) - done)
        for page, inside, outside in _pages(start, len(view)) if self.pages else ():
            if page in self.pages:
                view[outside] = self.pages[page][inside]
        at, pinned = self.pinned
        low, high = max(start, at), min(start + len(view), at + len(pinned))
        if low < high:
            view[low - start : high - start] = pinned[low - at : high - at]

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> None:
        self._position = offset + (self.size if whence == os.SEEK_END else 0)

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> None:
        self._read(self._position, memoryview(buffer))

    def write(self, data: Any) -> None:
        self.put(self._position, data)

    def truncate(self, size: int) -> None:
        self.size = size

    def flush(self) -> None:
        pass

    def open(self, name: str, mode: str, libver: int = h5f.LIBVER_V110) -> h5py.File:
        """Open as HDF5, with `mode` "r", "r+" or "w". `name` is only what the file calls itself."""
        access = access_list(libver)
        access.set_fileobj_driver(h5fd.fileobj_driver, self)
        if mode == "w":
            creation = h5p.create(h5p.FILE_CREATE)
            creation.set_obj_track_times(False)
            return h5py.File(h5f.create(os.fsencode(name), h5f.ACC_TRUNC, fcpl=creation, fapl=access))
        return h5py.File(h5f.open(os.fsencode(name), h5f.ACC_RDONLY if mode == "r" else h5f.ACC_RDWR, access))

    def image(self) -> bytes:
        """The whole content."""
        return bytes(self.get(0, self.size))


def _pages(start: int, size: int) -> Iterator[tuple[int, slice, slice]]:
    """Each page that a range touches, with their overlap as a slice of the page and of the range."""
    for page in range(start // PAGE, (start + size + PAGE - 1) // PAGE):
        low, high = max(start, page * PAGE), min(start + size, (page + 1) * PAGE)
        yield page, slice(low - page * PAGE, high - page * PAGE), slice(low - start, high - start)


def access_list(libver: int = h5f.LIBVER_V110) -> h5p.PropFAID:
    """How h5fast opens the files that it owns: in a format that HDF5 1.10 reads, or an older one."""
    access = h5p.create(h5p.FILE_ACCESS)
    access.set_libver_bounds(libver, h5f.LIBVER_V18 if libver == h5f.LIBVER_EARLIEST else libver)
    if libver == h5f.LIBVER_V110:
        # A kill can tear a write only at a page boundary. This keeps every block of metadata that
        # fits in a page within one.
        access.set_alignment(200, PAGE)
    metadata_slots, slots, _, policy = access.get_cache()
    access.set_cache(metadata_slots, slots, 0, policy)
    return access


def memory_file() -> h5py.File:
    """A new file that exists only in memory."""
    return h5py.File(f"h5fast-{os.urandom(16).hex()}", "w", driver="core", backing_store=False, rdcc_nbytes=0)

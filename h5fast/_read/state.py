"""Whether a file is being written, is closed, or was left open by a writer that died."""

import contextlib
import os
from typing import Literal

from h5py import h5f

from h5fast._append.handles import is_plain
from h5fast._format.catalogue import Catalogue
from h5fast._format.metadata import Damage
from h5fast._format.overlay import Overlay
from h5fast._format.superblock import find_superblock
from h5fast._h5py import phil
from h5fast._os.files import is_at, open_to_read
from h5fast._os.locks import Lock, busy, give_write_back, has_writer, is_edited, is_live
from h5fast._read.reader import Reader

State = Literal["live", "closed", "dead"]


def state_of(reader: Reader, catalogue: Catalogue | None) -> State:
    """The state now of the file that `reader` has open, and in which it has found `catalogue`."""
    return _state(reader.fd, reader.path, catalogue)


def _state(fd: int, path: str, catalogue: Catalogue | None) -> State:
    is_open_master = catalogue is not None and catalogue.kind == "master" and catalogue.open
    for _ in range(2):  # a writer can come or go between two probes, so a death must be seen twice
        # Its writer lets go of a master only after a new one has taken its name.
        if is_live(fd) or is_edited(fd) or (is_open_master and not is_at(fd, path)):
            return "live"
        overlay = Overlay(fd)
        if overlay.has_tail and (has_writer(fd) or _is_written_here(fd)):  # a File for which HDF5 takes no lock
            return "live"
        if not is_open_master and not _is_flagged(overlay):
            return "closed"
        if has_writer(fd) or _is_written_here(fd):  # plain h5py holds no lock in SWMR mode
            return "live"
    return "dead"


def _is_flagged(overlay: Overlay) -> bool:
    try:
        return overlay.is_interrupted or bool(find_superblock(overlay).flags)
    except Damage:
        return False


def _is_written_here(fd: int) -> bool:
    """Whether this process's HDF5 has the file open to write. Not every system can tell `has_writer` that."""
    with phil:
        return any(
            file.get_intent() & h5f.ACC_RDWR and is_plain(file) and os.path.sameopenfile(file.get_vfd_handle(), fd)
            for file in h5f.get_obj_ids(types=h5f.OBJ_FILE)
        )


def refuse_live(path: str) -> None:
    """Raise FileBusyError if any program is writing the file, if there is one."""
    with contextlib.suppress(FileNotFoundError), open_to_read(path) as file:
        if _state(file.fileno(), path, None) == "live":
            raise busy(path)


def take_over(path: str) -> None:
    """Call this before opening a file to write. Refuses a live one, and gives a dead run its write permission back."""
    refuse_live(path)
    with contextlib.suppress(FileNotFoundError), Reader(path) as reader:
        catalogue = None if os.fstat(reader.fd).st_mode & 0o222 else reader.catalogue_or_none()
        if catalogue and (catalogue.open or reader.flags) and not is_live(reader.fd):
            give_write_back(path, catalogue.write_bits)


def lock_unless_live(path: str, *, writer: bool) -> Lock:
    take_over(path)
    return Lock(path, writer=writer)

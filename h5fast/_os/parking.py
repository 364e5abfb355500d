"""Replaces a file that is open, on Windows, where a rename often cannot.

The new version is *parked*: renamed to `NAME.h5fast-next`. It is the file from then on, to all of h5fast and on every
system, in either of two cases:

- `NAME` is missing. So the old version can be removed and the new one renamed, with no moment that has neither.
  That works where only h5fast's own handles are open.
- It ends in the fingerprint of `NAME`. So a master can wait for as long as another program has the old one open, and
  it never hides a file that somebody has put there since.

A version that replaces a parked one passes through `NAME.h5fast-next2` in the same way.
"""

import contextlib
import hashlib
import os
import struct
import time
import zlib
from io import FileIO

from h5fast._errors import FileBusyError
from h5fast._os.system import system

_LONGEST_NAME = 255
_MAGIC = b"h5fast:n"
_FINGERPRINT = struct.Struct("<QI8s")  # a file's size, the CRC-32 of its start, the magic
_CHECKED_BYTES = 2**16


def beside(path: str, prefix: str, suffix: str) -> str:
    """A name in the same folder, which belongs to `path`."""
    folder, name = os.path.split(path)
    if len(os.fsencode(prefix + name + suffix)) > _LONGEST_NAME:
        name = hashlib.sha256(os.fsencode(name)).hexdigest()
    return os.path.join(folder, prefix + name + suffix)


def places(path: str) -> tuple[str, str]:
    """Where a new version of `path` may be parked. The second place holds the newer one."""
    return beside(path, "", ".h5fast-next"), beside(path, "", ".h5fast-next2")


def fingerprint(path: str) -> bytes:
    """What a version must end in to count while `path` is still there. HDF5 ignores bytes past its own end."""
    with FileIO(system.open(path, write=False, create=False)) as file:
        start = system.read_at(file.fileno(), 0, _CHECKED_BYTES)
        return _FINGERPRINT.pack(os.fstat(file.fileno()).st_size, zlib.crc32(start), _MAGIC)


def _ending(path: str) -> bytes:
    with FileIO(system.open(path, write=False, create=False)) as file:
        size = os.fstat(file.fileno()).st_size
        return system.read_at(file.fileno(), max(0, size - _FINGERPRINT.size), _FINGERPRINT.size)


def newest(path: str) -> str:
    """The name under which the newest version of `path` lies."""
    for place in reversed(places(path)):
        with contextlib.suppress(FileNotFoundError):  # it has just moved on
            if os.path.isfile(place) and (not os.path.lexists(path) or _ending(place) == fingerprint(path)):
                return place
    return path


def is_abandoned(path: str, place: str) -> bool:
    """Whether `place` holds a version of `path` that never counted, because a kill came before the old one went."""
    return os.path.isfile(place) and os.path.lexists(path) and not _ending(place).endswith(_MAGIC)


def move_over(source: str, target: str) -> None:
    """Raises FileBusyError, and changes nothing, while another program has `target` open."""
    try:
        system.rename(source, target, replace=True)
    except FileBusyError:
        with contextlib.suppress(FileNotFoundError):
            system.remove(target)
        system.rename(source, target, replace=False)


def unpark(path: str, patience: float = 0) -> bool:
    """Give a parked version its own name, if that can be done within `patience` seconds. Hold its lock for this."""
    first, second = places(path)
    deadline = time.monotonic() + patience
    while (name := newest(path)) != path:
        try:
            move_over(name, first if name == second else path)
        except FileBusyError:
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.01)
    return True

"""Whether a part of a stitched master still holds the rows that the master was made from.

The master records an *identity* for each part, which stays the same while rows are only appended to the part.
"""

import errno
import json
import zlib
from collections.abc import Iterator, Mapping

import h5py
import numpy as np

from h5fast._format.catalogue import Catalogue, read_catalogue
from h5fast._read.blocks import Region

SAMPLED = "crc "  # starts the identity of another writer's file


def identity_of(file: h5py.File, rows: Mapping[str, int]) -> str:
    """`rows` are those that the master shows, by dataset. For a run, this is a word for each of those datasets."""
    catalogue = read_catalogue(file)
    return " ".join(_word(catalogue, name) for name in rows) if catalogue else _sample(file, rows)


def has_identity(file: h5py.File, rows: Mapping[str, int], identity: str) -> bool:
    if identity.startswith(SAMPLED):
        return identity == _sample(file, rows)
    catalogue = read_catalogue(file)
    return all(is_same_dataset(catalogue, name, identity) for name in rows)


def is_same_dataset(catalogue: Catalogue | None, name: str, identity: str) -> bool:
    """`has_identity` for one dataset of a part with that `catalogue`. It reads no rows, so it trusts a sample."""
    return identity.startswith(SAMPLED) or (catalogue is not None and _word(catalogue, name) in identity)


def not_the_part(master: str, part: str) -> OSError:
    return OSError(errno.ESTALE, f"no longer has the rows that {master} was made from; stitch the parts again", part)


def _word(catalogue: Catalogue, name: str) -> str:
    """It changes with the run, with the stream that has this name, and when `keep_files` removes rows."""
    facts: list[object] = [catalogue.run, name]
    if entry := catalogue.owners.get(name):
        removed = entry.bounds_of()[0] if catalogue.kind == "master" else 0
        facts += [entry.id, entry.origin(name), name in entry.replaced, removed]
    return f"{zlib.crc32(json.dumps(facts).encode()):08x}"


def _sample(file: h5py.File, rows: Mapping[str, int]) -> str:
    """A checksum of the first, middle and last of the `rows` of each dataset."""
    crc = 0
    for name, count in sorted(rows.items()):
        if count and not file[name].is_virtual:
            for row in (0, count // 2, count - 1):
                crc = checksum(file[name], (slice(row, row + 1),), crc)
    return f"{SAMPLED}{crc:08x}"


def checksum(dataset: h5py.Dataset, block: Region, crc: int = 0) -> int:
    """The CRC of the values in `block`, going on from `crc`. A type that numpy lacks adds nothing."""
    try:
        return zlib.crc32(b"".join(_bytes_of(dataset[block])), crc)
    except TypeError:
        return crc


def _bytes_of(value: object) -> Iterator[bytes]:
    """The content of `value`, without the addresses of objects or the padding of records."""
    if not isinstance(value, np.ndarray):
        yield repr(value).encode()
    elif value.dtype.names:
        for field in value.dtype.names:
            yield from _bytes_of(value[field])
    elif value.dtype.hasobject:
        for each in value.flat:
            yield from _bytes_of(each)
    else:
        yield value.tobytes()

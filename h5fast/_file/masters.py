"""A missing part of a master is an error. HDF5 before 2 reads it as fill values, and 2 does not name it."""

import contextlib
import errno
import os
from collections.abc import Iterator
from typing import Any

import h5py
import numpy as np
from h5py import h5a

from h5fast._core import masters_in_use
from h5fast._format.catalogue import ATTRIBUTE, has_log, load_catalogue, read_catalogue
from h5fast._os.files import resolve
from h5fast._read.identity import SAMPLED, is_same_dataset, not_the_part
from h5fast._read.reader import Reader
from h5fast._read.virtual_sources import mappings_of, missing_parts, source_dataset, source_files

in_use = masters_in_use  # empty until a `File` opens a file of h5fast's, so that other programs pay nothing
_opened_from: dict[str, str] = {}  # by the relative path of such a file: the directory, which may change afterwards


def note_open(path: str) -> None:
    """A `File` has opened one of h5fast's files."""
    in_use.add(True)
    if not os.path.isabs(path):
        _opened_from[path] = os.getcwd()


@contextlib.contextmanager
def checked(dataset: h5py.Dataset, index: Any) -> Iterator[None]:
    """The body reads `index` of `dataset`. Raises if it has needed a part that could not be opened."""
    try:
        yield
    except OSError:
        _refuse_unreadable(dataset, index)
        raise
    _refuse_unreadable(dataset, index)


def _refuse_unreadable(dataset: h5py.Dataset, index: Any) -> None:
    """HDF5 keeps open what it has read. So if it has run into the limit on open files, then so does this."""
    if not (dataset.id.valid and h5a.exists(dataset.id, ATTRIBUTE.encode(), obj_name=b"/") and dataset.is_virtual):
        return
    if "parts" not in (known := dataset._cache_props):
        known["parts"] = [(name, *space().get_select_bounds()) for name, space in mappings_of(dataset)]
        known["identities"] = _identities(dataset) if known["parts"] else {}
    given, rows = dataset.file.filename, _rows(index, len(dataset))
    master = resolve(os.path.join(_opened_from.get(given, ""), given))
    for name, low, high in known["parts"]:
        if _has_any(rows, low[0], high[0]):
            part = os.path.join(os.path.dirname(master), name)
            try:
                for each in [part, *(source_files(part) if name in known["identities"] else ())]:
                    os.close(os.open(each, os.O_RDONLY))
            except OSError as error:
                if error.errno != errno.ENOENT:
                    raise
                raise missing_parts(master, [error.filename]) from None
            if name in known["identities"]:
                with Reader(part) as reader, reader.view() as file:
                    if not is_same_dataset(read_catalogue(file), _source(dataset), known["identities"][name]):
                        raise not_the_part(master, part)


def _source(dataset: h5py.Dataset) -> str:
    return source_dataset(dataset.id.get_create_plist(), 0)


def _identities(dataset: h5py.Dataset) -> dict[str, str]:
    """By part, if `stitch` has joined this dataset. Then a part may also be a master itself."""
    if has_log(file := dataset.file) or not (catalogue := load_catalogue(file)) or catalogue.kind != "stitched":
        return {}
    unknown = dict.fromkeys((name for name, _ in mappings_of(dataset)), SAMPLED)
    return unknown | catalogue.parts if _source(dataset) in catalogue.owners else unknown


def _rows(index: Any, length: int) -> Any:
    """The rows that `index` takes, as a range or an array; all of them if that is not plain."""
    first = next((each for each in (index if isinstance(index, tuple) else [index]) if not isinstance(each, str)), ...)
    if isinstance(first, slice):
        return range(length)[first]
    rows = np.asarray(first if isinstance(first, int | np.integer | list | range | np.ndarray) else None)
    if rows.dtype.kind == "b" and rows.ndim:
        return rows.nonzero()[0]
    return rows.ravel().astype("i8") % max(length, 1) if rows.dtype.kind in "iu" else range(length if rows.size else 0)


def _has_any(rows: Any, low: int, high: int) -> bool:
    if isinstance(rows, range):
        return bool(rest := rows[max(0, -((rows.start - low) // rows.step)) :]) and rest[0] <= high
    return bool(((rows >= low) & (rows <= high)).any())

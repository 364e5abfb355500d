"""`stitch`: one file of virtual datasets over the files of several writers."""

import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import h5py

from h5fast._description import misfit
from h5fast._format.marker import Marker, read_marker
from h5fast._format.overlay import Overlay
from h5fast._os.drafts import put_file
from h5fast._os.durability import Durability
from h5fast._os.files import StrPath, exists, resolve
from h5fast._os.locks import busy, claim, is_edited, is_live
from h5fast._record.exiting import finished_before_exit
from h5fast._runs.reading import Reader
from h5fast._runs.virtual import MANY_PARTS, master_image, missing_parts, source_files, warn_of_many_parts


def stitch(path: StrPath, parts: Iterable[StrPath], *, interleave: bool = False) -> None:
    """Write at `path` a file that shows `parts` as one, end to end or row by row in turn.

    It holds the first part's metadata, and refers to the parts by their paths from itself. Of
    existing files it replaces only one that `stitch` made.
    """
    if isinstance(parts, str | bytes | os.PathLike):
        raise TypeError(f"expected a list of paths as parts, got the single path {parts!r}")
    path, files = resolve(path), [resolve(part) for part in parts]
    if not files:
        raise ValueError("expected at least one part")
    with finished_before_exit():
        _stitch(path, files, interleave)


def _stitch(path: str, files: list[str], interleave: bool) -> None:
    _check_inputs(path, files)
    streams = _streams(files)
    marker = Marker("stitched", streams)
    with _closed(files[0]) as first:
        model = {name: _dataset(first, name) for name in marker.all_datasets()}
        lengths = [_lengths(file, marker, model, files[0]) for file in files]
        if interleave:
            _check_turns(files, lengths)
        relative = [os.path.relpath(file, os.path.dirname(path)) for file in files]
        image = master_image(first, path, marker, list(zip(relative, lengths, strict=True)), interleave)
    old = claim(path, "w")
    try:
        if old:
            with Reader(path) as reader:
                if getattr(reader.marker_or_none(), "kind", None) != "stitched":
                    raise exists(path, "the file exists, and stitch did not make it")
        put_file(path, image, Durability(), replace=old is not None, writer=False).release()
    finally:
        if old:
            old.release()


def _check_inputs(path: str, files: list[str]) -> None:
    identities = {}
    for file in files:
        with _closed(file):
            sources = source_files(file)
        if missing := [source for source in sources if not os.path.exists(source)]:
            raise missing_parts(file, missing)
        for each in [file, *sources]:
            status = os.stat(each)
            if os.path.exists(path) and os.path.samefile(path, each):
                raise ValueError(f"{path} is one of the inputs, which stitch never overwrites")
            if each == file and (status.st_dev, status.st_ino) in identities:
                raise ValueError(f"{file} is among the parts twice")
            identities[status.st_dev, status.st_ino] = each
    if len(identities) >= MANY_PARTS:
        warn_of_many_parts(path, len(identities))


@contextmanager
def _closed(path: str) -> Iterator[h5py.File]:
    """A part, which must be finished: a master cannot read a file that is open to write."""
    with Reader(path) as reader:
        if is_live(reader.fd) or is_edited(reader.fd):
            raise busy(path)
        marker = reader.marker_or_none()
        if reader.flags or (marker and marker.open):
            raise ValueError(f"{path} was not closed; recover it first")
        try:
            file = Overlay(reader.fd).open(path, "r")
        except OSError as error:
            raise OSError(f"{path} cannot be read as HDF5: {error}") from None
        with file:
            yield file


def _streams(files: list[str]) -> dict[str, list[str] | None]:
    """What to join: a Recorder's streams; else the datasets that can grow in any file; else all that have rows."""
    with _closed(files[0]) as first:
        if marker := read_marker(first):
            return marker.streams
    extents = [_extents(file) for file in files]
    if not extents[0]:
        raise ValueError(f"{files[0]} has no dataset with rows")
    growing = {name: None for part in extents for name, (rows, most) in part.items() if rows != most}
    lengths = {name: tuple(part[name][0] for part in extents if name in part) for name in extents[0]}
    joined = dict.fromkeys([name for name in lengths if name in growing] or lengths)
    in_step = {lengths[name] for name in joined}
    if len(files) > 1 and (full := [name for name in lengths if name not in joined and lengths[name] in in_step]):
        warnings.warn(
            f"{full} cannot grow in any part, so the master shows only those of {files[0]}, as metadata. Yet in "
            "every part they are as long as a dataset that is joined; to join them, write them with room to grow",
            RuntimeWarning,
            stacklevel=4,
        )
    if late := [name for name in growing if name not in joined]:
        warnings.warn(f"{files[0]} lacks {late}, so the master leaves them out", RuntimeWarning, stacklevel=4)
    return joined


def _extents(path: str) -> dict[str, tuple[int, int | None]]:
    """The rows that each dataset has, and the most that it may have."""
    extents = {}

    def note(name: str, member: Any) -> None:
        if _has_rows(member):
            extents[name] = len(member), member.maxshape[0]

    with _closed(path) as file:
        file.visititems(note)
    return extents


def _has_rows(member: Any) -> bool:
    return isinstance(member, h5py.Dataset) and bool(member.shape)


def _dataset(file: h5py.File, name: str) -> h5py.Dataset:
    if not _has_rows(dataset := file.get(name)):
        raise ValueError(f"{file.filename} has no dataset {name!r} with rows")
    return dataset


def _lengths(path: str, marker: Marker, model: dict[str, h5py.Dataset], first: str) -> dict[str, int]:
    with _closed(path) as file:
        own = read_marker(file)
        if own and (extra := set(own.all_datasets()) - set(model)):
            raise ValueError(f"{path} has the datasets {sorted(extra)}, which {first} lacks")
        for name, expected in model.items():
            if found := misfit(expected, _dataset(file, name)):
                raise ValueError(f"{path}: expected {found[0]} for {name!r}, as in {first}, got {found[1]}")
        lengths = {name: len(file[name]) for name in model}
    for stream in marker.streams:
        columns = {name: lengths[name] for name in marker.datasets(stream)}
        if len(set(columns.values())) > 1:
            raise ValueError(f"{path}: expected columns of equal length, got {columns}")
    return lengths


def _check_turns(files: list[str], lengths: list[dict[str, int]]) -> None:
    """Rows dealt out in turn leave each part as long as the one before, or one row shorter than the first."""
    for name, most in lengths[0].items():
        for file, before, rows in zip(files[1:], lengths, lengths[1:], strict=False):
            if not most - 1 <= rows[name] <= before[name]:
                expected = " or ".join(map(str, range(before[name], max(most - 2, -1), -1)))
                raise ValueError(f"{file}: expected {expected} rows in {name!r} to interleave, got {rows[name]}")

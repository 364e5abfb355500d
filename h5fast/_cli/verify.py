"""`h5fast info --verify`: reads every row and attribute through its filters, and names what cannot be read."""

import math
import os
import time
from collections.abc import Iterator
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5l, h5s, h5t, h5z

from h5fast._cli.contents import Contents, Problem, Problems, contents_of, objects
from h5fast._cli.crashes import decoding, now_reading
from h5fast._cli.terminal import ERRORS, StatusLine, error_text, size_text
from h5fast._core import misplaces_chunks
from h5fast._description import filters_of
from h5fast._format.catalogue import Catalogue, read_catalogue
from h5fast._format.entry import join
from h5fast._h5py import phil
from h5fast._os.files import resolve
from h5fast._read.blocks import Region, blocks, tiles
from h5fast._read.reader import Reader
from h5fast._values.layout import MOST_AXES

BAR_WIDTH = 30


def verify(files: list[Contents], problems: Problems) -> int:
    """Read all of `files`, and of those that their external links lead to. Returns the bytes that were read."""
    verifier = _Verifier(problems)
    for contents in files:
        verifier.add(contents)
    for contents in verifier.files:
        now_reading(contents.path)
        with problems.noting(contents.path), Reader(contents.path) as reader, reader.view() as file:
            verifier.read_file(file)
    now_reading(None)
    verifier.bar.finish()
    return verifier.bytes_read


class _Bar:
    def __init__(self) -> None:
        self.total = self.done = 0
        self._line, self._start = StatusLine(0.1), time.monotonic()

    def advance(self, count: int) -> None:
        self.done += count
        self._line.update(self._text)

    def finish(self) -> None:
        self.done = self.total
        self._line.show(self._text(), end="\n")

    def _text(self, _: float = 0) -> str:
        share = min(1, self.done / self.total) if self.total else 1
        rate = self.done / max(1e-3, time.monotonic() - self._start)
        bar = ("#" * int(share * BAR_WIDTH)).ljust(BAR_WIDTH, "-")
        return f"[{bar}] {int(100 * share):3}% of {size_text(self.total)}, {size_text(rate)}/s"


class _Verifier:
    def __init__(self, problems: Problems) -> None:
        self.files: list[Contents] = []
        self.bar, self.bytes_read = _Bar(), 0
        self._problems = problems
        self._paths: set[str] = set()

    def add(self, contents: Contents) -> None:
        self.files.append(contents)
        self._paths.add(contents.path)
        own = contents.catalogue is not None and contents.catalogue.kind in ("master", "stitched")
        self.bar.total += sum(facts["bytes"] for facts in contents.datasets.values() if not (own and facts["virtual"]))

    def read_file(self, file: h5py.File) -> None:
        path, catalogue = file.filename, read_catalogue(file)
        for name, member in objects(file, catalogue, self._problems):
            now_reading(f"{path}: {name!r}")
            with self._problems.noting(path, name, "its attributes cannot be listed: "):
                self._read_attributes(path, name, member)
            with self._problems.noting(path, name):
                if isinstance(member, h5py.Group):
                    self._follow_links(file, name, member)
                elif isinstance(member, h5py.Dataset) and not member.is_virtual:
                    self._read_dataset(path, name, member)
                elif isinstance(member, h5py.Dataset) and not (catalogue and catalogue.kind in ("master", "stitched")):
                    self._read_virtual(path, name, member)  # h5fast's own masters were checked against their parts
        now_reading(path)
        for values in catalogue.ragged if catalogue else ():
            assert catalogue
            with self._problems.noting(path, catalogue.ragged[values][0]):
                _check_index(file, catalogue, values)

    def _follow_links(self, file: h5py.File, name: str, group: h5py.Group) -> None:
        for link in [link for link in group.id if group.id.links.get_info(link).type == h5l.TYPE_EXTERNAL]:
            other, target = map(os.fsdecode, group.id.links.get_val(link))
            inner = join(name, link.decode(errors="surrogateescape"))
            with self._problems.noting(file.filename, inner, f"its link to {target!r} in {other} cannot be followed: "):
                self._reach(group[link].file.filename)

    def _reach(self, other: str) -> None:
        """Make sure that the file at `other` will be read."""
        pending = [resolve(other)]
        for path in pending:
            if path not in self._paths:
                self.add(contents := contents_of(path))
                self._problems += contents.problems
                if contents.state != "closed":
                    self._problems.append(Problem(path, None, "is not closed"))
                pending += contents.sources

    def _read_attributes(self, path: str, name: str, member: Any) -> None:
        for key in member.attrs:
            with self._problems.noting(path, name, f"the attribute {key!r} cannot be read: "):
                attribute = h5a.open(member.id, key if isinstance(key, bytes) else key.encode(errors="surrogateescape"))
                if attribute.shape is None:
                    continue
                if _has_pointers(attribute):
                    member.attrs[key]
                else:
                    file_type = attribute.get_type()
                    attribute.read(np.empty(attribute.shape, f"V{file_type.get_size()}"), mtype=file_type)

    def _read_virtual(self, path: str, name: str, dataset: h5py.Dataset) -> None:
        """HDF5 gives fill values for a source that is not there, so each is looked for first."""
        creation = dataset.id.get_create_plist()
        for index in range(creation.get_virtual_count()):
            names = creation.get_virtual_filename(index), creation.get_virtual_dsetname(index)
            if not any("%b" in each.replace("%%", "") for each in names):
                source, inner = (each.replace("%%", "%") for each in names)
                other = path if source == "." else os.path.join(os.path.dirname(path), source)
                with Reader(other) as reader, reader.view() as file:
                    if inner not in file:
                        raise KeyError(f"{other} has no {inner!r}")
                    self._reach(file[inner].file.filename)
        self._read_dataset(path, name, dataset)

    def _read_dataset(self, path: str, name: str, dataset: h5py.Dataset) -> None:
        item_bytes, goal = dataset.id.get_type().get_size(), self.bar.done
        goal += int(dataset.size or 0) * item_bytes
        bad: list[list[int]] = []  # ranges of rows
        cause = ""
        for block in _stored_blocks(dataset):
            count = math.prod(side.stop - side.start for side in block) * item_bytes
            try:
                with decoding(max(count, math.prod(dataset.chunks or ()) * item_bytes)):
                    _read(dataset, block)
            except ERRORS as error:
                if absent := [each for each in filters_of(dataset) if not h5z.filter_avail(each.number)]:
                    raise OSError(
                        f"needs filter {absent[0].number} {absent[0].label!r}, which is not available"
                    ) from None
                if not block:
                    raise
                cause = cause or error_text(error)
                bad += _unreadable_rows(dataset, block)
            self.bytes_read += count
            self.bar.advance(count)
        self.bar.done = goal
        for start, stop in _merged(bad):
            self._problems.append(Problem(path, name, f"rows {start} to {stop - 1} cannot be read: {cause}"))


def _stored_blocks(dataset: h5py.Dataset) -> Iterator[Region]:
    """Blocks that cover all that is stored. A dataset may be vast, with hardly any of it written."""
    if not dataset.size or not (dataset.is_virtual or dataset.external or dataset.id.get_storage_size()):
        return
    if not dataset.shape:
        yield ()
        return
    sizes = list(zip(dataset.shape, dataset.chunks, strict=True)) if dataset.chunks else []
    places = math.prod(-(-size // step) for size, step in sizes)
    with phil:
        can_be_listed = 0 < len(sizes) < MOST_AXES and not misplaces_chunks(dataset.id.id)
    stored = dataset.id.get_num_chunks() if can_be_listed else places
    # HDF5 takes linear time to find a chunk by its number, so that pays only where few places have one.
    if 2 * stored > places or stored**2 > 100 * places:
        yield from blocks(dataset)
        return
    for number in range(stored):
        origin = dataset.id.get_chunk_info(number).chunk_offset
        yield tuple(slice(low, min(low + step, size)) for low, (size, step) in zip(origin, sizes, strict=True))


def _read(dataset: h5py.Dataset, block: Region) -> None:
    if _has_pointers(dataset.id):
        dataset[block]
        return
    # In the file's own type, which needs no conversion, and which numpy need not have.
    shape, space, file_type = [side.stop - side.start for side in block], dataset.id.get_space(), dataset.id.get_type()
    if block:
        space.select_hyperslab(tuple(side.start for side in block), tuple(shape))
    in_memory = h5s.create_simple(tuple(shape)) if block else space
    dataset.id.read(in_memory, space, np.empty(math.prod(shape) * file_type.get_size(), "u1"), mtype=file_type)


def _has_pointers(holder: Any) -> bool:
    """Whether the values of a dataset's or an attribute's id lie in a heap, or are references."""
    try:
        return holder.dtype.hasobject
    except TypeError:
        return holder.get_type().detect_class(h5t.VLEN)


def _unreadable_rows(dataset: h5py.Dataset, block: Region) -> Iterator[list[int]]:
    found = False
    for chunk in tiles(block, dataset.chunks) if dataset.chunks else ():
        try:
            _read(dataset, chunk)
        except ERRORS:
            found = True
            yield [chunk[0].start, chunk[0].stop]
    if not found:
        yield [block[0].start, block[0].stop]


def _merged(ranges: list[list[int]]) -> list[list[int]]:
    merged: list[list[int]] = []
    for start, stop in sorted(ranges):
        if merged and start <= merged[-1][1]:
            merged[-1][1] = max(merged[-1][1], stop)
        else:
            merged.append([start, stop])
    return merged


def _check_index(file: h5py.File, catalogue: Catalogue, values: str) -> None:
    """The entries of a ragged column's index must never decrease, nor pass the end of its values."""
    index = file.get(catalogue.ragged[values][0])
    if index is None or index.is_virtual or values not in file:
        return
    last = catalogue.start(values)
    end = last + len(file[values])
    for block in blocks(index):
        ends = np.concatenate([np.array([last], "u8"), index[block]])
        if (wrong := (ends[1:] < ends[:-1]) | (ends[1:] > end)).any():
            raise ValueError(f"row {block[0].start + int(wrong.argmax())} does not end among the values of {values!r}")
        last = ends[-1]

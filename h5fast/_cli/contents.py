"""What one file holds and which other files it needs, found without disturbing its writer."""

import contextlib
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import h5py
from h5py import h5l

from h5fast._cli.terminal import ERRORS, error_text
from h5fast._description import Description, filters_of
from h5fast._format.catalogue import Catalogue, is_own, read_catalogue
from h5fast._read.parts import part_numbers, part_path
from h5fast._read.reader import Reader
from h5fast._read.state import State, state_of
from h5fast._read.virtual_sources import mapped_rows
from h5fast._values.conventions import time_dtype

PATIENCE_SECONDS = 5.0  # a read of a live file can meet an edit, or a block halfway through its write


@dataclass(frozen=True)
class Problem:
    """Something that is wrong in `file`. `object` names the group or dataset, where that is known."""

    file: str
    object: str | None
    message: str

    def __str__(self) -> str:
        return f"{self.file}: {'' if self.object is None else f'{self.object!r}: '}{self.message}"


class Problems(list[Problem]):
    @contextlib.contextmanager
    def noting(self, file: str, name: str | None = None, what: str = "") -> Iterator[None]:
        """An error ends the body, and becomes a problem."""
        try:
            yield
        except ERRORS as error:
            self.append(Problem(file, name, what + error_text(error)))


@dataclass
class Contents:
    """`sources` are the parts of a run that rolls over, or else the files that the virtual datasets read."""

    path: str
    catalogue: Catalogue | None
    state: State = "closed"
    datasets: dict[str, dict[str, Any]] = field(default_factory=dict)
    sources: list[str] = field(default_factory=list)
    problems: Problems = field(default_factory=Problems)


def contents_of(path: str) -> Contents:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        with Reader(path) as reader:
            may_retry = state_of(reader, None) == "live" and time.monotonic() < deadline
            try:
                found = _contents(reader)
                if not (may_retry and found.problems):
                    return found
            except ERRORS:
                if not may_retry:
                    raise
        time.sleep(0.01)


def _contents(reader: Reader) -> Contents:
    with reader.view() as file:
        catalogue = read_catalogue(file)
        found, sources = Contents(reader.path, catalogue), []
        for name, member in objects(file, catalogue, found.problems):
            if isinstance(member, h5py.Dataset):
                with found.problems.noting(reader.path, name):
                    sources += [source for source, _ in mapped_rows(member)] if member.is_virtual else []
                    found.datasets[name] = _facts(member, catalogue.ragged.get(name) if catalogue else None)
    if catalogue and catalogue.kind == "master":
        found.sources = [part_path(reader.path, catalogue, i) for i in part_numbers(reader.path, catalogue)]
    else:
        folder = os.path.dirname(reader.path)
        found.sources = list(dict.fromkeys(os.path.normpath(os.path.join(folder, source)) for source in sources))
    found.state = state_of(reader, catalogue)
    return found


def objects(file: h5py.File, catalogue: Catalogue | None, problems: Problems) -> Iterator[tuple[str, Any]]:
    """Each object once: the datasets of streams under their own names, then all others. Goes on past damage."""
    streams = catalogue.owners if catalogue else {}
    pending, seen = [(file, name.encode(), name) for name in reversed([*streams, "/"])], set()
    while pending:
        parent, link, name = pending.pop()
        with problems.noting(file.filename, name):
            if catalogue and is_own(name) and name not in streams:
                continue
            if (member := parent[link]) in seen:
                continue
            seen.add(member)
            yield name, member
            if isinstance(member, h5py.Group):
                links = [each for each in member.id if member.id.links.get_info(each).type == h5l.TYPE_HARD]
                prefix = "" if name == "/" else f"{name}/"
                pending += [(member, each, prefix + each.decode(errors="surrogateescape")) for each in reversed(links)]


def _facts(dataset: h5py.Dataset, ragged: list[str] | None) -> dict[str, Any]:
    try:
        facts = Description.of(dataset).summary()
    except TypeError:  # a type that numpy lacks, such as an integer of three bytes
        size = dataset.id.get_type().get_size()
        facts = {"rows": len(dataset) if dataset.shape else None, "row_shape": list((dataset.shape or ())[1:])}
        facts |= {"dtype": f"{size} bytes", "bytes": int(dataset.size or 0) * size, "virtual": dataset.is_virtual}
        facts["filters"] = [each.label for each in filters_of(dataset)]
    facts["stored_bytes"] = dataset.id.get_storage_size()
    if ragged:
        facts["index"], facts["ragged"] = ragged
    if (times := time_dtype(dataset)) is not None:
        facts["times"] = times.name
    return facts

"""Which datasets `stitch` joins. All else is metadata, which the master takes from the first part."""

from dataclasses import dataclass, field
from typing import Any

import h5py
from h5py import h5l

from h5fast._format.catalogue import Catalogue, is_own, read_catalogue
from h5fast._format.entry import Entry
from h5fast._parts.stitch_parts import Doubts, closed_part
from h5fast._parts.stitch_pytables import is_index, why_not_joined
from h5fast._read.blocks import blocks
from h5fast._read.identity import checksum
from h5fast._read.members import Extent, Place, extent_of, grows_with_sources, leads_out

Lengths = tuple[int, ...]  # of one dataset, in each part that has it


@dataclass
class _Datasets:
    """The datasets with rows in one part."""

    links: dict[str, tuple[Place | None, Extent | None]]  # where each external one leads
    recorded: dict[str, int] = field(default_factory=dict)  # the length of each dataset of a stream
    extents: dict[str, Extent] = field(default_factory=dict)  # of the others that could be joined
    contents: dict[str, object] = field(default_factory=dict)  # for those that are compared: equal if they are
    unjoinable: dict[str, str] = field(default_factory=dict)  # with the reason


def streams_to_join(files: list[str], interleave: bool) -> tuple[Catalogue, Doubts]:
    """A Recorder's streams and what was added to them; else the datasets that can grow; else all that have rows."""
    with closed_part(files[0]) as first:
        run = read_catalogue(first)
    if run and len(files) == 1:
        return _stitched(run, []), {}
    parts = [_datasets_in(path, run) for path in files]
    for path, part in zip(files, parts, strict=True):
        for name, reason in (parts[0].unjoinable | part.unjoinable).items():
            if part.contents.get(name) != parts[0].contents.get(name):
                raise ValueError(f"{path}: expected {name!r} to be the same as in {files[0]}, as {reason}")
    lengths = {name: tuple(part.extents[name][0] for part in parts if name in part.extents) for name in _names(parts)}
    growing = {name: None for part in parts for name, (rows, most) in part.extents.items() if rows != most}
    doubts: Doubts = {}
    if run:
        columns = [name for name in parts[0].recorded if not (interleave and name in run.ragged)]
        in_step = {tuple(part.recorded.get(name, 0) for part in parts) for name in columns}
        joined = _added_to_runs(files[0], run, parts, lengths, growing, in_step, doubts)
        catalogue = _stitched(run, joined)
    else:
        joined = [name for name in parts[0].extents if name in growing] or list(parts[0].extents)
        if not joined:
            raise ValueError(f"{files[0]} has no dataset with rows{_why_none(parts[0])}")
        in_step, catalogue = {lengths[name] for name in joined}, _stitched(None, joined)
        if late := [name for name in growing if name not in catalogue.streams]:
            doubts["late"] = f"{files[0]} lacks {late}, so the master leaves them out"
        full = [name for name in parts[0].extents if name not in catalogue.streams and lengths[name] in in_step]
        if full and len(files) > 1:
            doubts["full"] = (
                f"{full} cannot grow in any part, so the master shows only those of {files[0]}, as metadata. Yet in "
                "every part they are as long as a dataset that is joined; to join them, write them with room to grow"
            )
    if linked := [
        name for name in parts[0].links if _is_column([part.links.get(name, (None, None)) for part in parts], in_step)
    ]:
        doubts["linked"] = (
            f"{linked} are links into another file for each part, and the master has only those of "
            f"{files[0]}; to join their rows, stitch those files"
        )
    return catalogue, doubts


def _stitched(run: Catalogue | None, others: list[str]) -> Catalogue:
    """New streams like those of `run`, and a lone one for each of the `others`."""
    streams = [Entry(each.name, each.columns, each.ragged) for each in (run.entries.values() if run else ())]
    return Catalogue.of("stitched", [*streams, *(Entry(name, None) for name in others)])


def _names(parts: list[_Datasets]) -> dict[str, None]:
    return {name: None for part in parts for name in part.extents}


def _why_none(part: _Datasets) -> str:
    if part.unjoinable:
        return f" to join, as {next(iter(part.unjoinable.values()))}"
    return f" of its own; {list(part.links)} lead into other files, so stitch those" if part.links else ""


def _added_to_runs(
    first: str,
    run: Catalogue,
    parts: list[_Datasets],
    lengths: dict[str, Lengths],
    growing: dict[str, None],
    in_step: set[Lengths],
    doubts: Doubts,
) -> list[str]:
    """Those datasets outside the streams that hold rows too. Any other that the master would lose is named."""
    joined, unjoined = [], []
    for name, rows in lengths.items():
        is_same = all(part.contents.get(name) == parts[0].contents.get(name) for part in parts)
        is_column = rows in in_step and any(rows)
        is_in_table = (table := run.streams.get(name.rpartition("/")[0])) is not None and table.columns is not None
        has_rows = (is_column and (is_in_table or name in growing)) if is_same else (is_column or name in growing)
        if has_rows and len(rows) == len(parts):
            joined.append(name)
        elif is_column or not is_same:
            unjoined.append(name)
    if unjoined:
        doubts["added"] = (
            f"{unjoined} belong to no stream, so the master shows only what {first} has of them, as metadata. "
            "To have their rows joined, write them in every part with room to grow"
        )
    return joined


def _datasets_in(path: str, run: Catalogue | None) -> _Datasets:
    """`run` is the catalogue of the first part."""

    def note(name: str, member: Any) -> None:
        if member in streams or not isinstance(name, str) or is_index(name) or is_own(name):
            return
        if not (extent := extent_of(member)):
            return
        if reason := why_not_joined(file, name):
            found.unjoinable[name] = reason
        elif not (run and grows_with_sources(member)):
            found.extents[name] = extent
        if run or reason:
            found.contents[name] = member.shape, _checksum_of_all(member)

    with closed_part(path) as file:
        found = _Datasets({name: (leads_out(file, name), extent_of(file.get(name))) for name in _external_links(file)})
        names = [name for name in (run.owners if run else ()) if name not in found.links and name in file]
        streams = {file[name] for name in names}
        found.recorded = {name: extent[0] for name in names if (extent := extent_of(file[name]))}
        file.visititems(note)
    return found


def _external_links(file: h5py.File) -> list[str]:
    names: list[bytes] = []
    file.id.links.visit(lambda name, link: names.append(name) if link.type == h5l.TYPE_EXTERNAL else None, info=True)
    return [text for name in names if not is_own(text := name.decode(errors="replace"))]


def _checksum_of_all(dataset: h5py.Dataset) -> int:
    crc = 0
    for block in blocks(dataset) if dataset.size and dataset.id.get_storage_size() and not dataset.is_virtual else ():
        crc = checksum(dataset, block, crc)
    return crc


def _is_column(links: list[tuple[Place | None, Extent | None]], in_step: set[tuple[int, ...]]) -> bool:
    """Whether one link of each part leads to a dataset that would be joined, or that is as long as one."""
    if len({place for place, _ in links} - {None}) < 2:
        return False
    extents = [extent for _, extent in links if extent]
    return any(rows != most for rows, most in extents) or tuple(rows for rows, _ in extents) in in_step

"""Looks over a whole file, and plans its repair."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import h5py
from h5py import h5l, h5z

from h5fast._description import filters_of
from h5fast._format.header import Header, read_header
from h5fast._format.index import Index
from h5fast._format.journal import replay
from h5fast._format.marker import FormatError, Marker, read_marker
from h5fast._format.superblock import JOURNALLED, OPEN_IN_SWMR, Superblock, find_superblock
from h5fast._repair.plan import Damage, Plan, damaged


@dataclass
class Survey:
    """What a file holds once `plan` is applied. A sound file has an empty plan."""

    plan: Plan
    superblock: Superblock
    marker: Marker | None
    rows: dict[str, int]
    growing: list[str]  # datasets whose index SWMR can grow


def survey(fd: int, path: str) -> Survey:
    """Changes nothing. Raises OSError for any damage that is not the work of a kill."""
    plan = Plan(fd)
    try:
        return _survey(plan, path)
    except Damage as damage:
        raise damaged(path, damage) from None
    except FormatError:
        raise
    except (OSError, KeyError, RuntimeError, TypeError, ValueError, OverflowError) as error:  # h5py's ways to say so
        raise damaged(path, error) from error


def _survey(plan: Plan, path: str) -> Survey:
    superblock = find_superblock(plan.overlay)
    if superblock.flags == JOURNALLED:
        replay(plan, superblock)
        superblock = find_superblock(plan.overlay)
    plan.base, plan.may_be_torn = superblock.offset, superblock.flags == OPEN_IN_SWMR
    if superblock.flags:
        plan.overlay.pinned = (superblock.offset, superblock.changed(0, plan.overlay.size))
    with plan.overlay.open(path, "r") as file:
        marker = read_marker(file)
        datasets = dict(_datasets(plan, file, superblock.is_modern))
        streams = _streams(file, marker, datasets)
        for columns in streams if plan.may_be_torn else ():
            _level(plan, columns)
        ours = [header for columns in streams for header in columns.values()] if plan.may_be_torn else []
        indexes = [
            Index(plan, header, dataset.name.lstrip("/"), whole=any(header is each for each in ours))
            for dataset, header in datasets.items()
            if header
        ]
        for index in indexes:
            index.check()
        for dataset, header in datasets.items():
            if not header and superblock.flags:
                _check_storage(plan, dataset)
        names = marker.all_datasets() if marker else [dataset.name.lstrip("/") for dataset in datasets]
    if superblock.flags:
        plan.overlay.pinned = (0, b"")
        plan.write(superblock.offset, superblock.changed(0, plan.end))
        plan.overlay.size = plan.end
        plan.repairs.append("Marked the file as closed." if plan.may_be_torn else _NOT_SWMR)
    with plan.overlay.open(path, "r") as file:
        file.visit(lambda name: None)  # HDF5's own walk, which looks at more than opening does
        for index in indexes:
            _read_suspects(file[index.name], index)
        rows = {name: len(file[name]) for name in names if getattr(file.get(name), "shape", None)}
    return Survey(plan, superblock, marker, rows, [index.name for index in indexes])


_NOT_SWMR = "Marked the file as closed. Its last writer was not in SWMR mode, so check what that one wrote."


def _datasets(plan: Plan, file: h5py.File, parse: bool) -> Iterator[tuple[h5py.Dataset, Header | None]]:
    """Open every object, once its header is known to be whole."""
    groups, seen = [file["/"]], set()
    for group in groups:
        list(group.attrs)
        for name in group.id:
            link = group.id.links.get_info(name)
            if link.type != h5l.TYPE_HARD or link.u in seen:
                continue
            seen.add(link.u)
            header = read_header(plan, link.u, name.decode(errors="replace")) if parse else None
            member = group[name]
            if isinstance(member, h5py.Group):
                groups.append(member)
            elif isinstance(member, h5py.Dataset) and isinstance(member.name, str):
                list(member.attrs)
                yield member, header


def _streams(
    file: h5py.File, marker: Marker | None, datasets: dict[h5py.Dataset, Header | None]
) -> list[dict[str, Header]]:
    """The headers of each stream's columns, less any that an editor has since removed."""
    if marker is None:
        return []
    return [
        {name: header for name in marker.datasets(stream) if (header := datasets.get(file.get(name)))}
        for stream in marker.streams
    ]


def _level(plan: Plan, columns: dict[str, Header]) -> None:
    """A kill between the flushes of two columns leaves the first with rows that the second lacks."""
    length = min((header.length for header in columns.values()), default=0)
    for name, header in columns.items():
        if header.length > length:
            plan.repairs.append(f"Cut {name!r} from {header.length} to {length} rows, the length of its stream.")
            header.shorten(plan, length)


def _check_storage(plan: Plan, dataset: h5py.Dataset) -> None:
    """For datasets with no extensible array, have HDF5 look at where the data is."""
    if dataset.chunks:
        dataset.id.get_num_chunks()
        # The last chunk that was allocated may not be written to its end.
        plan.end = max(plan.end, plan.overlay.size + math.prod(dataset.chunks) * dataset.id.get_type().get_size())
    elif (size := dataset.id.get_storage_size()) and (dataset.id.get_offset() or 0) + size > plan.overlay.size:
        raise Damage(f"the file ends before the data of {dataset.name!r} does")


def _read_suspects(dataset: h5py.Dataset, index: Index) -> None:
    """A filter refuses to decode what a wrong entry points at."""
    if not index.suspect:
        return
    for number, _, _ in filters_of(dataset):
        if not h5z.filter_avail(number):
            raise Damage(f"checking {index.what} needs filter {number}; `import hdf5plugin` first")
    header = index.header
    rows = header.chunk[header.axis]
    for band in range(index.suspect.start // header.tiles, (index.suspect.stop - 1) // header.tiles + 1):
        dataset[(slice(None),) * header.axis + (slice(band * rows, (band + 1) * rows),)]

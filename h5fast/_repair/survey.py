"""Looks over a whole file, and plans its repair."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass

import h5py
from h5py import h5l, h5z

from h5fast._description import filters_of
from h5fast._format.catalogue import Catalogue, LaterFormatError, read_catalogue
from h5fast._format.file_space import round_end, stop_keeping_free_space
from h5fast._format.header import Growing
from h5fast._format.journal import apply_page_journal
from h5fast._format.metadata import Damage
from h5fast._format.superblock import JOURNALLED, OPEN_IN_SWMR, Superblock, find_superblock
from h5fast._repair.chunks import IndexCheck
from h5fast._repair.headers import check_header, shorten
from h5fast._repair.lengths import disagreements, level, ragged_lengths
from h5fast._repair.plan import COMPLETED, Plan, damaged
from h5fast._repair.rollback import roll_back
from h5fast._repair.tails import seal_tails

MOST_HEAP_VALUES = 2**16  # a larger dataset of variable-length values is data, and only `info --verify` reads it
_NOT_SWMR = "Marked the file as closed. Its last writer was not in SWMR mode, so check what that one wrote."


@dataclass
class Survey:
    """What a file holds once `plan` is applied. `flaws` tell of streams that another program has left uneven."""

    plan: Plan
    superblock: Superblock
    catalogue: Catalogue | None
    rows: dict[str, int]
    growing: set[int]  # the addresses of the datasets whose index SWMR can grow
    flaws: list[str]


def survey(fd: int, path: str) -> Survey:
    """Changes nothing. Raises OSError for any damage that is not the work of a kill or a power cut."""
    plan = Plan(fd)
    try:
        return _survey(plan, path)
    except Damage as damage:
        raise damaged(path, damage) from None
    except LaterFormatError:
        raise
    except (
        OSError,
        KeyError,
        RuntimeError,
        TypeError,
        ValueError,
        OverflowError,
    ) as error:  # h5py, on damage
        raise damaged(path, error) from error


def address_of(file: h5py.File, name: str) -> int | None:
    """Where the header of an object is. h5py's own ways to ask also walk its whole chunk index."""
    try:
        low, high = h5py.h5g.get_objinfo(file.id, name.encode()).objno
    except (KeyError, OSError, RuntimeError, ValueError):
        return None
    return low | high << 32


def _survey(plan: Plan, path: str) -> Survey:
    superblock = find_superblock(plan.overlay)
    if superblock.flags == JOURNALLED or plan.overlay.is_interrupted:
        plan.repairs.append(COMPLETED)
    if superblock.flags == JOURNALLED:
        apply_page_journal(plan.overlay, superblock)
        superblock, plan.end = find_superblock(plan.overlay), plan.overlay.size
    plan.base, plan.may_be_torn = superblock.offset, superblock.flags == OPEN_IN_SWMR
    if plan.may_be_torn:
        roll_back(plan, superblock)
    elif superblock.is_modern and not superblock.flags:  # HDF5 reads nothing past the end that a closed file records
        plan.overlay.size = min(plan.overlay.size, superblock.end)
    if superblock.flags:
        stop_keeping_free_space(plan, superblock)
        plan.overlay.pinned = (superblock.offset, superblock.changed(0, plan.overlay.size))
    if superblock.is_modern:
        check_header(plan, superblock.root, "/")
    with plan.overlay.open(path, "r") as file:
        found = list(_datasets(plan, file, superblock))
        catalogue = read_catalogue(file)
        addresses = {name: address_of(file, name) for name in catalogue.owners} if catalogue else {}
    names = list(addresses) if catalogue else [name for name, _ in found]
    growing = {dataset.address: dataset for _, dataset in found if dataset}
    ours = {name: growing[address] for name, address in addresses.items() if address in growing}
    checks = _check_streams(plan, path, catalogue, ours) if catalogue else []
    others = growing.keys() - addresses.values()
    for name, dataset in found:
        if dataset and dataset.address in others:
            checks.append(IndexCheck(plan, dataset, name, whole=False).run())
    if superblock.flags:
        plan.overlay.pinned = (0, b"")
        plan.overlay.size = round_end(plan, superblock, plan.end)
        plan.overlay.put(superblock.offset, superblock.changed(0, plan.overlay.size))
        plan.repairs.append("Marked the file as closed." if plan.may_be_torn else _NOT_SWMR)
    with plan.overlay.open(path, "r") as file:
        file.visit(lambda name: None)  # HDF5's own walk, which looks at more than opening does
        for check in checks:
            _read_suspects(file[check.name], check)
        rows = {name: length for name in names if (length := _length(file.get(name))) is not None}
        flaws = list(disagreements(file, catalogue, rows)) if catalogue else []
    tails = [check.name for check in checks if check.has_raw_tail and check.name in ours]
    seal_tails(plan, path, tails, was_closed=not superblock.flags)
    return Survey(plan, superblock, catalogue, rows, set(growing), flaws)


def _length(member: object) -> int | None:
    """None for all but a dataset with rows. A virtual one that grows with its sources has no length of its own."""
    if not isinstance(member, h5py.Dataset):
        return None
    try:
        return member.shape[0] if member.shape else None
    except (OSError, RuntimeError):
        if not member.is_virtual:
            raise
        return None


def _check_streams(plan: Plan, path: str, catalogue: Catalogue, datasets: dict[str, Growing]) -> list[IndexCheck]:
    if plan.may_be_torn:
        level(plan, catalogue, datasets)
    checks = [IndexCheck(plan, dataset, name, plan.may_be_torn).run() for name, dataset in datasets.items()]
    if plan.may_be_torn and catalogue.ragged:  # only now can HDF5 read the indexes of ragged columns
        with plan.overlay.open(path, "r") as file:
            lengths = ragged_lengths(file, catalogue, datasets)
        for i, (name, dataset) in enumerate(datasets.items()):
            if lengths.get(name, dataset.length) < dataset.length:
                cut = shorten(plan, dataset, name, lengths[name], "where the last whole row ends")
                suspect, checks[i] = checks[i].suspect, IndexCheck(plan, cut, name, whole=True).run()
                checks[i].suspect = suspect
    return checks


def _datasets(plan: Plan, file: h5py.File, superblock: Superblock) -> Iterator[tuple[str, Growing | None]]:
    """Open every object, once its header is known to be whole. Yields each dataset's name."""
    groups, seen = [file["/"]], set()
    for group in groups:
        _read_heap_values(group)
        for name in group.id:
            link = group.id.links.get_info(name)
            if link.type != h5l.TYPE_HARD or link.u in seen:
                continue
            seen.add(link.u)
            growing = check_header(plan, link.u, name.decode(errors="replace")) if superblock.is_modern else None
            member = group[name]
            if isinstance(member, h5py.Group):
                groups.append(member)
            elif isinstance(member, h5py.Dataset) and isinstance(member.name, str):
                _read_heap_values(member)
                if not growing:
                    _check_storage(plan, member, bool(superblock.flags))
                yield member.name.lstrip("/"), growing


def _read_heap_values(member: h5py.HLObject) -> None:
    """Strings of variable length lie in a global heap, which has no checksum: only reading them shows damage."""
    for name in member.attrs:
        with contextlib.suppress(TypeError):  # a type that numpy lacks
            if member.attrs.get_id(name).dtype.hasobject:
                member.attrs[name]


def _check_storage(plan: Plan, dataset: h5py.Dataset, was_open: bool) -> None:
    """For datasets with no extensible array, have HDF5 look at where the data is."""
    if dataset.is_virtual:
        return
    if dataset.chunks:
        dataset.id.get_num_chunks()
        if was_open:  # the last chunk that was allocated may not be written to its end
            plan.end = max(plan.end, plan.overlay.size + math.prod(dataset.chunks) * dataset.id.get_type().get_size())
    elif (size := dataset.id.get_storage_size()) and (dataset.id.get_offset() or -size) + size > plan.overlay.size:
        raise Damage(f"the file ends before the data of {dataset.name!r} does")
    with contextlib.suppress(TypeError):
        available = all(h5z.filter_avail(each.number) for each in filters_of(dataset))
        if dataset.dtype.hasobject and available and 0 < (dataset.size or 0) <= MOST_HEAP_VALUES:
            dataset[()]


def _read_suspects(dataset: h5py.Dataset, check: IndexCheck) -> None:
    """Read the chunks whose entries were mended without proof. A filter raises if an entry is wrong."""
    if not check.suspect:
        return
    for number, _, _ in filters_of(dataset):
        if not h5z.filter_avail(number):
            raise Damage(f"checking {check.what} needs filter {number}; `import hdf5plugin` first")
    rows, tiles = check.dataset.chunk_rows, check.dataset.tiles
    for band in range(check.suspect.start // tiles, (check.suspect.stop - 1) // tiles + 1):
        dataset[(slice(None),) * check.dataset.axis + (slice(band * rows, (band + 1) * rows),)]

"""What `stitch` joins, and whether its parts fit together."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import h5py
import numpy as np

from h5fast._description import misfit
from h5fast._format.marker import Marker, read_marker
from h5fast._format.overlay import Overlay
from h5fast._os.locks import busy
from h5fast._read.links import Extent, Place, extent_at, extent_of, external_links, grows_with_sources, leads_out
from h5fast._read.reading import Reader, naming_errors
from h5fast._read.state import state_of
from h5fast._values.conventions import FILL_VALUE, TIME_TYPE

# A master has only the first part's attributes, and these say what the stored numbers mean, in CF, NeXus or NWB.
# Each has what its absence means, or None where that is not known.
_MEANINGS = {
    "units": None,
    "unit": None,
    "calendar": None,
    TIME_TYPE: None,
    FILL_VALUE: None,
    "missing_value": None,
    "flag_values": None,
    "flag_masks": None,
    "flag_meanings": None,
    "scale_factor": 1,
    "add_offset": 0,
    "scaling_factor": 1,
    "conversion": 1,
    "_Unsigned": "false",
}
# NeXus and NWB count from these, but the same names are in use for much else.
_PERHAPS_MEANINGS = ("start", "offset")

Doubts = dict[object, str]  # the text of each warning, by what it is about, so that none is given for every part


@contextmanager
def closed_part(path: str) -> Iterator[h5py.File]:
    """A part, which must be finished: a master cannot read a file that is open to write."""
    with naming_errors(path), Reader(path) as reader, ExitStack() as stack:
        if (state := state_of(reader, reader.marker_or_none())) == "live":
            raise busy(path)
        if state == "dead":
            raise ValueError(f"{path} was not closed; recover it first")
        file = stack.enter_context(Overlay(reader.fd).open(path, "r"))
        if file.visititems(lambda _, member: grows_with_sources(member) or None):
            file = stack.enter_context(h5py.File(path, "r"))
        yield file


def streams_to_join(files: list[str]) -> tuple[Marker, Doubts]:
    """A Recorder's streams; else the datasets that can grow in any file; else all that have rows."""
    with closed_part(files[0]) as first:
        if marker := read_marker(first):
            return Marker("stitched", marker.streams, ragged=marker.ragged), {}
    extents, links = zip(*map(_extents, files), strict=True)
    if not extents[0]:
        linked = f" of its own; {list(links[0])} lead into other files, so stitch those" if links[0] else ""
        raise ValueError(f"{files[0]} has no dataset with rows{linked}")
    growing = {name: None for part in extents for name, (rows, most) in part.items() if rows != most}
    lengths = {name: tuple(part[name][0] for part in extents if name in part) for name in extents[0]}
    joined = dict.fromkeys([name for name in lengths if name in growing] or lengths)
    in_step = {lengths[name] for name in joined}
    doubts: Doubts = {}
    if len(files) > 1 and (full := [name for name in lengths if name not in joined and lengths[name] in in_step]):
        doubts["full"] = (
            f"{full} cannot grow in any part, so the master shows only those of {files[0]}, as metadata. Yet in "
            "every part they are as long as a dataset that is joined; to join them, write them with room to grow"
        )
    if late := [name for name in growing if name not in joined]:
        doubts["late"] = f"{files[0]} lacks {late}, so the master leaves them out"
    if linked_columns := [name for name in links[0] if _is_column([part.get(name) for part in links], in_step)]:
        doubts["linked"] = (
            f"{linked_columns} are links into another file for each part, and the master has only those of "
            f"{files[0]}; to join their rows, stitch those files"
        )
    return Marker("stitched", joined), doubts


def _extents(path: str) -> tuple[dict[str, Extent], dict[str, Place]]:
    extents = {}

    def note(name: str, member: Any) -> None:
        if extent := extent_of(member):
            extents[name] = extent

    with closed_part(path) as file:
        file.visititems(note)
        return extents, external_links(file)


def _is_column(places: list[Place | None], in_step: set[tuple[int, ...]]) -> bool:
    """Whether one link of each part leads to a dataset that would be joined, or that is as long as one."""
    if len(set(places) - {None}) < 2:
        return False
    extents = [extent for place in places if place and (extent := extent_at(place))]
    return any(rows != most for rows, most in extents) or tuple(rows for rows, _ in extents) in in_step


def datasets_of(file: h5py.File, marker: Marker) -> dict[str, h5py.Dataset]:
    """The datasets to join, in one part."""
    datasets = {}
    for name in marker.all_datasets():
        if place := leads_out(file, name):
            raise ValueError(f"{file.filename}: {name!r} is a link into {place.path}; stitch that file in its place")
        if not extent_of(dataset := file.get(name)):
            raise ValueError(f"{file.filename} has no dataset {name!r} with rows")
        if grows_with_sources(dataset):  # HDF5 does not bring its shape up to date when a master reads it
            raise ValueError(f"{file.filename}: {name!r} is virtual and has no limit; stitch the files that it shows")
        datasets[name] = dataset
    return datasets


def lengths_in(path: str, marker: Marker, model: dict[str, h5py.Dataset], doubts: Doubts) -> dict[str, int]:
    """The length of each dataset in a part, once that is known to fit the first part's `model`."""
    first = next((dataset.file.filename for dataset in model.values()), "the first part")
    with closed_part(path) as file:
        own = read_marker(file)
        if own and (extra := set(own.all_datasets()) - set(model)):
            raise ValueError(f"{path} has the datasets {sorted(extra)}, which {first} lacks")
        if own and (odd := [name for name in model if own.ragged.get(name) != marker.ragged.get(name)]):
            expected, found = (_form(each.ragged.get(odd[0])) for each in (marker, own))
            raise ValueError(f"{path}: expected {expected} for {odd[0]!r}, as in {first}, got {found}")
        datasets = datasets_of(file, marker)
        for name, dataset in datasets.items():
            if difference := misfit(model[name], dataset):
                raise ValueError(f"{path}: expected {difference[0]} for {name!r}, as in {first}, got {difference[1]}")
            _compare_meanings(name, model[name], dataset, doubts)
        lengths = {name: len(dataset) for name, dataset in datasets.items()}
    for stream in marker.streams:
        columns = {name: lengths[name] for name in marker.datasets(stream) if name not in marker.ragged}
        if len(set(columns.values())) > 1:
            raise ValueError(f"{path}: expected columns of equal length, got {columns}")
    return lengths


def _form(ragged: list[str] | None) -> str:
    if ragged is None:
        return "rows of one size"
    return f"{ragged[1].replace('array', 'ragged rows')} with the index {ragged[0]!r}"


def _compare_meanings(name: str, model: h5py.Dataset, dataset: h5py.Dataset, doubts: Doubts) -> None:
    """Refuse a `dataset` whose values would mean something else under the attributes of `model`."""
    present = {*model.attrs, *dataset.attrs} if len(dataset) else ()
    for key in [key for key in (*_MEANINGS, *_PERHAPS_MEANINGS) if key in present]:
        expected, found = (_attribute(each, key, _MEANINGS.get(key)) for each in (model, dataset))
        if _agree(expected, found):
            continue
        wanted, got = ("none" if each is None else repr(each.squeeze().tolist()) for each in (expected, found))
        text = f"{dataset.file.filename}: expected {key} {wanted} for {name!r}, as in {model.file.filename}, got {got}"
        if key in _MEANINGS and expected is not None and found is not None:
            raise ValueError(f"{text}; a master has one set of attributes, so those values would change their meaning")
        doubts.setdefault((name, key), f"{text}; the master has the first part's attributes for all rows")


def _attribute(dataset: h5py.Dataset, key: str, default: object) -> Any:
    """The attribute as a flat array, with text as `str`. None if it is absent, or of a type that numpy lacks."""
    try:
        value = dataset.attrs.get(key, default)
    except (OSError, TypeError):
        return None
    if value is None or isinstance(value, h5py.Empty):
        return None
    values = np.ravel(value)
    if values.dtype.kind not in "SUO":
        return values
    return np.array(
        [(each.decode(errors="replace") if isinstance(each, bytes) else str(each)).strip() for each in values]
    )


def _agree(first: Any, second: Any) -> bool:
    if first is None or second is None:
        return first is second
    kinds = {first.dtype.kind, second.dtype.kind}
    if kinds == {"f"}:  # 0.1 is the same factor in single precision as in double
        narrow = min(first.dtype, second.dtype, key=lambda dtype: dtype.itemsize)
        with np.errstate(over="ignore"):
            return np.array_equal(first.astype(narrow), second.astype(narrow), equal_nan=True)
    return first.tobytes() == second.tobytes() if kinds == {"V"} else first.tolist() == second.tolist()


def check_turns(files: list[str], lengths: list[dict[str, int]], marker: Marker) -> None:
    """Rows dealt out in turn leave each part as long as the one before, or one row shorter than the first."""
    for name, most in lengths[0].items():
        for file, before, rows in zip(files[1:], lengths, lengths[1:], strict=False):
            if name not in marker.ragged and not most - 1 <= rows[name] <= before[name]:
                expected = " or ".join(map(str, range(before[name], max(most - 2, -1), -1)))
                raise ValueError(f"{file}: expected {expected} rows in {name!r} to interleave, got {rows[name]}")

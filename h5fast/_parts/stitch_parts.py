"""Whether the parts of a stitched master fit together."""

from collections.abc import Iterator
from contextlib import contextmanager

import h5py

from h5fast._description import misfit
from h5fast._format.catalogue import Catalogue, read_catalogue
from h5fast._format.overlay import Overlay
from h5fast._os.locks import busy
from h5fast._parts.stitch_pytables import check_pandas_table, is_pandas_table
from h5fast._read.identity import identity_of
from h5fast._read.members import extent_of, grows_with_sources, leads_out
from h5fast._read.reader import Reader, naming_errors
from h5fast._read.state import state_of
from h5fast._values.meanings import conflicts

Doubts = dict[object, str]  # the text of each warning, by what it is about, so that none is given for every part


@contextmanager
def closed_part(path: str) -> Iterator[h5py.File]:
    """A part, which must be finished: a master cannot read a file that is open to write."""
    with naming_errors(path), Reader(path) as reader:
        if (state := state_of(reader, reader.catalogue_or_none())) == "live":
            raise busy(path)
        if state == "dead":
            raise ValueError(f"{path} was not closed; recover it first")
        with Overlay(reader.fd).open(path, "r") as file:
            yield file


def datasets_of(file: h5py.File, catalogue: Catalogue) -> dict[str, h5py.Dataset]:
    """The datasets to join, in one part."""
    datasets = {}
    for name in catalogue.owners:
        if place := leads_out(file, name):
            raise ValueError(f"{file.filename}: {name!r} is a link into {place.path}; stitch that file in its place")
        if not extent_of(dataset := file.get(name)):
            raise ValueError(f"{file.filename} has no dataset {name!r} with rows")
        if grows_with_sources(dataset):  # HDF5 does not bring its shape up to date when a master reads it
            raise ValueError(f"{file.filename}: {name!r} is virtual and has no limit; stitch the files that it shows")
        datasets[name] = dataset
    return datasets


def measure(
    path: str, catalogue: Catalogue, model: dict[str, h5py.Dataset], doubts: Doubts
) -> tuple[dict[str, int], str]:
    """The length of each dataset in a part, and its identity, once it is known to fit the first part's `model`."""
    first = next((dataset.file.filename for dataset in model.values()), "the first part")
    with closed_part(path) as file:
        own = read_catalogue(file)
        if own and (extra := set(own.owners) - set(model)):
            raise ValueError(f"{path} has the datasets {sorted(extra)}, which {first} lacks")
        if own and (odd := [name for name in model if own.ragged.get(name) != catalogue.ragged.get(name)]):
            expected, found = (_form(each.ragged.get(odd[0])) for each in (catalogue, own))
            raise ValueError(f"{path}: expected {expected} for {odd[0]!r}, as in {first}, got {found}")
        datasets = datasets_of(file, catalogue)
        for name, dataset in datasets.items():
            if difference := misfit(model[name], dataset):
                raise ValueError(f"{path}: expected {difference[0]} for {name!r}, as in {first}, got {difference[1]}")
            _compare_meanings(name, model[name], dataset, doubts)
            if is_pandas_table(model[name]):
                check_pandas_table(name, model[name], dataset)
                doubts["pandas"] = (
                    f"the pandas table {name!r} is a virtual dataset in the master. From PyTables 3.12 on, "
                    "open that with pandas.HDFStore(path, 'r', allow_external_data=True)"
                )
        lengths = {name: len(dataset) for name, dataset in datasets.items()}
        identity = identity_of(file, lengths)
    for stream in catalogue.entries.values():
        columns = {name: lengths[name] for name in stream.paths if name not in catalogue.ragged}
        if len(set(columns.values())) > 1:
            raise ValueError(f"{path}: expected columns of equal length, got {columns}")
    return lengths, identity


def _form(ragged: list[str] | None) -> str:
    if ragged is None:
        return "rows of one size"
    return f"{ragged[1].replace('array', 'ragged rows')} with the index {ragged[0]!r}"


def _compare_meanings(name: str, model: h5py.Dataset, dataset: h5py.Dataset, doubts: Doubts) -> None:
    """Refuse a `dataset` whose values would mean something else under the attributes of `model`."""
    for key, wanted, got, is_certain in conflicts(model.attrs, dataset.attrs) if len(dataset) else ():
        text = f"{dataset.file.filename}: expected {key} {wanted} for {name!r}, as in {model.file.filename}, got {got}"
        if is_certain:
            raise ValueError(f"{text}; a master has one set of attributes, so those values would change their meaning")
        doubts.setdefault((name, key), f"{text}; the master has the first part's attributes for all rows")


def check_turns(files: list[str], lengths: list[dict[str, int]], catalogue: Catalogue, block: int) -> None:
    """Refuse lengths that dealing out rows in turn, `block` at a time, cannot leave."""
    for name in [name for name in lengths[0] if name not in catalogue.ragged]:
        first = lengths[0][name]
        earlier = max(0, first - 1) // block * block  # what each part got before the last round
        for file, before, rows in zip(files[1:], lengths, lengths[1:], strict=False):
            most = earlier + block if before[name] == earlier + block else earlier
            if not earlier <= rows[name] <= most:
                expected = f"{most} or {earlier}" if block == 1 else f"{earlier} to {most}"
                raise ValueError(
                    f"{file}: expected {expected if most > earlier else most} rows in {name!r} to interleave, "
                    f"got {rows[name]}"
                )

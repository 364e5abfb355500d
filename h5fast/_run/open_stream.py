"""A stream that is to take rows: made, or looked for, in each file of a run."""

import copy
import functools
from collections.abc import Mapping
from dataclasses import replace

import h5py
from h5py import h5d

from h5fast._append.columns import Column, check_meaning, create, with_chunks_of
from h5fast._append.stream import Stream
from h5fast._core import PAGE, Sink, read_filters
from h5fast._description import Description, check_match
from h5fast._format.catalogue import Catalogue
from h5fast._format.entry import Entry
from h5fast._repair.survey import address_of
from h5fast._run.models import Models
from h5fast._values.filter_pipeline import FilterPipeline
from h5fast._values.layout import Filter, Layout

Span = tuple[int, int, int, int]  # a range of chunks, and a range of addresses that holds them and their entries


class OpenStream:
    """`key` is its name as the user spelled it, and `entry` what the run's catalogue has, or is to have, of it.

    `columns` and `layouts` are by the paths in that. They describe what is stored: a ragged column is there as its
    values, and its index as a column of its own. `home` is its entry in the file that takes the rows.
    """

    def __init__(self, key: str, entry: Entry, columns: Mapping[str, Column], models: Models) -> None:
        self.key, self.name, self.entry, self.home = key, entry.name, entry, entry
        self.column_names = None if entry.columns is None else tuple(entry.columns)
        self.sink = Sink()
        self.addresses: dict[str, int] = {}  # of the headers of `paths`
        self.spans: dict[str, list[Span]] = {path: [] for path in columns}  # what edits have learnt of each index
        self.is_short = False  # whether it is expected to have few rows
        self.columns: dict[str, Column] = {}
        self.layouts: dict[str, Layout] = {}
        self._models = models
        self._descriptions: dict[str, Description] = {}
        self._pipelines: dict[tuple[str, tuple[Filter, ...]], FilterPipeline] = {}
        for path, column in columns.items():
            self._model(path, column)

    def _model(self, path: str, column: Column) -> None:
        self.columns[path] = column
        self._descriptions[path], self.layouts[path] = self._models.of(path, column)

    def aim_chunks(self, sizes: Mapping[str, int]) -> None:
        """Have chunks of about these many bytes, where the user has left that open."""
        self.is_short = bool(sizes) and max(sizes.values()) <= PAGE
        for path, size in sizes.items():
            if not self.columns[path].chunk_rows and size < self.columns[path]._chunk_bytes:
                column = copy.copy(self.columns[path])
                column._chunk_bytes = size
                self._model(path, column)

    @property
    def paths(self) -> list[str]:
        """Those of `columns`, in the file that takes the rows."""
        return [self.home.path_of[self.entry.origin(path)] for path in self.columns]

    @property
    def rows(self) -> int:
        """How many rows are written, in all the files of the run."""
        return self.sink.earlier + self.sink.length

    def follow_on(self) -> None:
        """Count the rows of the parts that `entry` lists as lying in earlier files."""
        earlier = [self.entry.bounds_of(path)[-1] for path in self.columns]
        self.sink = Sink(earlier[-1], earlier_lengths=earlier)  # the last has an entry for each row, if only an index

    def for_pipeline(self) -> Stream:
        strict = [column.strict for column in self.columns.values()]
        return Stream(self.column_names, list(self.layouts.values()), strict, self.sink)

    def filter_pipeline(self, path: str, dataset: h5d.DatasetID) -> FilterPipeline:
        """With the parameters that `dataset` has, which an older version of a filter may have chosen."""
        filters = tuple(found[:2] for found in read_filters(dataset.get_create_plist()))
        if (path, filters) not in self._pipelines:
            self._pipelines[path, filters] = FilterPipeline(replace(self.layouts[path], filters=filters))
        return self._pipelines[path, filters]

    # In a file

    def create(self, file: h5py.File) -> None:
        """Make the datasets of `home`."""
        group_at = functools.cache(file.require_group)  # h5py would look the group up again for each dataset
        for path, column in zip(self.paths, self.columns.values(), strict=True):
            group, _, name = path.rpartition("/")
            create(group_at(group) if group else file, name, column)

    def stamp(self, file: h5py.File) -> None:
        """Call this last, for each file that is to take the stream's rows."""
        self.home.put_stamps(file)
        self.addresses = {path: address_of(file, path) or 0 for path in self.paths}

    def find(self, file: h5py.File, catalogue: Catalogue) -> bool:
        """Whether `file` holds this stream already, whose identity it then takes. Refuses one that differs."""
        wanted, what = self.entry, f"stream {self.name!r}"
        tops = {path.partition("/")[0].encode() for path in wanted.paths}
        if self.name and not any(map(file.id.links.exists, tops)):  # the quick way, for most episodes
            return False
        present = [path for path in wanted.paths if path in file]
        known = catalogue.find(file, self.name) if present or _is_taken(file, self.name) else None
        if known and sorted(known.columns or ()) != sorted(wanted.columns or ()):
            raise ValueError(f"{what}: expected the columns {wanted.columns}, found {known.columns}")
        for path in wanted.paths if known else present:
            if known and known.ragged.get(path) != wanted.ragged.get(path):
                expected, found = (_form(each.ragged.get(path)) for each in (wanted, known))
                raise ValueError(f"column {path!r}: expected {expected}, found {found}")
            if not known and (owner := catalogue.owners.get(path)):
                raise ValueError(f"{what}: {path!r} belongs to the stream {owner.name!r}")
        if not present:
            if obstacle := in_the_way(file, wanted):
                raise ValueError(f"{what} cannot be made, as {obstacle!r} exists and is not a group")
            return False
        if present != wanted.paths:
            raise ValueError(f"{what}: expected the datasets {wanted.paths}, found only {present}")
        own = known.replaced if known else [path for path in present if not isinstance(file.get(path), h5py.Group)]
        if own and catalogue.kind == "master":
            raise ValueError(
                f"{what} cannot go on, as {own[0]!r} has been put into the master itself, and not into the parts; "
                "record under another name, or rename that first"
            )
        if known:  # a dataset that has replaced one of its own is stamped from now on
            self.entry = self.home = replace(known, replaced=[]) if known.replaced else known
        self.match(file)
        return True

    def match(self, file: h5py.File) -> None:
        """Refuse datasets at `paths` that cannot go on as this stream, and take their chunks over."""
        datasets = {path: file[there] for path, there in zip(self.columns, self.paths, strict=True)}
        for path, dataset in datasets.items():
            if (chunks := getattr(dataset, "chunks", None)) and chunks[1:] != dataset.shape[1:]:
                raise ValueError(
                    f"dataset {path!r}: expected chunks of whole rows, found {chunks}; "
                    "append to it with h5fast.Appender, or start a new file"
                )
            if (column := with_chunks_of(dataset, self.columns[path])) is not self.columns[path]:
                self._model(path, column)
            self.check_stored(dataset, path)
            check_meaning(dataset, column)
        if any(dataset.is_virtual for dataset in datasets.values()):  # the parts have the rows
            return
        lengths = {path: len(dataset) for path, dataset in datasets.items() if path not in self.entry.ragged}
        if len(set(lengths.values())) > 1:
            raise ValueError(f"stream {self.name!r}: expected columns of equal length, found {lengths}")
        for path, (index, _) in self.home.ragged.items():
            end = int(file[index][-1]) - self.home.bounds_of(path)[0] if len(file[index]) else 0
            if end != len(file[path]):
                raise ValueError(f"dataset {path!r}: expected {end} values, as {index!r} says, found {len(file[path])}")

    def check_stored(self, dataset: h5py.Dataset, path: str) -> None:
        """Chunks are built for the model, so `dataset` must store its rows in just that way."""
        model, virtual = self._descriptions[path], getattr(dataset, "is_virtual", False)
        check_match(dataset, model, ignore=("maxshape", "chunks", "filters") if virtual else ())
        if not dataset.id.get_type().equal(model.file_type):
            raise ValueError(f"dataset {path!r} stores {dataset.dtype} with another precision, padding or encoding")


def groups_of(path: str) -> list[str]:
    return [path[:end] for end, letter in enumerate(path) if letter == "/"]


def in_the_way(file: h5py.File, entry: Entry) -> str | None:
    """Something in `file` that is no group, where the datasets of `entry` need one."""
    groups = dict.fromkeys(group for path in entry.paths for group in groups_of(path))
    return next((group for group in groups if group in file and not isinstance(file.get(group), h5py.Group)), None)


def _is_taken(file: h5py.File, name: str) -> bool:
    """Whether `file` has anything under `name` but an empty group."""
    found = file.get(name or "/")
    return found is not None and (not isinstance(found, h5py.Group) or len(found) > 0)


def _form(ragged: list[str] | None) -> str:
    if ragged is None:
        return "rows of one size"
    content = {"array": "ragged rows", "text": "text", "bytes": "blobs"}[ragged[1]]
    return f"{content} with the index {ragged[0]!r}"

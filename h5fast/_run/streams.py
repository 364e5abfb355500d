"""The streams that a writer was given: checked once, then made, or looked for, in each of its files."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import h5py
from h5py import h5f

from h5fast._append.appender import column_names
from h5fast._append.columns import Column, check_meaning, create, with_chunks_of
from h5fast._append.stored import stored_columns
from h5fast._description import Description, check_match
from h5fast._format.marker import Marker, join
from h5fast._format.overlay import Overlay
from h5fast._run.models import Models
from h5fast._run.open_stream import OpenStream
from h5fast._values.layout import Layout

Hook = Callable[[h5py.File], object]


class Streams:
    """`columns` and `layouts` are by dataset path.

    They describe what is stored: a ragged column is there as its values, and its index as a column of its own.
    `ragged` leads from the path of such values to that of their index, and to the form of their rows.
    """

    def __init__(self, streams: Mapping[str, Column | Mapping[str, Column]] | None, models: Models) -> None:
        self._models = models
        self._keys = () if streams is None else column_names(streams)
        self.names: dict[str, list[str] | None] = {}
        self.columns: dict[str, Column] = {}
        self.paths: list[list[str]] = []  # of each stream's datasets: one for each column, then the indexes
        self.ragged: dict[str, list[str]] = {}
        self._datasets: dict[str, str] = {}  # how messages name each path that is taken
        self._groups: dict[str, str] = {}  # a dataset within each
        for key, stream in streams.items() if streams else ():
            self._add(key, stream)
        self.layouts: dict[str, Layout] = {}
        self._descriptions: dict[str, Description] = {}
        for path, column in self.columns.items():
            self._model(path, column)

    def _model(self, path: str, column: Column) -> None:
        self.columns[path] = column
        self._descriptions[path], self.layouts[path] = self._models.of(path, column)

    def refuse_unrecordable(self) -> None:
        """A Recorder writes a column with filters by single chunks, and HDF5 overruns its stack on some."""
        for path, layout in self.layouts.items():
            if layout.filters and not layout.by_chunk:
                raise TypeError(f"column {path!r}: expected rows of at most 30 axes in a column with filters")

    def marker(self, kind: str = "run") -> Marker:
        """That of a new file with just these streams."""
        return Marker(kind, dict(self.names), ragged=dict(self.ragged))

    def opened(self) -> list[OpenStream]:
        """Call this after `check`, which takes the chunks of existing datasets over."""
        return [
            OpenStream(
                key,
                Marker("", {name: columns}, "", {path: self.ragged[path] for path in paths if path in self.ragged}),
                {path: self.columns[path] for path in paths},
                {path: self.layouts[path] for path in paths},
            )
            for key, (name, columns), paths in zip(self._keys, self.names.items(), self.paths, strict=True)
        ]

    def _add(self, key: str, stream: Any) -> None:
        if not isinstance(stream, Column | Mapping):
            raise TypeError(f"stream {key!r}: expected a Column or a mapping of them, got {type(stream).__name__}")
        if join(key) in self.names:
            raise ValueError(f"stream {key!r} is named twice")
        names = None if isinstance(stream, Column) else list(column_names(stream))
        self.names[join(key)] = names
        given = {}
        for name in names or [""]:
            path, column = join(key, name), stream if isinstance(stream, Column) else stream[name]
            if not isinstance(column, Column):
                raise TypeError(f"column {path!r}: expected an h5fast.Column, got {type(column).__name__}")
            if not path or not _is_storable(path) or (names and not join(name)):
                raise ValueError(f"expected a name that HDF5 can store, got {name or key!r}")
            self._claim(path, f"the dataset {path!r}")
            given[path] = column
        indexes = {path: _index_path(join(key), path, column) for path, column in given.items() if column.ragged}
        for index, path in {index: path for path, index in indexes.items()}.items():
            self._claim(index, f"{index!r}, the index of {path!r} (which index= can rename),")
        self.ragged |= {path: [index, str(given[path].ragged)] for path, index in indexes.items()}
        stored = stored_columns(given, indexes)
        self.columns |= stored
        self.paths.append(list(stored))

    def _claim(self, path: str, what: str) -> None:
        """Refuse a dataset at the path of another, or inside one, or where another needs a group."""
        groups = _groups_of(path)
        for other in (self._groups.get(path), *map(self._datasets.get, [path, *groups])):
            if other:
                raise ValueError(f"{other} and {what} cannot both exist")
        self._datasets[path] = what
        self._groups |= dict.fromkeys(groups, what)

    def new_file(self, path: str, marker: Marker | None, setup: Hook | None, libver: int = h5f.LIBVER_V110) -> Overlay:
        """A new file with every stream empty. Made in memory, it is safe from a kill and a full disk."""
        overlay = Overlay()
        with overlay.editing(path, "w", libver) as file:
            self.create(file, self.columns)
            if setup:
                setup(file)
            if not file:
                raise ValueError("setup must leave the file open")
            for name in self.columns if setup else ():
                if name not in file or len(file[name]):
                    raise ValueError(f"setup must leave {name!r} in place and empty")
                self._check_stored(file[name], name)
            if marker:
                marker.store(file)
        return overlay

    def create(self, file: h5py.File, paths: Iterable[str]) -> None:
        for path in paths:
            create(file, path, self.columns[path])

    def _match(self, file: h5py.File, path: str) -> None:
        dataset = file[path]
        if (chunks := getattr(dataset, "chunks", None)) and chunks[1:] != dataset.shape[1:]:
            raise ValueError(
                f"dataset {path!r}: expected chunks of whole rows, found {chunks}; "
                "append to it with h5fast.Appender, or start a new file"
            )
        if (column := with_chunks_of(dataset, self.columns[path])) is not self.columns[path]:
            self._model(path, column)
        self._check_stored(dataset, path)
        check_meaning(dataset, column)

    def _check_stored(self, dataset: h5py.Dataset, path: str) -> None:
        """Chunks are built for the model, so `dataset` must store its rows in just that way."""
        model, virtual = self._descriptions[path], getattr(dataset, "is_virtual", False)
        check_match(dataset, model, ignore=("maxshape", "chunks", "filters") if virtual else ())
        if not dataset.id.get_type().equal(model.file_type):
            raise ValueError(f"dataset {path!r} stores {dataset.dtype} with another precision, padding or encoding")

    def check(self, file: h5py.File, marker: Marker | None) -> list[str]:
        """Refuse a file whose streams differ from these. Returns the datasets that it lacks."""
        missing = []
        known, owners = (marker.streams, marker.owners) if marker else ({}, {})
        for (stream, names), paths in zip(self.names.items(), self.paths, strict=True):
            present = [path for path in paths if path in file]
            # An edit may have removed a stream, and then its name is free.
            is_known = marker is not None and stream in known and any(path in file for path in marker.datasets(stream))
            if is_known and sorted(known[stream] or ()) != sorted(names or ()):
                raise ValueError(f"stream {stream!r}: expected the columns {names}, found {known[stream]}")
            for path in paths:
                if marker and is_known and marker.ragged.get(path) != self.ragged.get(path):
                    expected, found = (_form(each.get(path)) for each in (self.ragged, marker.ragged))
                    raise ValueError(f"column {path!r}: expected {expected}, found {found}")
                if owners.get(path, stream) != stream:
                    raise ValueError(f"stream {stream!r}: {path!r} belongs to the stream {owners[path]!r}")
            if not present:
                _refuse_datasets_on_the_way(file, paths)
                missing += paths
                continue
            if present != paths:
                raise ValueError(f"stream {stream!r}: expected the datasets {paths}, found only {present}")
            for path in paths:
                self._match(file, path)
            lengths = {path: len(file[path]) for path in paths if path not in self.ragged}
            if len(set(lengths.values())) > 1:
                raise ValueError(f"stream {stream!r}: expected columns of equal length, found {lengths}")
            for path in self.ragged.keys() & paths if marker is None or marker.kind != "master" else ():
                _check_last_end(file[path], file[self.ragged[path][0]], marker.starts.get(path, 0) if marker else 0)
        return missing


def _is_storable(name: str) -> bool:
    return "\0" not in name and name.encode(errors="replace").decode() == name


def _groups_of(path: str) -> list[str]:
    return [path[:end] for end, letter in enumerate(path) if letter == "/"]


def _refuse_datasets_on_the_way(file: h5py.File, paths: list[str]) -> None:
    for group, path in {above: each for each in paths for above in _groups_of(each)}.items():
        if group in file and not isinstance(file[group], h5py.Group):
            raise ValueError(f"{path!r} cannot be made, as {group!r} exists and is not a group")


def _index_path(stream: str, path: str, column: Column) -> str:
    """A named index lies in its table's group, or beside a lone dataset."""
    if column.index is None:
        return f"{path}_index"
    if not join(column.index) or not _is_storable(column.index):
        raise ValueError(f"column {path!r}: expected an index with a name that HDF5 can store, got {column.index!r}")
    return join(stream.rpartition("/")[0] if path == stream else stream, column.index)


def _form(ragged: list[str] | None) -> str:
    if ragged is None:
        return "rows of one size"
    content = {"array": "ragged rows", "text": "text", "bytes": "blobs"}[ragged[1]]
    return f"{content} with the index {ragged[0]!r}"


def _check_last_end(values: h5py.Dataset, index: h5py.Dataset, start: int) -> None:
    end = int(index[-1]) - start if len(index) else 0
    if end != len(values):
        raise ValueError(f"dataset {values.name!r}: expected {end} values, as {index.name!r} says, found {len(values)}")

"""The streams that a writer was given: checked once, then made, or looked for, in each of its files."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import h5py
from h5py import h5f

from h5fast._append.appender import column_names
from h5fast._append.columns import Column, create, memory_file, with_chunks_of
from h5fast._description import check_match, describe
from h5fast._format.marker import Marker, join
from h5fast._format.overlay import Overlay
from h5fast._runs.filter_pipeline import FilterPipeline
from h5fast._values.layout import Layout

Hook = Callable[[h5py.File], object]


class Streams:
    """`columns`, `layouts` and `filter_pipelines` are by dataset path. Holds a file in memory until `close`."""

    def __init__(self, streams: Mapping[str, Column | Mapping[str, Column]]) -> None:
        self.names: dict[str, list[str] | None] = {}
        self.columns: dict[str, Column] = {}
        self.paths: list[list[str]] = []  # of each stream's datasets
        for key in column_names(streams):
            self._add(key, streams[key])
        self.layouts: dict[str, Layout] = {}
        self.filter_pipelines: dict[str, FilterPipeline] = {}
        self._scratch = memory_file()
        try:
            for path, column in self.columns.items():
                self._model(path, column)
        except BaseException:
            self.close()
            raise

    def _model(self, path: str, column: Column) -> None:
        if path in self._scratch:
            del self._scratch[path]
        model = create(self._scratch, path, column)
        self.columns[path], self.layouts[path] = column, describe(model)
        self.filter_pipelines[path] = FilterPipeline(model, self.layouts[path])

    def _add(self, key: str, stream: Any) -> None:
        if not isinstance(stream, Column | Mapping):
            raise TypeError(f"stream {key!r}: expected a Column or a mapping of them, got {type(stream).__name__}")
        if join(key) in self.names:
            raise ValueError(f"stream {key!r} is named twice")
        names = None if isinstance(stream, Column) else list(column_names(stream))
        self.names[join(key)] = names
        self.paths.append([])
        for name in names or [""]:
            path, column = join(key, name), stream if isinstance(stream, Column) else stream[name]
            if not isinstance(column, Column):
                raise TypeError(f"column {path!r}: expected an h5fast.Column, got {type(column).__name__}")
            if not path or "\0" in path or (names and not join(name)):
                raise ValueError(f"expected a name that HDF5 can store, got {name or key!r}")
            for other in self.columns:
                if f"{path}/".startswith(f"{other}/") or other.startswith(f"{path}/"):
                    raise ValueError(f"the datasets {other!r} and {path!r} cannot both exist")
            if column.dtype.hasobject:
                raise TypeError(
                    f"column {path!r}: variable-length values do not survive a crash; use a fixed length, "
                    "such as h5py.string_dtype('utf-8', 64), or an Appender on a file of your own"
                )
            self.columns[path] = column
            self.paths[-1].append(path)

    def image(self, path: str, marker: Marker | None, setup: Hook | None, libver: int = h5f.LIBVER_V110) -> bytes:
        """A new file with every stream empty. Made in memory, it is safe from a kill and a full disk."""
        overlay = Overlay()
        with overlay.open(path, "w", libver) as file:
            self.create(file, self.columns)
            if setup:
                setup(file)
            for name in self.columns:
                if not file or name not in file or len(file[name]):
                    raise ValueError(f"setup must leave the file open, and {name!r} in place and empty")
                self._check_stored(file[name], name)
            if marker:
                marker.store(file)
        return overlay.image()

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

    def _check_stored(self, dataset: h5py.Dataset, path: str) -> None:
        """Chunks are built for the model, so `dataset` must store its rows in just that way."""
        model, virtual = self._scratch[path], getattr(dataset, "is_virtual", False)
        check_match(dataset, model, ignore=("maxshape", "chunks", "filters") if virtual else ())
        if not dataset.id.get_type().equal(model.id.get_type()):
            raise ValueError(f"dataset {path!r} stores {dataset.dtype} with another precision, padding or encoding")

    def check(self, file: h5py.File, marker: Marker | None) -> list[str]:
        """Refuse a file whose streams differ from these. Returns the datasets that it lacks."""
        missing = []
        known = marker.streams if marker else {}
        owners = {path: stream for stream in known for path in marker.datasets(stream)} if marker else {}
        for (stream, names), paths in zip(self.names.items(), self.paths, strict=True):
            present = [path for path in paths if path in file]
            if stream in known and sorted(known[stream] or ()) != sorted(names or ()):
                raise ValueError(f"stream {stream!r}: expected the columns {names}, found {known[stream]}")
            for path in paths:
                if owners.get(path, stream) != stream:
                    raise ValueError(f"stream {stream!r}: {path!r} belongs to the stream {owners[path]!r}")
            if not present:
                missing += paths
                continue
            if present != paths:
                raise ValueError(f"stream {stream!r}: expected the datasets {paths}, found only {present}")
            for path in paths:
                self._match(file, path)
            lengths = {path: len(file[path]) for path in paths}
            if len(set(lengths.values())) > 1:
                raise ValueError(f"stream {stream!r}: expected columns of equal length, found {lengths}")
        return missing

    def close(self) -> None:
        self._scratch.close()

"""The streams that a writer was given: their names and columns, checked once."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import h5py
import numpy as np
from h5py import h5f

from h5fast._append.appender import column_names
from h5fast._append.columns import CHUNK_BYTES, Column
from h5fast._append.stored import stored_columns
from h5fast._format.catalogue import OWN_GROUP, Catalogue, is_own
from h5fast._format.entry import Entry, join
from h5fast._format.overlay import Overlay
from h5fast._run.models import Models
from h5fast._run.open_stream import OpenStream, groups_of
from h5fast._values.conventions import stated_missing, time_dtype, with_conventions
from h5fast._values.rules import rule_of

Hook = Callable[[h5py.File], object]
Columns = Column | Mapping[str, Column]

LEAST_CHUNK_BYTES = 512


def checked_streams(streams: Mapping[str, Columns] | None, models: Models) -> list[OpenStream]:
    """Each gets a new id. `OpenStream.find` replaces that if the file has the stream already."""
    checked: dict[str, OpenStream] = {}
    claims = _Claims()
    for key in () if streams is None else column_names(streams):
        assert streams
        if join(key) in checked:
            raise ValueError(f"stream {key!r} is named twice")
        checked[join(key)] = _checked(key, streams[key], claims, models)
    return list(checked.values())


class _Claims:
    """Refuses a dataset at the path of another, or inside one, or where another needs a group."""

    def __init__(self) -> None:
        self._datasets: dict[str, str] = {}  # how messages name each path that is taken
        self._groups: dict[str, str] = {}  # a dataset within each

    def add(self, path: str, what: str) -> None:
        if is_own(path):
            raise ValueError(f"{what} cannot exist, as h5fast keeps the name {OWN_GROUP!r} for itself")
        groups = groups_of(path)
        for other in (self._groups.get(path), *map(self._datasets.get, [path, *groups])):
            if other:
                raise ValueError(f"{other} and {what} cannot both exist")
        self._datasets[path] = what
        self._groups |= dict.fromkeys(groups, what)


def _checked(key: str, stream: Any, claims: _Claims, models: Models) -> OpenStream:
    if not isinstance(stream, Column | Mapping):
        raise TypeError(f"stream {key!r}: expected a Column or a mapping of them, got {type(stream).__name__}")
    names = None if isinstance(stream, Column) else list(column_names(stream))
    given = {}
    for name in names or [""]:
        path, column = join(key, name), stream if isinstance(stream, Column) else stream[name]
        if not isinstance(column, Column):
            raise TypeError(f"column {path!r}: expected an h5fast.Column, got {type(column).__name__}")
        if not path or not _is_storable(path) or (names and not join(name)):
            raise ValueError(f"expected a name that HDF5 can store, got {name or key!r}")
        claims.add(path, f"the dataset {path!r}")
        given[path] = column
    indexes = {path: _index_path(join(key), path, column) for path, column in given.items() if column.ragged}
    for index, path in {index: path for path, index in indexes.items()}.items():
        claims.add(index, f"{index!r}, the index of {path!r} (which index= can rename),")
    entry = Entry(join(key), names, {path: [index, str(given[path].ragged)] for path, index in indexes.items()})
    return OpenStream(key, entry, stored_columns(given, indexes), models)


def _is_storable(name: str) -> bool:
    return "\0" not in name and name.encode(errors="replace").decode() == name


def _index_path(stream: str, path: str, column: Column) -> str:
    """A named index lies in its table's group, or beside a lone dataset."""
    if column.index is None:
        return f"{path}_index"
    if not join(column.index) or not _is_storable(column.index):
        raise ValueError(f"column {path!r}: expected an index with a name that HDF5 can store, got {column.index!r}")
    return join(stream.rpartition("/")[0] if path == stream else stream, column.index)


def no_stream(name: str, catalogue: Catalogue) -> KeyError:
    names = list(catalogue.streams)
    listed = f"{names[:20]} and {len(names) - 20} more" if len(names) > 20 else names
    return KeyError(f"the run has no stream {name!r} to go on in, so give its columns; its streams are {listed}")


def columns_of(entry: Entry, datasets: Mapping[str, h5py.Dataset]) -> Columns:
    """The columns that would make the stream `entry`, whose `datasets` are by its paths."""
    columns = {}
    for key, path in entry.column_paths.items():
        dataset = datasets[path]
        row_shape, dtype = dataset.shape[1:], time_dtype(dataset) or dataset.dtype
        attrs = {name: value for name, value in dataset.attrs.items() if _is_plain(value)}
        options: dict[str, Any] = {}
        if dataset.chunks:
            options = {"chunk_rows": dataset.chunks[0], "dcpl": dataset.id.get_create_plist()}
        rule = with_conventions(rule_of(dataset.id.get_type(), dataset.dtype), dataset)
        if rule.missing is not None and stated_missing(dataset) is not None:
            options["missing"] = np.frombuffer(rule.missing, rule.dtype).astype(dtype)[0]
        if path in entry.ragged:
            index, form = entry.ragged[path]
            row_shape, dtype = {"array": ((None, *row_shape), dtype), "text": ((), str), "bytes": ((), bytes)}[form]
            group = entry.name.rpartition("/")[0] if key is None else entry.name
            options["index"] = index.removeprefix(f"{group}/")
        columns[key] = Column(row_shape, dtype, attrs=attrs, **options)
    return columns[None] if None in columns else {str(key): column for key, column in columns.items()}


def _is_plain(value: Any) -> bool:
    """Whether an attribute means the same in another file."""
    return not isinstance(value, h5py.Reference) and not (getattr(value, "dtype", None) and value.dtype.hasobject)


def new_file(
    path: str,
    streams: Sequence[OpenStream],
    catalogue: Catalogue | None,
    setup: Hook | None,
    libver: int = h5f.LIBVER_V110,
) -> Overlay:
    """A new file with every stream empty. Made in memory, it is safe from a kill and a full disk."""
    overlay = Overlay()
    with overlay.editing(path, "w", libver) as file:
        for stream in streams:
            stream.create(file)
        if setup:
            setup(file)
        if not file:
            raise ValueError("setup must leave the file open")
        if OWN_GROUP in file:
            raise ValueError(f"setup must not make {OWN_GROUP!r}, as h5fast keeps that name for itself")
        for stream in streams if setup else ():
            for name in stream.columns:
                if name not in file or len(file[name]):
                    raise ValueError(f"setup must leave {name!r} in place and empty")
                stream.check_stored(file[name], name)
        if catalogue:
            for stream in streams:
                stream.stamp(file)
            catalogue.store(file)
    return overlay


class History:
    """The lengths of the last few streams that were closed.

    A dataset takes a whole chunk for its first row, and its chunks cannot change. So episodes get smaller ones, by a
    step for each short one before them. One short stream says little about the next, which may be very long.
    """

    def __init__(self) -> None:
        self._recent: deque[tuple[list[str] | None, list[int]]] = deque(maxlen=16)

    def note(self, entry: Entry, lengths: Sequence[int]) -> None:
        self._recent.append((entry.columns, list(lengths)))

    def fit(self, stream: OpenStream) -> None:
        """Call this for a stream that is new."""
        like = [
            each for names, each in self._recent if names == stream.entry.columns and len(each) == len(stream.columns)
        ]
        least = max(LEAST_CHUNK_BYTES, CHUNK_BYTES >> 2 * len(like))
        longest = [1 << max(0, max(each) - 1).bit_length() for each in zip(*like, strict=True)]
        sizes = zip(stream.layouts.items(), longest, strict=False)
        stream.aim_chunks({path: max(least, rows * layout.row_bytes) for (path, layout), rows in sizes})

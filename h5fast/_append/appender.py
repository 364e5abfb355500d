"""`Appender` and `TableAppender`: buffered appends to datasets of an open file."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import h5py

from h5fast._append.handles import Handles
from h5fast._append.options import Options
from h5fast._append.pipeline import Lease, assemble
from h5fast._append.pytables import mark_indexes_dirty
from h5fast._append.stream import Stream
from h5fast._core import AppendMethods, Buffer, Sink, compiled_methods
from h5fast._description import cannot_grow, describe
from h5fast._h5py import phil

_Self = TypeVar("_Self", bound="AnyAppender")


class Stats(NamedTuple):
    """An appender's counters at one instant."""

    accepted: int
    flushed: int
    refused: int
    buffered_bytes: int
    peak_buffered_bytes: int


class AnyAppender(AppendMethods):
    """What the two appenders share. A type checker sees each stream of a Recorder as one, which takes either's rows."""

    __slots__ = ("__weakref__", "_lease", "_shares_pipeline")

    def _open(
        self, datasets: Sequence[Any], names: tuple[str, ...] | None, axis: int, strict: bool, options: Options
    ) -> None:
        with ExitStack() as undo, phil:  # in this order: under the lock, a release would be left to another thread
            layouts = [describe(dataset, axis) for dataset in datasets]
            for dataset, layout in zip(datasets, layouts, strict=True):
                if dataset.shape[layout.axis] >= layout.max_rows:
                    raise cannot_grow(dataset, layout.axis)
            if len({dataset.id for dataset in datasets}) < len(datasets):
                raise ValueError(f"expected a dataset of its own for each of the columns {names}")
            handles = Handles(datasets, layouts)
            undo.callback(handles.release)
            sink = Sink()
            sink.bind(handles.slabs)
            for dataset in datasets:
                mark_indexes_dirty(dataset)
            undo.pop_all()
        stream = Stream(names, layouts, [bool(strict)] * len(layouts), sink)
        lease, (buffer,) = assemble(f"the appender of {layouts[0].where}", handles, options, [stream])
        self._attach(lease, buffer, names)

    def _attach(self, lease: Lease, buffer: Buffer, names: tuple[str, ...] | None, shared: bool = False) -> None:
        AppendMethods.__init__(self, buffer, names)
        self._lease, self._shares_pipeline = lease, shared

    if TYPE_CHECKING:

        def append(self, /, *values: Any, **columns: Any) -> None: ...

        def extend(self, /, *values: Any, **columns: Any) -> None: ...

    def flush(self) -> None:
        """Return once every accepted row is in the file."""
        if self.closed:
            raise ValueError(f"{self._lease.pipeline.what} is closed")
        self._lease.pipeline.flush([self._buffer])

    def close(self, discard: bool = False) -> None:
        """Flush and release. If rows cannot be written, raise and stay open; `discard` drops them."""
        self._lease.close(discard, self._buffer if self._shares_pipeline else None)

    @property
    def closed(self) -> bool:
        """Whether it takes no more rows."""
        return self._buffer.closed

    @property
    def stats(self) -> Stats:
        """Rows accepted, written and refused for lack of room, and the bytes of rows that wait."""
        return Stats(*self._buffer.stats())

    def __len__(self) -> int:
        return self._buffer.length()

    def __bool__(self) -> bool:
        return True

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> Any:
        raise TypeError("an appender cannot be pickled or copied; make one in the process that writes")

    def __repr__(self) -> str:
        state = "closed" if self.closed else "open"
        return f"<h5fast.{type(self).__name__}, {state}, {self._buffer.accepted} rows accepted>"


class Appender(AnyAppender):
    """Appends rows to `dataset`, any h5py dataset that can grow, through a buffer.

    The dataset grows along `axis`, and a row has its other axes. `strict` refuses values that would
    change. `buffer_bytes` bounds the buffer. `threads` workers compress and write (0: the caller does;
    None: one per core). A call waits `timeout` seconds for room, then raises `BufferFullError`. Rows
    reach the file within `flush_interval` seconds.
    """

    __slots__ = ()

    def __init__(
        self,
        dataset: h5py.Dataset,
        *,
        axis: int = 0,
        strict: bool = True,
        buffer_bytes: int | None = None,
        threads: int | None = 0,
        timeout: float | None = None,
        flush_interval: float | None = None,
    ) -> None:
        self._open([dataset], None, axis, strict, Options.checked(buffer_bytes, threads, timeout, flush_interval))

    if TYPE_CHECKING:

        def append(self, row: Any) -> None: ...

        def extend(self, rows: Any) -> None: ...


class TableAppender(AnyAppender):
    """Appends rows to equally long datasets in lock step. `columns` maps a name to each dataset.

    `axis`, `strict`, `buffer_bytes`, `threads`, `timeout` and `flush_interval` are those of `Appender`.
    """

    __slots__ = ()

    def __init__(
        self,
        columns: Mapping[str, h5py.Dataset],
        *,
        axis: int = 0,
        strict: bool = True,
        buffer_bytes: int | None = None,
        threads: int | None = 0,
        timeout: float | None = None,
        flush_interval: float | None = None,
    ) -> None:
        options = Options.checked(buffer_bytes, threads, timeout, flush_interval)
        names = column_names(columns)
        self._open([columns[name] for name in names], names, axis, strict, options)


if not TYPE_CHECKING:
    Appender.append, Appender.extend = compiled_methods(Appender, table=False)
    TableAppender.append, TableAppender.extend = compiled_methods(TableAppender, table=True)


def column_names(columns: Any) -> tuple[str, ...]:
    """The keys of a mapping of one or more columns."""
    if not isinstance(columns, Mapping):
        raise TypeError(f"expected a mapping from names to columns, got {type(columns).__name__}")
    names = tuple(columns)
    if not names:
        raise ValueError("expected at least one column")
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"expected strings as names, got {list(names)}")
    return names


def stream_appender(lease: Lease, buffer: Buffer, names: tuple[str, ...] | None) -> Appender | TableAppender:
    """An appender on one of a pipeline's buffers. Closing it leaves the others open."""
    appender = Appender.__new__(Appender) if names is None else TableAppender.__new__(TableAppender)
    appender._attach(lease, buffer, names, shared=True)
    return appender

"""`Recorder`: owns a run's files, so that they survive a crash and can be watched."""

import contextlib
from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any, cast

import h5py

from h5fast._append.appender import AnyAppender, column_names, stream_appender
from h5fast._append.columns import Column
from h5fast._append.exiting import finished_before_exit
from h5fast._append.options import Options
from h5fast._append.pipeline import assemble
from h5fast._arguments import Mode, one_of, optional_count, seconds, sync_seconds
from h5fast._core import Buffer
from h5fast._format.entry import join
from h5fast._os.durability import Durability
from h5fast._os.files import StrPath, resolve
from h5fast._run.limits import Limits
from h5fast._run.models import Models
from h5fast._run.open_stream import OpenStream
from h5fast._run.opening import ROLLOVER_OPTIONS, Request, open_run
from h5fast._run.rolling import Rolling
from h5fast._run.single_file import SingleFile
from h5fast._run.streams import Hook, checked_streams


class Recorder(Mapping[str, AnyAppender]):
    """Records `streams` at `path`, and maps each name to its `Appender` or `TableAppender`.

    `mode` is "x" (a new run), "w" (replace) or "a" (recover if need be, and go on). `setup(file)`
    writes a new run's metadata, and `finish(file)` runs at close. After a kill, `recover` gives
    back every row that was accepted before the last flush; one runs at least every `flush_interval`
    seconds. After a power cut it gives at least the rows in `synced`; a sync runs every `sync_interval`
    seconds, and with `fsync` at each flush. `rows_per_file`, `bytes_per_file` and `seconds_per_file`
    split the run into parts, of which only the newest `keep_files` stay. `threads`, `timeout` and
    `buffer_bytes` are those of `Appender`, with a buffer for each stream.
    """

    @finished_before_exit()
    def __init__(
        self,
        path: StrPath,
        streams: Mapping[str, Any] | None = None,  # mypy infers `object` for a mix of Columns and dicts of them
        mode: Mode = "x",
        *,
        setup: Hook | None = None,
        finish: Hook | None = None,
        flush_interval: float | None = 1.0,
        sync_interval: float | None = 1.0,
        fsync: bool = False,
        rows_per_file: int | None = None,
        bytes_per_file: int | None = None,
        seconds_per_file: float | None = None,
        keep_files: int | None = None,
        buffer_bytes: int | None = None,
        threads: int | None = None,
        timeout: float | None = None,
    ) -> None:
        one_of("mode", mode, ("x", "w", "a"))
        for name, hook in (("setup", setup), ("finish", finish)):
            if hook is not None and not callable(hook):
                raise TypeError(f"expected a function of the file for {name}, got {type(hook).__name__}")
        options = Options.checked(buffer_bytes, threads, timeout, flush_interval)
        limits = Limits(
            optional_count("rows_per_file", rows_per_file),
            optional_count("bytes_per_file", bytes_per_file),
            seconds("seconds_per_file", seconds_per_file, zero=False),
        )
        keep = optional_count("keep_files", keep_files)
        self._durability = Durability(sync_seconds(sync_interval), bool(fsync))
        self._path = resolve(path)
        self._models = Models()
        request = Request(self._path, self._checked(streams), setup, finish, self._durability, limits, keep)
        self._store = open_run(request, mode)
        self._files = cast(SingleFile | Rolling, self._store.files)
        opened = list(self._store.streams.values())
        ends = [stream.for_pipeline() for stream in opened]
        self._lease, buffers = assemble(f"the Recorder of {self._path}", self._store, options, ends)
        self._appenders: dict[str, AnyAppender] = {}
        self._keys: dict[str, str] = {}  # how each stream's name was spelled
        for stream, buffer in zip(opened, buffers, strict=True):
            self._register(stream, buffer)

    def _checked(self, streams: Mapping[str, Column | Mapping[str, Column]] | None) -> list[OpenStream]:
        checked = checked_streams(streams, self._models)
        for path, layout in [each for stream in checked for each in stream.layouts.items()]:
            if layout.filters and not layout.by_chunk:  # it is written by single chunks, and HDF5 overruns its stack
                raise TypeError(f"column {path!r}: expected rows of at most 30 axes in a column with filters")
        return checked

    def _register(self, stream: OpenStream, buffer: Buffer) -> AnyAppender:
        if (old_key := self._keys.get(stream.name, stream.key)) != stream.key:
            del self._appenders[old_key]
            self._durability.synced.pop(old_key, None)
        self._keys[stream.name] = stream.key
        appender = self._appenders[stream.key] = stream_appender(self._lease, buffer, stream.column_names)
        return appender

    def add(self, name: str, columns: Column | Mapping[str, Column] | None = None) -> AnyAppender:
        """Open the stream `name`, and return its appender. One that the run holds goes on, and needs no `columns`."""
        column_names({name: columns})
        checked = [] if columns is None else self._checked({name: columns})
        with self._paused(), self._store.exclusively():
            if join(name) in self._store.streams:
                raise ValueError(f"stream {name!r} is open already")
            (stream,) = checked or self._checked({name: self._files.columns(join(name))})
            self._files.add(self._store, stream)
            self._store.include(stream)
            return self._register(stream, self._lease.pipeline.add(stream.for_pipeline()))

    @contextlib.contextmanager
    def edit(self) -> Iterator[h5py.File]:
        """Flush, and give the file to change its metadata. All of the block's changes are applied, or none."""
        self.flush()
        with self._paused(), self._store.edit(self._files.editing(self._store)) as file:
            yield file

    def roll(self) -> None:
        """Flush, and end the present part, unless it is empty. The next row begins a new one."""
        if not self._files.rolls:
            raise ValueError(f"{self._path} is one file; for parts, begin a run with {ROLLOVER_OPTIONS}")
        self.flush()
        self._store.roll()

    @contextlib.contextmanager
    def _paused(self) -> Iterator[None]:
        self._refuse_if_closed()
        with self._store.paused():
            self._refuse_if_closed()
            yield

    def _refuse_if_closed(self) -> None:
        if self.closed:
            raise ValueError(f"{self._lease.pipeline.what} is closed")

    def __getitem__(self, name: str) -> AnyAppender:
        try:
            return self._appenders[name]
        except KeyError:
            raise KeyError(f"no stream {name!r}; the streams are {self._names()}") from None

    def __iter__(self) -> Iterator[str]:
        return iter(self._appenders)

    def __len__(self) -> int:
        return len(self._appenders)

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def flush(self) -> None:
        """Return once every accepted row of every stream would survive a kill."""
        self._refuse_if_closed()
        self._lease.pipeline.flush()

    def sync(self) -> None:
        """Return once every accepted row of every stream would survive a power cut."""
        self.flush()
        self._store.sync()

    @property
    def synced(self) -> Mapping[str, int]:
        """For each stream, how many of its rows a power cut cannot take. It counts as `len` does."""
        return MappingProxyType(self._durability.synced)

    def close(self, discard: bool = False) -> None:
        """Flush, run `finish` and release. If rows cannot be written, raise and stay open; `discard` drops them."""
        self._lease.close(discard)

    @property
    def closed(self) -> bool:
        """Whether the run has been closed."""
        return self._lease.pipeline.closed

    def __enter__(self) -> "Recorder":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<h5fast.Recorder {self._path!r}, {'closed' if self.closed else 'open'}, streams {self._names()}>"

    def _names(self) -> str:
        names = list(self)
        return str(names) if len(names) <= 20 else f"{str(names[:20])[:-1]}, and {len(names) - 20} more]"

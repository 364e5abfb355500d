"""`Recorder`: owns a run's files, so that they survive a crash and can be watched."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any

from h5fast._append.appender import stream_appender
from h5fast._append.columns import Column
from h5fast._append.options import Options
from h5fast._append.pipeline import assemble
from h5fast._append.stream import Stream
from h5fast._arguments import one_of, optional_count
from h5fast._os.files import StrPath, resolve
from h5fast._runs.opening import Opening
from h5fast._runs.streams import Hook, Streams


class Recorder(Mapping[str, Any]):
    """Records `streams` at `path`, and maps each name to its `Appender` or `TableAppender`.

    `mode` is "x" (a new run), "w" (replace) or "a" (recover if need be, and go on). `setup(file)`
    writes a new run's metadata, and `finish(file)` runs at close. After a kill, `recover` gives
    back every row that was accepted before the last flush; one runs at least every `flush_interval`
    seconds, and with `fsync` reaches the device. `rows_per_file` and `bytes_per_file` split the run
    into parts. The other options are those of `Appender`, with `buffer_bytes` for each stream.
    """

    def __init__(
        self,
        path: StrPath,
        streams: Mapping[str, Column | Mapping[str, Column]],
        mode: str = "x",
        *,
        setup: Hook | None = None,
        finish: Hook | None = None,
        flush_interval: float | None = 1.0,
        fsync: bool = False,
        rows_per_file: int | None = None,
        bytes_per_file: int | None = None,
        buffer_bytes: int | None = None,
        threads: int | None = None,
        timeout: float | None = None,
    ) -> None:
        one_of("mode", mode, ("x", "w", "a"))
        for name, hook in (("setup", setup), ("finish", finish)):
            if hook is not None and not callable(hook):
                raise TypeError(f"expected a function of the file for {name}, got {type(hook).__name__}")
        options = Options.checked(buffer_bytes, threads, timeout, flush_interval)
        limits = (optional_count("rows_per_file", rows_per_file), optional_count("bytes_per_file", bytes_per_file))
        self._path = resolve(path)
        with ExitStack() as undo:
            checked = Streams(streams)
            undo.callback(checked.close)
            opening = Opening(self._path, checked, setup, finish, bool(fsync), limits, undo)
            store, sinks = opening.open(mode)
            ends = [
                Stream(None, [checked.layouts[p] for p in paths], [checked.columns[p].strict for p in paths], sink)
                for paths, sink in zip(checked.paths, sinks, strict=True)
            ]
            undo.pop_all()
        self._lease, buffers = assemble(f"the Recorder of {self._path}", store, options, ends)
        self._appenders = {
            key: stream_appender(self._lease, buffer, None if names is None else tuple(names))
            for key, names, buffer in zip(streams, checked.names.values(), buffers, strict=True)
        }

    def __getitem__(self, name: str) -> Any:
        try:
            return self._appenders[name]
        except KeyError:
            raise KeyError(f"no stream {name!r}; the streams are {list(self)}") from None

    def __iter__(self) -> Iterator[str]:
        return iter(self._appenders)

    def __len__(self) -> int:
        return len(self._appenders)

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def flush(self) -> None:
        """Return once every accepted row of every stream would survive a kill."""
        if self.closed:
            raise ValueError(f"{self._lease.pipeline.what} is closed")
        self._lease.pipeline.flush()

    def close(self, discard: bool = False) -> None:
        """Flush, run `finish` and release. If rows cannot be written, raise and stay open."""
        self._lease.pipeline.close(discard)

    @property
    def closed(self) -> bool:
        return self._lease.pipeline.closed

    def __enter__(self) -> "Recorder":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<h5fast.Recorder {self._path!r}, {'closed' if self.closed else 'open'}, streams {list(self)}>"

"""`Recorder`: owns a run's files, so that they survive a crash and can be watched."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from h5fast._appender import stream_appender
from h5fast._columns import Column
from h5fast._locks import Lock, StrPath, claim, put_file, remove_draft, resolve
from h5fast._marker import Marker
from h5fast._options import Options, one_of, optional_count
from h5fast._parts import Run
from h5fast._pipeline import Pipeline, Store
from h5fast._recovery.survey import Survey, survey
from h5fast._rolled import Rolled, remove_parts, replaced_runs, resume_run, start_run
from h5fast._series import Series
from h5fast._single import Single, add_streams, check_resumable
from h5fast._sink import Sink
from h5fast._streams import Hook, Streams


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
        limits = (
            optional_count("rows_per_file", rows_per_file),
            optional_count("bytes_per_file", bytes_per_file),
        )
        self._path = resolve(path)
        with ExitStack() as undo:
            checked = Streams(streams)
            undo.callback(checked.close)
            opening = _Opening(self._path, checked, setup, finish, bool(fsync), limits, undo)
            store, sinks = opening.open(mode)
            pipeline = Pipeline(f"the Recorder of {self._path}", store, options)
            buffers = [
                pipeline.add([checked.layouts[p] for p in paths], [checked.columns[p].strict for p in paths], sink)
                for paths, sink in zip(checked.paths, sinks, strict=True)
            ]
            undo.pop_all()
        self._lease = pipeline.start()
        self._appenders = {
            key: stream_appender(self._lease, buffer, None if names is None else tuple(names))
            for key, names, buffer in zip(streams, checked.names.values(), buffers, strict=True)
        }

    def __getitem__(self, name: str) -> Any:
        return self._appenders[name]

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


@dataclass
class _Opening:
    """Gets from whatever is at `path` to an open store. `undo` lets go of it all if that fails."""

    path: str
    streams: Streams
    setup: Hook | None
    finish: Hook | None
    fsync: bool
    limits: tuple[int | None, int | None]
    undo: ExitStack

    def open(self, mode: str) -> tuple[Store, Sequence[Sink]]:
        old = claim(self.path, mode)
        if old is None:
            return self._create(None)
        self.undo.callback(old.release)
        if mode == "a" and os.fstat(old.fd).st_size:
            return self._resume(old, survey(old.fd, self.path))
        with old:
            return self._create(old)

    def _create(self, old: Lock | None) -> tuple[Store, Sequence[Sink]]:
        if any(self.limits):
            return self._rolled(*start_run(self.path, old, self.streams, self.setup, self.fsync))
        image = self.streams.image(self.path, Marker("run", self.streams.names), self.setup)
        replaced = replaced_runs(old)
        lock = put_file(self.path, image, replace=old is not None, fsync=self.fsync)
        self.undo.callback(lock.release)
        remove_parts(self.path, replaced)
        return self._single(lock)

    def _resume(self, lock: Lock, found: Survey) -> tuple[Store, Sequence[Sink]]:
        kind = found.marker.kind if found.marker else "run"
        if kind in ("part", "stitched"):
            raise ValueError(f"{self.path} is {'one part of a run' if kind == 'part' else 'stitched'}, not a run")
        if (kind == "master") != any(self.limits):
            need = "with" if kind == "master" else "without"
            raise ValueError(f"{self.path} was begun {need} rows_per_file or bytes_per_file, and must go on so")
        if found.marker and kind == "master":
            run = Run(lock, found.marker, fsync=self.fsync)
            self.undo.callback(lambda: run.lock.release())
            return self._rolled(run, resume_run(run, found, self.streams))
        missing = check_resumable(found, self.path, self.streams)
        found.plan.apply()
        remove_draft(self.path)
        add_streams(lock, found.marker, self.streams, missing, self.fsync)
        return self._single(lock)

    def _single(self, lock: Lock) -> tuple[Store, Sequence[Sink]]:
        sinks = [Sink() for _ in self.streams.paths]
        return Single(lock, self.streams, sinks, self.finish, self.fsync), sinks

    def _rolled(self, run: Run, template: bytes) -> tuple[Store, Sequence[Sink]]:
        self.undo.callback(lambda: run.lock.release())
        shelf = Rolled(run, self.streams, template, self.finish, self.fsync)
        part = shelf.reopen()
        earlier = run.totals()
        sinks = [Sink(earlier[paths[0]]) for paths in self.streams.paths]
        return Series(shelf, sinks, *self.limits, part), sinks

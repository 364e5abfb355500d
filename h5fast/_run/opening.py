"""Starts, replaces or resumes a Recorder's run."""

import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass

import h5py

from h5fast._append.columns import Column, create
from h5fast._format.access import may_align
from h5fast._format.catalogue import FORMAT, Catalogue, is_own, read_catalogue
from h5fast._format.overlay import Overlay
from h5fast._os.drafts import put_file, remove_draft
from h5fast._os.durability import Durability
from h5fast._os.files import is_present, open_to_read
from h5fast._os.locks import Lock, claim
from h5fast._parts.inventory import examine_parts, refuse_copy, refuse_foreign_parts, remove_parts, replaced_runs
from h5fast._parts.master import Master
from h5fast._parts.tree import copy_tree
from h5fast._parts.virtual import master_image, reads_parts
from h5fast._read.part_names import refuse_long_name, split_name
from h5fast._read.parts import part_path
from h5fast._read.reader import Reader
from h5fast._read.state import lock_unless_live, refuse_live, take_over
from h5fast._read.virtual_sources import virtual_names
from h5fast._repair.survey import Survey, address_of, survey
from h5fast._run.limits import Limits
from h5fast._run.live_file import LiveFile
from h5fast._run.open_stream import OpenStream
from h5fast._run.rolling import Rolling, check_in_part, make_in_master, place
from h5fast._run.run_store import RunStore
from h5fast._run.single_file import SingleFile
from h5fast._run.streams import History, Hook, new_file

ROLLOVER_OPTIONS = "rows_per_file, bytes_per_file, seconds_per_file or keep_files"
_ADVICE = "append to it with h5fast.Appender, or start a new file"


@dataclass(frozen=True)
class Request:
    """What a Recorder was asked for."""

    path: str
    streams: list[OpenStream]
    setup: Hook | None
    finish: Hook | None
    durability: Durability
    limits: Limits
    keep_files: int | None

    @property
    def rolls(self) -> bool:
        return bool(self.limits.rows or self.limits.bytes or self.limits.seconds or self.keep_files)

    def store(self, files: SingleFile | Rolling, file: LiveFile | None = None) -> RunStore:
        store = RunStore(files, self.durability, self.streams, self.limits)
        if file:
            store.use(file)
        return store


def open_run(request: Request, mode: str) -> RunStore:
    """Get from whatever is at the path to a store that takes rows. If that fails, every lock is let go."""
    (refuse_live if mode == "x" else take_over)(request.path)
    with ExitStack() as undo, ExitStack() as replaced:
        old = claim(request.path, mode)
        if old and mode == "a" and os.fstat(undo.enter_context(old).fd).st_size:
            store = _resume(request, old, undo)
        else:
            if old:
                replaced.enter_context(old)
            store = (_create_rolling if request.rolls else _create_single)(request, old, undo)
        undo.pop_all()
    return store


def _write_bits(lock: Lock | None) -> int:
    return os.fstat(lock.fd).st_mode & 0o222 if lock else 0


def _create_single(request: Request, old: Lock | None, undo: ExitStack) -> RunStore:
    path, streams = request.path, request.streams
    catalogue = Catalogue.of("run", [stream.entry for stream in streams], write_bits=_write_bits(old))
    content, replaced = new_file(path, streams, catalogue, request.setup), replaced_runs(path) if old else []
    file = LiveFile.create(path, content, catalogue, streams, request.durability, replace=old is not None)
    undo.enter_context(file.lock)
    file.attach(streams)
    undo.callback(file.close)
    _remove_parts(request, replaced)
    return request.store(SingleFile(file, request.finish), file)


def _create_rolling(request: Request, old: Lock | None, undo: ExitStack) -> RunStore:
    """Put an empty master at the path."""
    path, (stem, suffix), entries = request.path, split_name(request.path), [each.entry for each in request.streams]
    refuse_long_name(os.path.dirname(path), stem, suffix)
    catalogue = Catalogue.of("master", entries, stem=stem, suffix=suffix, open=True, write_bits=_write_bits(old))
    catalogue.replaces = replaced_runs(path) if old else []
    refuse_foreign_parts(path, catalogue, 0)
    template = new_file(path, request.streams, Catalogue.of("part", entries, run=catalogue.run), request.setup)
    with template.open(path, "r") as file:
        image = master_image(file, path, catalogue)
    lock = undo.enter_context(put_file(path, image, request.durability, replace=old is not None, master=True))
    lock.protect()
    _remove_parts(request, catalogue.replaces)
    master = Master(lock, catalogue, request.durability)
    return request.store(Rolling(master, template.image(), request.keep_files, request.finish))


def _remove_parts(request: Request, runs: list[str]) -> None:
    if runs:
        remove_parts(request.path, runs)
        request.durability.sync_name(request.path)


def _resume(request: Request, lock: Lock, undo: ExitStack) -> RunStore:
    """Whatever is refused is refused before anything changes."""
    path, streams = request.path, request.streams
    found = survey(lock.fd, path)
    catalogue = found.catalogue or Catalogue("run", format=0)
    if catalogue.kind in ("part", "stitched"):
        raise ValueError(f"{path} is {'one part of a run' if catalogue.kind == 'part' else 'stitched'}, not a run")
    if (catalogue.kind == "master") != request.rolls:
        raise ValueError(f"{path} was begun with{'out' * request.rolls} {ROLLOVER_OPTIONS}, and must go on so")
    if not found.superblock.is_modern:
        raise ValueError(f"{path} is in a format from before SWMR, which a Recorder needs; {_ADVICE}")
    if request.rolls:
        return _resume_rolling(request, lock, found, undo)
    with found.plan.overlay.open(path, "r") as file:
        new = [stream for stream in streams if not stream.find(file, catalogue)]
        _refuse_unless_growing(found, file, [stream for stream in streams if stream not in new])
    history = _history(catalogue, found.rows, streams)
    found.plan.apply(lock, request.durability)
    remove_draft(path)
    request.durability.sync_name(path)  # its last writer may have died before it synced the name
    live = LiveFile(lock, catalogue, request.durability)
    content = live.view()
    with content.open(path, "r+") as file:
        live.align = may_align(file)  # plain h5py may have made it
        for stream in streams:
            if stream in new:
                history.fit(stream)
                stream.create(file)
            stream.stamp(file)
        catalogue.put(stream.entry for stream in streams)
        catalogue.writing = [stream.entry.id for stream in streams]
        catalogue.open, catalogue.write_bits = False, _write_bits(lock)
        catalogue.store(file)
    live.reopen(content, streams)
    undo.callback(live.close)
    store = request.store(SingleFile(live, request.finish), live)
    store.history = history
    return store


def _refuse_unless_growing(found: Survey, file: h5py.File, streams: Iterable[OpenStream]) -> None:
    for path in [path for stream in streams for path in stream.paths]:
        if address_of(file, path) not in found.growing:
            raise ValueError(f"{file.filename}: dataset {path!r} is not stored in a way that SWMR can grow; {_ADVICE}")


def _history(catalogue: Catalogue, rows: Mapping[str, int], streams: Iterable[OpenStream]) -> History:
    history, names = History(), {stream.name for stream in streams}
    for entry in catalogue.entries.values():
        if entry.name not in names:
            history.note(entry, [rows.get(path, 0) for path in entry.paths])
    return history


def _resume_rolling(request: Request, lock: Lock, found: Survey, undo: ExitStack) -> RunStore:
    """Check the run, mend it, and go on in its last part. Until that is open, the master shows every row."""
    path, streams, durability = request.path, request.streams, request.durability
    parts = examine_parts(path, found)
    catalogue = parts.catalogue
    assert catalogue
    refuse_copy(path, catalogue)
    with found.plan.overlay.open(path, "r") as file:
        new = [stream for stream in streams if not stream.find(file, catalogue)]
    if parts.count > catalogue.first and is_present(last_path := part_path(path, catalogue, parts.count - 1)):
        with open_to_read(last_path) as opened:
            last = survey(opened.fileno(), last_path)
            with last.plan.overlay.open(last_path, "r") as file:
                there = [stream for stream in streams if last.catalogue and check_in_part(stream, file, last.catalogue)]
                _refuse_unless_growing(last, file, there)
    refuse_foreign_parts(path, catalogue, max(parts.count, catalogue.begun) if parts.missing else parts.count)
    found.plan.apply(lock, durability)
    master = Master(lock, catalogue, durability)
    undo.callback(lambda: master.lock.release())
    master.mend(parts)
    if catalogue.format < FORMAT:
        master.renew()
    master.sync_parts()
    history = _history(catalogue, parts.rows(found), streams)
    content = master.view()
    with content.open(path, "r+") as file:
        own = {address_of(file, name) for name in catalogue.owners}
        is_shared = any(reads_parts(file[name]) for name in virtual_names(file) if address_of(file, name) not in own)
        for stream in new:
            history.fit(stream)
            make_in_master(file, stream)
    last_path = master.part_path(master.count - 1)
    has_last = master.count > master.first and is_present(last_path)
    files = Rolling(
        master, _template(last_path if has_last else path, catalogue, streams), request.keep_files, request.finish
    )
    # Start a new part if something else may show the last one: a copied virtual dataset, or a link from a copied run.
    if goes_on := has_last and not (is_shared or os.path.islink(last_path) or os.stat(last_path).st_nlink > 1):
        part_lock = undo.enter_context(lock_unless_live(last_path, writer=True))
        master.keep_parts(master.first, master.count - 1)
    for stream in streams:
        stream.follow_on()
    if goes_on:
        files.part = _reopen_part(part_lock, request)
        undo.callback(files.part.close)
    catalogue.write_bits = _write_bits(master.lock)
    master.publish(master.count + goes_on, True, content, [stream.entry for stream in new])
    store = request.store(files, files.part)
    store.history = history
    return store


def _reopen_part(lock: Lock, request: Request) -> LiveFile:
    found, streams = survey(lock.fd, lock.path), request.streams
    catalogue = found.catalogue
    assert catalogue
    part = LiveFile(lock, catalogue, request.durability)
    part.rows, content = found.rows, part.view()
    with content.open(lock.path, "r+") as file:
        for stream in streams:
            dropped = place(stream, file, catalogue, part.rows, streams)
            catalogue.put([stream.home], dropped)
        catalogue.write_bits = _write_bits(lock)
        catalogue.store(file)
    part.reopen(content, streams)
    in_all = sum(found.rows.get(entry.paths[-1], 0) for entry in catalogue.entries.values())
    request.limits.closed_rows = in_all - sum(stream.sink.length for stream in streams)
    request.limits.began = catalogue.began
    return part


def _template(path: str, run: Catalogue, streams: list[OpenStream]) -> bytes:
    """A part with no rows, with the metadata of the file at `path`, and with `streams` and no others."""
    overlay, catalogue = Overlay(), Catalogue("part", run.run)
    with Reader(path) as reader, reader.view() as model, overlay.open(path, "w") as file:
        old = read_catalogue(model)
        assert old
        columns: dict[str, Column] = {}
        for stream in streams:
            home = old.entries.get(stream.entry.id)
            if home and set(home.paths) >= set(stream.columns) and home.name == stream.name:
                columns |= stream.columns
                catalogue.put([stream.entry.in_part()])

        def make(name: str) -> h5py.Dataset:
            return create(file, None, columns[name]) if name in columns else file.create_dataset(None, 0, "u1")

        names = [name for name in old.owners if not is_own(name)]
        copy_tree(model, file, names, make)
        for name in [name for name in names if name not in columns]:
            _remove_with_bare_groups(file, name)
        catalogue.store(file)
    return overlay.image()


def _remove_with_bare_groups(file: h5py.File, name: str) -> None:
    """Delete the dataset, and any parent groups left empty."""
    del file[name]
    while (name := name.rpartition("/")[0]) and not len(file[name]) and not file[name].attrs:
        del file[name]

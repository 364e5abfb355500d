"""Writes dask arrays to HDF5 on any scheduler. Needs the extra `dask`."""

import contextlib
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from h5fast._append.appender import Appender, column_names
from h5fast._append.columns import Column, create, memory_file
from h5fast._format.catalogue import Catalogue
from h5fast._format.entry import Entry, join
from h5fast._os.durability import Durability
from h5fast._os.files import StrPath, exists_error, remove, rename, resolve
from h5fast._parts.stitch import stitch
from h5fast._read.part_names import part_name, parts_in, refuse_long_name, split_name
from h5fast._run.write_behind import WriteBehind

__all__ = ["to_hdf5"]

_MOST_PARTS = 128  # a reader keeps them all open
_COPY_BYTES = 2**24


def to_hdf5(path: StrPath, arrays: Mapping[str, Any], **options: Any) -> None:
    """Compute `arrays` into numbered parts beside `path`, and make `path` a master over them.

    `options` are those of `Column`. Every worker must see the folder under the same path. `path`
    must not exist, and appears only once every task has succeeded.
    """
    import dask.array as da
    from dask.base import compute

    path = resolve(path)
    folder, (stem, suffix) = os.path.dirname(path), split_name(path)
    refuse_long_name(folder, stem, suffix)
    for taken in [path] if os.path.lexists(path) else parts_in(folder, stem, suffix).values():
        raise exists_error(taken, "the file exists, and to_hdf5 replaces none")
    columns, blocks = {}, {}
    for key in column_names(arrays):
        array = _in_whole_rows(key, da.asanyarray(arrays[key]))
        columns[join(key)] = Column(array.shape[1:], array.dtype, **options)
        blocks[join(key)] = list(array.to_delayed().ravel())
    if len(columns) != len(arrays):
        raise ValueError(f"expected a dataset of its own for each of {list(arrays)}")
    with memory_file() as trial:  # bad names and options fail here, not on a worker
        for name, column in columns.items():
            create(trial, name, column)

    os.mkdir(staging := os.path.join(folder, f".{stem[:50]}.{os.urandom(8).hex()}"))
    placed: list[str] = []
    try:
        shutil.copymode(folder, staging)  # workers may run as other users
        staged = [os.path.join(staging, str(i)) for i in range(min(_MOST_PARTS, max(map(len, blocks.values()))))]
        rows = compute(*(_task(part, columns, _share(blocks, i, len(staged))) for i, part in enumerate(staged)))
        for part in [part for part, count in zip(staged, rows, strict=True) if count] or staged[:1]:
            target = os.path.join(folder, part_name(stem, suffix, len(placed)))
            rename(part, target, replace=False)
            placed.append(target)
        stitch(path, placed)
    except BaseException:
        for part in placed:
            remove(part)
        raise
    finally:
        os.rename(staging, f"{staging}.done")  # so that a task which is still running adds nothing
        shutil.rmtree(f"{staging}.done", ignore_errors=True)


def _share(blocks: Mapping[str, list[Any]], index: int, count: int) -> dict[str, list[Any]]:
    """Of each array's blocks, the run that goes into part `index` of `count`."""
    return {name: each[len(each) * index // count : len(each) * (index + 1) // count] for name, each in blocks.items()}


def _task(part: str, columns: Mapping[str, Column], blocks: dict[str, list[Any]]) -> Any:
    from dask.delayed import delayed

    if any(len(each) > 1 for each in blocks.values()):
        # Each block is first set down by a task of its own, so no task needs several in memory.
        blocks = {
            name: [delayed(_write_piece)(f"{part}.{n}.{i}", block, columns[name]) for i, block in enumerate(each)]
            for n, (name, each) in enumerate(blocks.items())
        }
    return delayed(_write_part)(part, columns, blocks)


def _in_whole_rows(name: str, array: Any) -> Any:
    if not array.ndim or any(np.isnan(array.shape[1:])):
        raise ValueError(f"array {name!r}: expected rows of a known shape, got shape {array.shape}")
    if all(count == 1 for count in array.numblocks[1:]):
        return array
    first = {} if np.isnan(array.shape[0]) or array.dtype.hasobject else {0: "auto"}
    return array.rechunk({**dict.fromkeys(range(1, array.ndim), -1), **first})


def _write(path: str, columns: Mapping[str, Column], batches: Mapping[str, Iterator[Any]], is_part: bool) -> None:
    """Write a file under a name of its own and then rename it, so that a retried task does no harm.

    It leaves nothing in the page cache, and a part is on the device.
    """
    draft, durability = f"{path}.{os.urandom(8).hex()}", Durability(1.0 if is_part else None)
    with contextlib.ExitStack() as stack:
        write_behind = stack.enter_context(contextlib.closing(WriteBehind(durability)))
        with h5py.File(draft, "x") as file:
            write_behind.follow(draft)
            for name, column in columns.items():
                appender = Appender(create(file, name, column), strict=column.strict)
                try:
                    for batch in batches[name]:
                        appender.extend(batch)
                        write_behind.step()
                    appender.flush()
                finally:
                    appender.close(discard=True)
            catalogue = Catalogue.of("run", [Entry(name, None) for name in columns])
            catalogue.stamp(file)
            catalogue.store(file)
        durability.sync_path(draft)
        write_behind.finish_file()
    rename(draft, path, replace=True)


def _write_piece(path: str, block: Any, column: Column) -> str:
    plain = Column(column.row_shape, column.dtype, strict=column.strict)
    _write(path, {"rows": plain}, {"rows": iter([block])}, is_part=False)
    return path


def _batches(sources: Sequence[Any]) -> Iterator[Any]:
    for source in sources:
        if not isinstance(source, str):
            yield source
            continue
        with h5py.File(source) as piece:
            rows = piece["rows"]
            step = max(1, _COPY_BYTES * len(rows) // max(1, rows.nbytes))
            for start in range(0, len(rows), step):
                yield rows[start : start + step]


def _write_part(path: str, columns: Mapping[str, Column], sources: Mapping[str, Sequence[Any]]) -> int:
    """Join blocks, or the files of blocks, into one part. Returns how many rows it holds in all."""
    if not os.path.exists(path):  # or else an earlier try has done it, and used up the pieces
        _write(path, columns, {name: _batches(each) for name, each in sources.items()}, is_part=True)
        for piece in [source for each in sources.values() for source in each if isinstance(source, str)]:
            Path(piece).unlink(missing_ok=True)
    with h5py.File(path) as file:
        return sum(len(file[name]) for name in columns)

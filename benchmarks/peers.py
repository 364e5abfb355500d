"""The ways to append rows without h5fast. Each makes one call, or one assignment, for each row."""

import multiprocessing
import os
import struct
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import tables
from isal import isal_zlib

from benchmarks.harness import Work

BATCH_BYTES = 2**20


def open_file(path: Path, tuned: bool = False, **options: Any) -> h5py.File:
    """`tuned` files and datasets have no chunk cache and no fill, which is faster for whole chunks."""
    return h5py.File(path, "w", rdcc_nbytes=0 if tuned else None, **options)


def create(file: h5py.File, work: Work, tuned: bool = False, field: str | None = None) -> h5py.Dataset:
    pool = work.pool[field] if field else work.pool
    shape = pool.shape[1:]
    options = {**work.options, **({"fill_time": "never"} if tuned else {})}
    chunks = (work.chunk_rows, *shape)
    return file.create_dataset(field or "x", (0, *shape), pool.dtype, maxshape=(None, *shape), chunks=chunks, **options)


def idiom_loop(dataset: h5py.Dataset, rows: list[Any]) -> None:
    for n, row in enumerate(rows):
        dataset.resize(n + 1, axis=0)
        dataset[n] = row


def idiom(path: Path, work: Work, rows: list[Any], tuned: bool = False) -> None:
    with open_file(path, tuned) as file:
        idiom_loop(create(file, work, tuned), rows)


def put(dataset: h5py.Dataset, batch: np.ndarray) -> None:
    start = dataset.shape[0]
    dataset.resize(start + len(batch), axis=0)
    dataset[start:] = batch


def batch_for(work: Work, pool: np.ndarray) -> np.ndarray:
    chunks = max(1, BATCH_BYTES // (work.chunk_rows * work.pool[:1].nbytes))
    return np.empty((chunks * work.chunk_rows, *pool.shape[1:]), pool.dtype)


def batched(path: Path, work: Work, rows: list[Any], tuned: bool = False) -> None:
    with open_file(path, tuned) as file:
        dataset, batch = create(file, work, tuned), batch_for(work, work.pool)
        size, held = len(batch), 0
        for row in rows:
            batch[held] = row
            held += 1
            if held == size:
                put(dataset, batch)
                held = 0
        put(dataset, batch[:held])


def batched_columns(path: Path, work: Work, rows: list[Any], tuned: bool = False) -> None:
    with open_file(path, tuned) as file:
        datasets = [create(file, work, tuned, name) for name in "tvn"]
        batches = ts, vs, ns = [batch_for(work, work.pool[name]) for name in "tvn"]
        size, held = len(ts), 0
        for t, v, n in rows:
            ts[held] = t
            vs[held] = v
            ns[held] = n
            held += 1
            if held == size:
                for dataset, batch in zip(datasets, batches, strict=True):
                    put(dataset, batch)
                held = 0
        for dataset, batch in zip(datasets, batches, strict=True):
            put(dataset, batch[:held])


def batched_shards(path: Path, work: Work, rows: list[Any], per_file: int, tuned: bool = False) -> None:
    images, labels = batch_for(work, work.pool["data"]), batch_for(work, work.pool["label"])
    size, names = len(images), []
    for start in range(0, len(rows), per_file):
        names.append(path.with_name(f"run_{len(names):06d}.h5"))
        with open_file(names[-1], tuned) as file:
            data, label, held = create(file, work, tuned, "data"), create(file, work, tuned, "label"), 0
            for image, digit in rows[start : start + per_file]:
                images[held] = image
                labels[held] = digit
                held += 1
                if held == size:
                    put(data, images)
                    put(label, labels)
                    held = 0
            put(data, images[:held])
            put(label, labels[:held])
    path.write_text("".join(f"{name}\n" for name in names))


def direct_chunks(path: Path, work: Work, rows: list[Any]) -> None:
    """`write_direct_chunk`: of each row if that is a chunk, and otherwise of a preallocated array."""
    with open_file(path, True) as file:
        dataset, shape, zeros = create(file, work, True).id, work.shape, (0,) * len(work.shape)
        if work.chunk_rows == 1:
            for n, row in enumerate(rows):
                dataset.set_extent((n + 1, *shape))
                dataset.write_direct_chunk((n, *zeros), row)
            return
        chunk = np.zeros(work.chunks, work.pool.dtype)
        size, held, start = len(chunk), 0, 0
        for row in rows:
            chunk[held] = row
            held += 1
            if held == size:
                dataset.set_extent((start + size, *shape))
                dataset.write_direct_chunk((start, *zeros), chunk)
                held, start = 0, start + size
        if held:
            dataset.set_extent((start + held, *shape))
            dataset.write_direct_chunk((start, *zeros), chunk)


def earray(path: Path, work: Work, rows: list[Any]) -> None:
    with tables.open_file(path, "w") as file:
        atom = tables.Atom.from_dtype(work.pool.dtype)
        array = file.create_earray("/", "x", atom, (0, *work.shape), chunkshape=work.chunks, track_times=False)
        one = np.empty((1, *work.shape), work.pool.dtype)
        for row in rows:
            if work.shape:
                array.append(row[None])
            else:
                one[0] = row
                array.append(one)


def plain_write(path: Path, work: Work, rows: list[Any], reserve: bool = False) -> None:
    """No HDF5 at all."""
    with open(path, "wb", buffering=0 if work.pool[:1].nbytes >= BATCH_BYTES else BATCH_BYTES // 4) as file:
        if reserve:
            os.posix_fallocate(file.fileno(), 0, len(rows) * work.pool[:1].nbytes)
        if work.shape:
            for row in rows:
                file.write(row)
        else:
            pack = struct.Struct("d").pack
            for row in rows:
                file.write(pack(row))


def nothing(path: Path, work: Work, rows: list[Any]) -> None:
    """The floor: Python's own loop and call."""
    void = deque(maxlen=0)
    for row in rows:
        void.append(row)


def in_processes(jobs: list[Callable[[], object]]) -> None:
    workers = [multiprocessing.get_context("fork").Process(target=job) for job in jobs]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()


def only_compress(path: Path, work: Work, rows: list[Any], count: int) -> None:
    """The ceiling for `count` processes on this machine: each compresses its share, and writes nothing."""

    def compress(share: list[Any]) -> None:
        for row in share:
            isal_zlib.compress(row, 2)

    in_processes([partial(compress, rows[i::count]) for i in range(count)])


def swmr_columns(path: Path, work: Work, rows: list[Any]) -> None:
    """Each of `rows` is a batch: a dict with an array for each column."""
    with open_file(path, libver="latest") as file:
        datasets = {name: create(file, work, False, name) for name in work.pool.dtype.names}
        file.swmr_mode = True
        start = 0
        for batch in rows:
            for name, dataset in datasets.items():
                values = batch[name]
                dataset.resize(start + len(values), axis=0)
                dataset[start:] = values
                dataset.flush()
            start += len(values)

"""Any chunk shape and any filter give a file that others read."""

import threading
import time

import h5py
import numpy as np
import pytest
from h5py import h5d, h5p, h5s
from support import dumped, eventually, frames, read, same, stalled
from systems import WINDOWS, thread_seconds
from writers import THREADS, feed

import h5fast


@THREADS
@pytest.mark.parametrize(
    "chunks", [(1, 6, 10), (16, 6, 10), (5, 4, 3), (64, 1, 1), (3, 6, 5), (7, 2, 10), (900, 6, 10)]
)
@pytest.mark.parametrize("options", [{}, {"compression": "gzip", "shuffle": True}, {"compression": "lzf"}])
def test_any_chunk_shape_after_existing_rows(path, threads, chunks, options):
    rows = frames(1500, (6, 10), "i4")
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("x", data=rows[:11], maxshape=(None, 6, 10), chunks=chunks, **options)
        with h5fast.Appender(dataset, threads=threads, buffer_bytes=60_000) as appender:
            feed(appender, rows[11:])
            assert len(appender) == 1500
    same(read(path), rows)


@THREADS
@pytest.mark.parametrize(
    "options",
    [
        *({"compression": "gzip", "compression_opts": level} for level in (0, 1, 4, 9)),
        {"shuffle": True},
        {"fletcher32": True},
        {"compression": "gzip", "shuffle": True, "fletcher32": True},
        {"scaleoffset": 0},
        "Bitshuffle",
        "LZ4",
        "Zstd",
        "Blosc",
        "BZip2",
    ],
    ids=str,
)
def test_every_filter(path, threads, options):
    if isinstance(options, str):
        options = getattr(pytest.importorskip("hdf5plugin"), options)()
    rows = frames(300)
    rows[100:140] = np.random.default_rng(1).integers(0, 2**16, (40, 64, 48))  # these will not compress
    with h5py.File(path, "w") as file:
        dataset = h5fast.create_dataset(file, "x", (64, 48), "u2", chunk_rows=4, **options)
        with h5fast.Appender(dataset, threads=threads) as appender:
            feed(appender, rows)
    same(read(path), rows)


@pytest.mark.parametrize("name", ["Bitshuffle", "LZ4", "Zstd"])
def test_plugin_chunks_equal_those_of_hdf5(file, name):
    options = getattr(pytest.importorskip("hdf5plugin"), name)()
    rows = frames(3)
    plain = file.create_dataset("plain", data=rows, chunks=(1, 64, 48), **options)
    dataset = h5fast.create_dataset(file, "x", (64, 48), "u2", chunk_rows=1, **options)
    with h5fast.Appender(dataset, threads=2) as appender:
        appender.extend(rows)
    file.flush()
    assert dataset.id.read_direct_chunk((2, 0, 0)) == plain.id.read_direct_chunk((2, 0, 0))


@pytest.mark.parametrize("name", ["Bitshuffle", "LZ4", "Zstd", "BZip2"])
def test_plugin_filters_run_while_another_thread_has_h5pys_lock(file, name):
    """The workers use processor time meanwhile. BZip2, which only HDF5 can run, shows that otherwise they do not."""
    options = getattr(pytest.importorskip("hdf5plugin"), name)()
    rows = frames(4, (512, 512)).repeat(50 if WINDOWS and name != "BZip2" else 1, 1)  # its clocks tick slowly
    dataset = h5fast.create_dataset(file, "x", rows.shape[1:], "u2", chunk_rows=1, **options)
    cost = float("inf")
    for _ in range(3):  # the least, as one may include a collection of garbage or the plugin's start
        start = time.thread_time()
        file.create_dataset(None, data=rows, chunks=dataset.chunks, **options).flush()
        cost = min(cost, time.thread_time() - start)

    def worker_seconds():
        workers = [thread for thread in threading.enumerate() if thread.name == "h5fast"]
        return sum(map(thread_seconds, workers))

    with h5fast.Appender(dataset, threads=2, buffer_bytes=8 * rows.nbytes) as appender, stalled():
        enough = worker_seconds() + cost / 10
        for row in rows:
            appender.append(row)
        if name == "BZip2":
            time.sleep(0.1)
            assert worker_seconds() < enough
        else:
            eventually(lambda: worker_seconds() > enough, 5)
    same(dataset[()], rows)


@pytest.mark.parametrize("dtype", ["u1", "u2", "i4", "f8", "c16", "S3"])
@pytest.mark.parametrize("level", [2, 4, 6])
def test_other_readers_undo_our_gzip(path, dtype, level):
    rows = frames(50, (33,), "u1").astype(dtype)
    with h5py.File(path, "w") as file:
        dataset = h5fast.create_dataset(file, "x", 33, dtype, chunk_rows=8, shuffle=True, compression=level)
        assert h5fast._core.find_encoder(h5fast._description.describe(dataset)) is not None
        with h5fast.Appender(dataset, threads=2) as appender:
            appender.extend(rows)
    same(read(path), rows)
    if dtype not in ("c16", "S3"):
        same(dumped(path, "x", dtype), rows.ravel())
        with pytest.importorskip("pyfive").File(str(path)) as file:
            same(file["x"][:], rows)


def test_a_widened_row_shows_the_fill_value(file):
    dataset = file.create_dataset("x", (0, 5), "i4", maxshape=(None, None), chunks=(2, 4), fillvalue=-1)
    with h5fast.Appender(dataset) as appender:
        appender.extend(np.ones((5, 5), "i4"))
    dataset.resize((6, 8))
    assert (dataset[:, 5:] == -1).all() and (dataset[5] == -1).all()


def test_early_allocation(file):
    creation = h5p.create(h5p.DATASET_CREATE)
    creation.set_chunk((1, 8))
    creation.set_shuffle()
    creation.set_alloc_time(h5d.ALLOC_TIME_EARLY)
    space = h5s.create_simple((0, 8), (h5s.UNLIMITED, 8))
    dataset = h5py.Dataset(h5d.create(file.id, b"x", h5py.h5t.STD_I32LE, space, dcpl=creation))
    row = np.arange(8, dtype="i4")
    with h5fast.Appender(dataset) as appender:
        appender.append(row)
        appender.append(h5fast.Chunk(row, filter_mask=1))
    same(dataset[()], [row, row])

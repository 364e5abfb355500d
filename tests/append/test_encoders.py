"""The filters that h5fast runs itself store what HDF5's own would, and other programs read it."""

import os
import subprocess
from ctypes.util import find_library
from pathlib import Path

import h5py
import numpy as np
import pytest
from h5py import h5p
from support import dumped, frames, need, read, same
from systems import BLOSC_LIBRARY, require

import h5fast
from h5fast._core import find_encoder
from h5fast._description import describe


def contents(size):
    """Chunks that reach each branch of a compressor or a checksum."""
    dice = np.random.default_rng(size)
    noise = dice.integers(0, 256, size, "u1")
    periods = [np.resize(noise[:period], size) for period in (1, 2, 3, 9, 264, 265, 8191, 8192, 8193)]
    patchy = np.where(np.repeat(dice.random(size) < 0.5, dice.integers(1, 40, size))[:size], noise, 7)
    return np.array([noise, noise % 4, np.zeros(size), np.full(size, 255), patchy, *periods], "u1")


def append(file, rows, **options):
    dataset = h5fast.create_dataset(file, "x", rows.shape[1:], rows.dtype, chunk_rows=1, **options)
    assert find_encoder(describe(dataset)) is not None
    with h5fast.Appender(dataset, threads=2) as appender:
        appender.extend(rows)
    return dataset


def blosc(*settings):
    plugins = pytest.importorskip("hdf5plugin")
    plugins.register("blosc", force=True)  # Debian's HDF5 may have found the system's plugin first
    return plugins.Blosc(*settings)


def stored(dataset):
    return [dataset.id.read_direct_chunk((n, *[0] * (dataset.ndim - 1))) for n in range(len(dataset))]


@pytest.mark.parametrize("size", [1, 2, 3, 719, 720, 722, 131_070, 2**21 + 3])
def test_fletcher32_is_byte_for_byte_that_of_hdf5(file, size):
    rows = contents(size)[:5]
    plain = file.create_dataset("plain", data=rows, chunks=(1, size), fletcher32=True)
    file.flush()
    assert stored(append(file, rows, fletcher32=True)) == stored(plain)


@pytest.mark.parametrize("order", ["sgf", "fsg", "gsf", "sfg", "gfs", "ff"])
def test_h5py_and_h5dump_read_any_order_of_the_built_in_filters(path, order):
    creation, rows = h5p.create(h5p.DATASET_CREATE), frames(9, (33, 7), "i8")
    for letter in order:
        {"s": creation.set_shuffle, "g": lambda: creation.set_deflate(4), "f": creation.set_fletcher32}[letter]()
    with h5py.File(path, "w") as file:
        append(file, rows, dcpl=creation)
    same(read(path), rows)
    same(dumped(path, "x", "i8"), rows.ravel())


@pytest.mark.parametrize("size", [1, 2, 3, 4, 11, 32, 33, 34, 265, 266, 5000, 70_001])
def test_h5py_reads_our_lzf(path, size):
    rows = contents(size)
    with h5py.File(path, "w") as file:
        append(file, rows, compression="lzf")
    same(read(path), rows)


def test_our_lzf_is_about_as_small_as_that_of_h5py(file):
    rows, options = frames(4, (256, 256), "u4"), {"compression": "lzf", "shuffle": True}
    plain = file.create_dataset("plain", data=rows, chunks=(1, 256, 256), **options)
    dataset = append(file, rows, **options)
    assert dataset.id.get_storage_size() < 1.1 * plain.id.get_storage_size()


@BLOSC_LIBRARY
@pytest.mark.parametrize("codec", ["blosclz", "lz4", "lz4hc", "snappy", "zlib", "zstd"])
@pytest.mark.parametrize(("level", "shuffle"), [(0, 0), (5, 1), (9, 2)])
def test_blosc_is_byte_for_byte_that_of_the_plugin(path, codec, level, shuffle):
    options, rows = blosc(codec, level, shuffle), frames(3)
    rows[2] = np.random.default_rng(0).integers(0, 2**16, rows[2].shape)
    with h5py.File(path, "w") as file:
        plain = file.create_dataset("plain", data=rows, chunks=(1, *rows.shape[1:]), **options)
        dataset = append(file, rows, **options)
        file.flush()
        for ours, theirs in zip(stored(dataset), stored(plain), strict=True):
            assert ours[0] == 0 and (ours == theirs or theirs[0])  # HDF5 skips a filter that gains nothing
    same(read(path), rows)


@pytest.mark.parametrize("name", ["lzf", "blosc"])
def test_h5dump_reads_them_with_the_plugins_of_the_system(path, name):
    plugins = Path("/usr/lib").glob(f"*/hdf5/serial/plugins/*{name}*")
    need(any(plugins) and find_library("lzf"), "Debian's hdf5-plugin-lzf, liblzf1 and hdf5-filter-plugin-blosc-serial")
    options, rows = (
        {"compression": "lzf"} if name == "lzf" else blosc(),
        contents(20_000),
    )
    with h5py.File(path, "w") as file:
        append(file, rows, **options)
    environment = {**os.environ, "LD_PRELOAD": find_library("lzf")}  # Debian's plugin is not linked to it
    out = path.with_suffix(".bin")
    subprocess.run(["h5dump", "-d", "x", "-b", "-o", out, path], env=environment, capture_output=True, check=True)
    assert out.read_bytes() == rows.tobytes()


@pytest.mark.parametrize("name", ["lzf", "blosc"])
def test_a_chunk_that_gains_nothing_can_be_overwritten_by_h5py(path, name):
    """HDF5 skips these filters on noise, and fails to record that if the stored size stays the same."""
    if name == "blosc":
        require(BLOSC_LIBRARY)
    dice, options = np.random.default_rng(0), {"compression": "lzf"} if name == "lzf" else blosc("lz4", 9, 0)
    rows, noise = dice.integers(0, 256, (2, 256, 512), "u1")
    rows[np.arange(512) < np.arange(256)[:, None]] = 0  # each row compresses by about a byte more than the last
    with h5py.File(path, "w") as file:
        append(file, rows, **options)
    with h5py.File(path, "r+") as file:
        file["x"][:] = noise
    same(read(path), noise)

"""Rows along any axis, and at any rank."""

import random
import zlib

import h5py
import numpy as np
import pytest
from support import read, same
from writers import THREADS, feed

import h5fast


def growing(file, row_shape, axis, dtype="i4", name="x", **options):
    shape, limits = ((*row_shape[:axis], length, *row_shape[axis:]) for length in (0, None))
    return file.create_dataset(name, shape, dtype, maxshape=limits, **options)


@THREADS
@pytest.mark.parametrize("seed", range(30))
def test_random_layouts_along_a_random_axis(path, threads, seed):
    dice = random.Random(seed)
    row_shape = tuple(dice.randint(1, 5) for _ in range(dice.randint(1, 3)))
    axis, dtype = dice.randint(1, len(row_shape)), dice.choice(["u1", ">i2", "f4", "f8", "c16", "S3"])
    chunks = [dice.choice([n, dice.randint(1, n)]) for n in row_shape]
    chunks.insert(axis, dice.choice([1, 2, 7, 64]))
    options = dice.choice([{}, {}, {"compression": "gzip", "shuffle": True}, {"compression": "lzf"}])
    rows = np.random.default_rng(seed).integers(1, 200, (500, *row_shape)).astype(dtype)
    with h5py.File(path, "w") as file:
        dataset = growing(file, row_shape, axis, dtype, chunks=tuple(chunks), **options)
        feed(h5fast.Dataset(dataset, axis=axis - dataset.ndim), rows[:150], seed)
        with h5fast.Appender(dataset, axis=axis, threads=threads, buffer_bytes=20_000) as appender:
            feed(appender, rows[150:], seed)
            assert len(appender) == 500
        assert len(h5fast.Dataset(dataset, axis=axis)) == row_shape[0]
    same(read(path), np.moveaxis(rows, 0, axis))


def test_a_table_of_numbers_and_text_along_the_last_axis(file):
    numbers, words = growing(file, (2, 3), 2, name="n"), growing(file, (2,), 1, h5py.string_dtype(), "w")
    rows = np.arange(18).reshape(3, 2, 3)
    with h5fast.TableAppender({"n": numbers, "w": words}, axis=-1) as table:
        table.append(n=rows[0], w=["a", "b"])
        table.extend(n=rows[1:], w=[["c", "d"], ["e", "é"]])
        assert len(table) == 3
    same(numbers, np.moveaxis(rows, 0, 2))
    assert words.asstr()[()].tolist() == [["a", "c", "e"], ["b", "d", "é"]]


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_a_chunk_is_in_the_order_of_the_file(file, compression):
    dataset, values = growing(file, (3,), 1, chunks=(3, 2), compression=compression), np.arange(6, dtype="i4")
    with h5fast.Appender(dataset, axis=1) as appender:
        appender.append(h5fast.Chunk(zlib.compress(values) if compression else values, rows=2))
        appender.append([7, 8, 9])
    assert dataset[()].tolist() == [[0, 1, 7], [2, 3, 8], [4, 5, 9]]


@pytest.mark.parametrize("columns", [0, 2])
def test_the_error_names_the_axis_that_can_grow(file, columns):
    dataset = file.create_dataset("x", (3, columns), "i4", maxshape=(3, None), chunks=(3, 4))
    for call in (h5fast.Appender, lambda x: h5fast.TableAppender({"x": x}), lambda x: h5fast.Dataset(x).append([1, 2])):
        with pytest.raises((TypeError, h5fast.DatasetFullError), match="axis=1"):
            call(dataset)
    assert dataset.shape == (3, columns)


@pytest.mark.parametrize("kind", [h5fast.Dataset, h5fast.Appender])
@pytest.mark.parametrize("axis", [2, -3, 1.5, "1", None])
def test_an_axis_that_the_dataset_lacks(file, kind, axis):
    with pytest.raises((TypeError, ValueError), match="the axis of dataset '/x'"):
        kind(growing(file, (3,), 1), axis=axis)


def test_the_limit_of_the_axis_is_kept(file):
    dataset = file.create_dataset("x", (2, 0), "i4", maxshape=(2, 3), chunks=(2, 2))
    with h5fast.Appender(dataset, axis=1) as appender:
        appender.extend([[1, 2], [3, 4]])
        with pytest.raises(h5fast.DatasetFullError):
            appender.extend([[5, 6], [7, 8]])
    assert dataset[()].tolist() == [[1, 3], [2, 4]]


@THREADS
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_32_axes_are_never_written_by_single_chunks(path, threads, compression):
    """H5Dwrite_chunk would overrun its stack. HDF5's own gzip, which shows in the bytes, means that it was not used."""
    row_shape, rows = (*[1] * 30, 50), np.arange(500, dtype="i4").reshape(10, 50)
    with h5py.File(path, "w") as file:
        dataset = growing(file, row_shape, 0, chunks=(2, *row_shape), compression=compression)
        with h5fast.Appender(dataset, threads=threads) as appender:
            appender.append(h5fast.Chunk(zlib.compress(rows[:2], 0) if compression else rows[:2], rows=2))
            appender.extend(rows[2:5])
        h5fast.Dataset(dataset).extend(rows[5:])
        plain = growing(file, row_shape, 0, name="plain", chunks=dataset.chunks, compression=compression)
        plain.resize(10, axis=0)
        plain[...] = rows.reshape(plain.shape)
    with h5py.File(path) as file:
        same(file["x"][()].reshape(10, 50), rows)
        assert file["x"].id.get_storage_size() == file["plain"].id.get_storage_size()

"""`Dataset` and the appenders against plain h5py, operation by operation."""

import errno
import os
import warnings

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import same

import h5fast

DTYPES = ["f8", "f4", ">i2", "u1", "?", "S3", "f2", "i2,f4", h5py.enum_dtype({"a": 0, "b": 1})]
SHAPES = [(), (1,), (3,), (2, 3)]
small = st.integers(-3, 12)
scalars = st.sampled_from([0, 1, 7, -1, 300, 2**40, 0.5, 1e300, np.nan, True, np.float32(2), np.int64(300), b"ab", "c"])
arrays = st.builds(
    lambda shape, dtype, scale, step: (
        (np.arange(2 * np.prod(shape, dtype=int)) * scale)
        .astype(dtype)[::step][: np.prod(shape, dtype=int)]
        .reshape(shape)
    ),
    st.sampled_from([*SHAPES, (2,), (1, 3), (3, 1), (2, 2, 3)]),
    st.sampled_from(DTYPES[:8]),
    st.sampled_from([1, 100]),
    st.sampled_from([1, 2]),
)
values = (
    scalars
    | arrays
    | arrays.map(np.ndarray.tolist)
    | st.tuples(scalars, scalars)
    | st.lists(scalars, min_size=3, max_size=3)
)
rows = small | small.map(np.int64) | st.builds(slice, st.none() | small, st.none() | small, st.sampled_from([None, 2]))
indices = rows | st.tuples(rows, st.sampled_from([slice(None), ..., 0])) | st.sampled_from([(), ..., True, 2**70])
operations = st.one_of(
    st.tuples(st.just("resize"), small | st.just(2.0), st.sampled_from([0, 0, 1, None])),
    st.tuples(st.just("resize"), st.lists(st.integers(0, 4), min_size=1, max_size=3).map(tuple), st.none()),
    st.tuples(st.just("__setitem__"), indices, values),
    st.tuples(st.just("fitting"), st.integers(-2, 2), st.booleans()),
)


def outcome(dataset, name, *args):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            if name == "fitting":  # a row that the C path takes
                row = np.ones(dataset.shape[1:], dataset.dtype)
                dataset[args[0]] = row.tolist() if args[1] else row
            else:
                getattr(dataset, name)(*args)
        except Exception as error:
            return type(error)
    return None


@pytest.mark.filterwarnings("ignore:Exception ignored in.*h5py._proxy")  # h5py 3.7, on its own errors
@settings(max_examples=int(os.environ.get("H5FAST_FUZZ_ROUNDS", 250)))
@given(
    st.sampled_from(DTYPES),
    st.sampled_from(SHAPES),
    st.sampled_from([None, 8]),
    st.lists(operations, max_size=12),
)
def test_dataset_does_as_h5py_does(dtype, shape, max_rows, operations):
    with h5py.File("memory", "w", driver="core", backing_store=False) as file:
        plain, fast = (
            file.create_dataset(name, (2, *shape), dtype, maxshape=(max_rows, *[None] * len(shape)), chunks=(2, *shape))
            for name in "ab"
        )
        fast = h5fast.Dataset(fast)
        for operation in operations:
            assert outcome(fast, *operation) == outcome(plain, *operation)
            assert (fast.shape, len(fast)) == (plain.shape, len(plain))
            assert repr(file["b"][()]) == repr(plain[()])


@settings(max_examples=150)
@given(
    st.tuples(st.integers(1, 9), st.integers(1, 4)),
    st.sampled_from([None, "gzip", "lzf"]),
    st.sampled_from([0, 2]),
    st.lists(
        st.tuples(
            st.sampled_from(["append", "extend", "list", "flush", "bad", "other", "shrink"]),
            st.integers(0, 40),
        )
    ),
)
def test_appenders_do_as_the_h5py_idiom_does(chunks, compression, threads, steps):
    with h5py.File("memory", "w", driver="core", backing_store=False) as file:
        plain, fast = (
            file.create_dataset(name, (0, 4), "i4", maxshape=(None, 4), chunks=chunks, compression=compression)
            for name in "ab"
        )
        with h5fast.Appender(fast, threads=threads, buffer_bytes=1000) as appender:
            for serial, (step, count) in enumerate(steps):
                new = np.arange(4 * count, dtype="i4").reshape(-1, 4) + 1000 * serial
                if step in ("flush", "other", "shrink"):
                    appender.flush()
                    same(fast, plain)
                if step == "bad":
                    with pytest.raises(ValueError, match="whole numbers"):
                        appender.extend([*new, [0.5] * 4])
                elif step == "shrink":
                    for dataset in (plain, fast):
                        dataset.resize(max(0, len(dataset) - count), axis=0)
                elif step != "flush":
                    target = h5fast.Dataset(fast) if step == "other" else appender
                    target.extend({"append": iter(new), "list": new.tolist()}.get(step, new))
                    plain.resize(len(plain) + count, axis=0)
                    plain[len(plain) - count :] = new
                assert len(appender) == len(plain)
        same(fast, plain)


def test_the_idiom_does_not_reach_h5py(file, monkeypatch):
    dataset = h5fast.create_dataset(file, "x", 2, "i4")
    for name in ("resize", "__setitem__", "__len__"):
        monkeypatch.delattr(h5py.Dataset, name)
    for index, row in [
        (0, [1, 2]),
        (-1, np.array([3, 4], "i4")),
        ((2, slice(None)), (5, 6)),
        (np.s_[3:], np.ones((1, 2), "i4")),
    ]:
        dataset.resize(len(dataset) + 1, axis=0)
        dataset[index] = row
    dataset.shape = (5, 2)
    monkeypatch.undo()
    assert file["x"][()].tolist() == [[1, 2], [3, 4], [5, 6], [1, 1], [0, 0]]


def test_any_dataset_can_be_wrapped(file, path):
    fixed, scalar = (h5fast.Dataset(file.create_dataset(name, data=data)) for name, data in [("x", [1, 2]), ("s", 3)])
    fixed[0], scalar[()] = 5, 6
    assert isinstance(fixed, h5py.Dataset) and (fixed[()].tolist(), scalar[()], scalar.shape) == (
        [5, 2],
        6,
        (),
    )
    with pytest.raises(TypeError, match="maxshape"):
        fixed.append(1)
    growing = h5fast.create_dataset(file, "growing")
    file.close()
    for call in (lambda: growing.append(1), lambda: h5fast.Dataset(growing)):
        with pytest.raises(ValueError, match="closed"):
            call()
    with h5py.File(path) as file:
        dataset = h5fast.Dataset(file["growing"])
        assert dataset._readonly and len(dataset) == 0
        with pytest.raises(ValueError, match="read-only"):
            dataset.append(1)


def test_append_follows_a_change_of_row_shape(file):
    dataset = h5fast.Dataset(file.create_dataset("x", (0, 1), "i4", maxshape=(None, None)))
    dataset.append(1)
    dataset.resize(2, axis=1)
    dataset.append([2, 3])
    assert dataset[()].tolist() == [[1, 0], [2, 3]]


def test_a_refused_row_leaves_no_zero_row(file, size_limit):
    dataset = h5fast.create_dataset(file, "x", (), "u1", max_rows=2)
    dataset.append(1)
    with pytest.raises(h5fast.DatasetFullError):
        dataset.extend([2, 3])
    size_limit(1000)
    with pytest.raises(OSError) as caught:
        dataset.append(2)
    size_limit(None)
    assert caught.value.errno == errno.EFBIG and dataset[()].tolist() == [1]


@pytest.mark.skipif(h5py.version.version_tuple >= (3, 9), reason="h5py has removed this form")
@pytest.mark.filterwarnings("ignore:Using astype")
def test_astype_as_a_context_converts_what_is_read(path):
    with h5fast.File(path, "w") as file:
        dataset = file.create_dataset("x", data=np.arange(3, dtype="i2"))
        with dataset.astype("f8"):
            assert dataset[...].dtype == dataset[1].dtype == "f8"
        assert dataset[...].dtype == "i2"

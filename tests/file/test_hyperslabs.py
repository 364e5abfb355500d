"""Assignment and resizing through `File` give what h5py gives, errors included."""

import math
import os
import random
import warnings

import h5py
import numpy as np
import pytest
from h5py import h5d, h5p
from support import PADDED, same

import h5fast

NUMBERS = ["f8", "f4", "f2", ">f4", "i8", ">i2", "u1", "u8", "?", "c8"]
TYPES = [
    *map(np.dtype, [*NUMBERS, "S3", "V4", "i2,f4", "(2,)i4", "(2,3)f4", [("a", "i2", 2), ("b", "S2")]]),
    PADDED,
    h5py.enum_dtype({"a": 0, "b": 1}),
    h5py.string_dtype("utf-8", 4),
    h5py.string_dtype(),
    h5py.opaque_dtype(np.dtype("M8[s]")),
]
SCALARS = [0, 1, -1, 300, 2**40, 2**70, 0.5, 1e300, np.nan, 1j, True, np.float32(2), b"ab", b"abcdef", "7", "é", None]
ODD_INDICES = [None, True, 1.0, 2**70, -(2**70), "f0", [0], np.array([0]), np.array(0), slice(0.5), slice(0, 2, 0)]


def some_options(dice):
    shape = tuple(dice.choice([0, 1, 1, 2, 3, 3, 4, 5, 5, 7]) for _ in range(dice.choice([0, 1, 1, 2, 2, 3, 3, 4])))
    options = {"shape": shape, "dtype": dice.choice(TYPES if dice.random() < 0.6 else TYPES[: len(NUMBERS)])}
    layout = dice.choice(["contiguous", "compact", "null", *["chunked"] * 7]) if shape else "contiguous"
    if layout == "null":
        options["shape"] = None
    elif layout == "chunked":
        options["maxshape"] = tuple(dice.choice([None, None, max(n, 1), n + 2]) for n in shape)
        options["chunks"] = tuple(dice.randint(1, max(n, 1)) for n in shape)
        filters = [{}, {}, {"compression": "gzip", "shuffle": True}, {"compression": "lzf"}]
        options |= dice.choice(filters + [{"scaleoffset": 2}] * (options["dtype"] in ("f8", "i8")))
    if options["dtype"].kind in "fi" and dice.random() < 0.3:
        options["fillvalue"] = 9
    return options, layout == "compact"


def create(file, options, compact):
    creation = h5p.create(h5p.DATASET_CREATE)
    if compact:
        creation.set_layout(h5d.COMPACT)
    return file.create_dataset("x", dcpl=creation, **options)


def some_index(dice, shape):
    def integer(n):
        value = dice.randint(-n, max(n - 1, 0)) if dice.random() < 0.95 else dice.choice([n, -n - 1])
        return dice.choice([int, int, np.int64, np.int8])(value)

    def item(n):
        if (kind := dice.random()) < 0.03:
            return dice.choice(ODD_INDICES)
        if kind < 0.4:
            return integer(n)
        bounds = [dice.choice([None, None, integer(n), dice.choice([n + 3, 2**70, -(2**70)])]) for _ in range(2)]
        return slice(*bounds, dice.choice([None] * 12 + [1, 2, 2, 3, np.uint8(2), 2**40, -1]))

    items = [item(n) for n in shape] + [0] * (dice.random() < 0.03)
    if dice.random() < 0.5:
        first = dice.randint(0, len(items))
        if dice.random() < 0.5:
            del items[first:]
        else:
            items[first : dice.randint(first, len(items))] = [...] * dice.choice([1] * 20 + [2])
    return items[0] if len(items) == 1 and dice.random() < 0.7 else tuple(items)


def some_value(dice, dtype, shape, index):
    """Mostly one that fits the selection, as it is or by broadcasting."""
    if dice.random() < 0.15:
        return dice.choice(SCALARS)
    try:
        shape = np.empty(shape)[index].shape
    except Exception:
        shape = (2,)
    if dice.random() < 0.4:
        shape = [n if dice.random() < 0.6 else dice.choice([1, 1, 1, 1, n + 1]) for n in shape]
        shape = (*[1] * dice.choice([0, 0, 1, 2]), *shape[dice.randint(0, len(shape)) :])
    shape = (*shape, *dtype.shape)
    kind = dtype.base if dice.random() < 0.6 else dice.choice([*TYPES, np.dtype("U2"), np.dtype("f4,i2")]).base
    numbers = np.arange(math.prod(shape)) * dice.choice([1, 1, 50, -3]) + dice.randint(0, 99)
    array = (numbers.astype("S9") if kind.hasobject else numbers).astype("i4" if kind == "V4" else kind)
    array = array.view(kind).reshape(shape)
    form = dice.choice(["array"] * 4 + ["list", "list", "fortran", "strided", "scalar", "masked"])
    if form == "strided" and shape:
        return np.repeat(array, 2, -1)[..., ::2]
    forms = {"list": array.tolist, "fortran": lambda: array.copy("F"), "scalar": lambda: array[()]}
    return {**forms, "masked": lambda: array.view(np.ma.MaskedArray)}.get(form, lambda: array)()


def some_resize(dice, shape):
    def size(n):
        odd = dice.choice([-1, 2.0, "3", None, True, 2**64, np.uint8(3)])
        return odd if dice.random() < 0.08 else max(0, n + dice.choice([-2, -1, 0, 1, 1, 2, 3]))

    if dice.random() < 0.5:
        axis = dice.choice([*range(len(shape))] * 5 + [-1, len(shape), np.int64(0), 0.0])
        return size(shape[int(axis)] if 0 <= axis < len(shape) else 2), axis
    sizes = [size(n) for n in shape] + [1] * (dice.random() < 0.05)
    return (dice.choice([tuple, tuple, list, len])(sizes),)


def outcome(call, *arguments):
    try:
        return call(*arguments)
    except Exception as error:
        return type(error), str(error)


def content(dataset):
    values = dataset[()]
    return dataset.shape, outcome(len, dataset), repr(values.tolist() if hasattr(values, "tolist") else values)


@pytest.mark.filterwarnings("ignore:Exception ignored in.*h5py._proxy")  # h5py 3.7, on its own errors
@pytest.mark.parametrize("seed", range(int(os.environ.get("H5FAST_FUZZ_ROUNDS", 200)) // 100))
def test_random_assignments_and_resizes_equal_those_of_h5py(seed, monkeypatch):
    dice, handed_on, assigned, by_us = random.Random(seed), [], 0, 0
    h5py_assign = h5py.Dataset.__setitem__
    monkeypatch.setattr(h5py.Dataset, "__setitem__", lambda *args: handed_on.append(1) or h5py_assign(*args))
    warnings.simplefilter("ignore")
    for _ in range(120):
        memory = {"mode": "w", "driver": "core", "backing_store": False}
        with h5py.File("plain", **memory) as plain, h5fast.File("fast", **memory) as fast:
            options = some_options(dice)
            expected, kept = create(plain, *options), create(fast, *options)
            for _ in range(12):
                shape, actual = expected.shape or (), kept if dice.random() < 0.5 else fast["x"]
                if dice.random() < 0.25:
                    method, arguments = "resize", some_resize(dice, shape)
                else:
                    index = some_index(dice, shape)
                    method, arguments = "__setitem__", (index, some_value(dice, expected.dtype, shape, index))
                result = outcome(getattr(expected, method), *arguments)
                handed_on.clear()
                assert outcome(getattr(actual, method), *arguments) == result, (options, shape, arguments)
                assert content(actual) == content(expected), (options, shape, arguments)
                if method == "__setitem__" and result is None:
                    assigned, by_us = assigned + 1, by_us + (not handed_on)
    assert by_us > assigned / 3 > 150


@pytest.mark.parametrize("options", [{}, {"chunks": (2, 2, 2), "maxshape": (None, None, None)}])
def test_simple_selections_and_resizes_do_not_reach_h5py(path, monkeypatch, options):
    expected = np.zeros((4, 5, 6), "f4")
    with h5fast.File(path, "w") as file:
        dataset = file.create_dataset("x", expected.shape, "f4", **options)
        for name in ("resize", "__setitem__"):
            monkeypatch.delattr(h5py.Dataset, name)
        for n, index in enumerate(np.s_[..., 1, -1:, (2, 3), (1, 2, 3), (..., 4), ::3]):
            for value in (n, np.random.default_rng(n).random(expected[index].shape)):
                dataset[index] = expected[index] = value
                same(dataset, expected)
        file["x"][1:, ::2, 5] = expected[1:, ::2, 5] = [1, 2, 3]
        if options:
            dataset.resize(9, axis=2)
            dataset.resize((3, 2, 6))
            expected = expected[:3, :2]
        same(dataset, expected)


@pytest.mark.parametrize("shape", [(), (1500,), (3, 1, 1), (1, 2000, 1)])
def test_a_broadcast_too_large_to_repeat_in_memory(file, shape):
    dataset = h5fast.Dataset(file.create_dataset("x", (6, 2001, 1500), "i2"))
    expected = np.zeros(dataset.shape, "i2")
    dataset[::2, 1:] = expected[::2, 1:] = np.arange(1, math.prod(shape) + 1, dtype="i2").reshape(shape)
    assert np.array_equal(dataset, expected)


def test_a_virtual_and_an_external_dataset(tmp_path):
    with h5fast.File(tmp_path / "run.h5", "w") as file:
        layout = h5py.VirtualLayout((4,), "i4")
        layout[:] = h5py.VirtualSource(file.create_dataset("source", (4,), "i4"))
        file.create_virtual_dataset("virtual", layout)
        file.create_dataset("external", (4,), "<i4", external=str(tmp_path / "raw"))
        for n in range(4):
            file["virtual"][n] = file["external"][n] = n + 1
        same(file["source"], [1, 2, 3, 4])
        same(np.fromfile(tmp_path / "raw", "<i4"), [1, 2, 3, 4])


def test_errors_on_a_closed_and_a_read_only_file(tmp_path):
    def errors(kind):
        with kind(tmp_path / "run.h5", "w") as file:
            dataset = file.create_dataset("x", (2,), "i4", maxshape=(None,))
            dataset.resize((3,))
            dataset[0] = 1
        calls = [lambda: dataset.__setitem__(0, 1), lambda: dataset.resize((3,)), lambda: dataset.shape]
        found = [outcome(call) for call in [*calls, lambda: file["x"], lambda: len(dataset)]]
        with kind(tmp_path / "run.h5") as file:
            dataset = file["x"]
            return found + [outcome(call) for call in calls]

    assert errors(h5fast.File) == errors(h5py.File)

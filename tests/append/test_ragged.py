"""Ragged, text and blob columns: what is stored, in one file and in parts, and what is refused."""

import collections
import mmap

import h5py
import numpy as np
import pytest
from support import read, same

import h5fast
from h5fast import Column


def rows_of(path, name="x", index=None):
    """The rows as any reader gets them from the two datasets."""
    values, ends = read(path, name), read(path, index or f"{name}_index")
    assert ends.dtype == "u8"
    assert len(values) == (ends[-1] if len(ends) else 0)
    return np.split(values, ends.astype(int))[:-1]


def record(path, column, rows, method="append", **options):
    with h5fast.Recorder(path, {"x": column}, **options) as run:
        if method == "append":
            for row in rows:
                run["x"].append(row)
        else:
            run["x"].extend(iter(rows) if method == "iterator" else rows)
    return rows_of(path)


def events(count, most=20, shape=(), seed=0):
    random = np.random.default_rng(seed)
    return [random.integers(0, 99, (length, *shape)).astype("f4") for length in random.integers(0, most, count)]


def same_rows(actual, expected):
    assert [len(row) for row in actual] == [len(row) for row in expected]
    same(np.concatenate(actual), np.concatenate(expected))


methods = pytest.mark.parametrize("method", ["append", "extend", "iterator"])


@methods
@pytest.mark.parametrize("threads", [0, 2])
@pytest.mark.parametrize("options", [{}, {"compression": "gzip", "shuffle": True, "chunk_rows": 1000}])
@pytest.mark.sliced(5)
def test_many_short_rows(path, method, threads, options):
    rows = events(20_000, shape=(3,))
    same_rows(record(path, Column((None, 3), "f4", **options), rows, method, threads=threads), rows)
    with h5py.File(path) as file:
        assert (file["x"].compression, file["x_index"].compression) == (options.get("compression"), None)
        assert file["x"].chunks[0] == options.get("chunk_rows", 4096)


@methods
def test_a_row_is_any_sequence(path, method):
    one = np.array([1, 2, 3])
    rows = [
        [1, 2, 3],
        (1.0, 2, 3),
        range(1, 4),
        one.astype(">i2"),
        np.repeat(one, 2)[::2],
        one[:, None],
        collections.deque(one),
        np.ma.masked_array(one),
        memoryview(one),
    ]
    empty = [[], (), range(0), np.empty(0), np.empty(0, "i2")]
    stored = record(path, Column((None,), "i2"), rows + empty, method)
    assert [row.tolist() for row in stored] == [[1, 2, 3]] * len(rows) + [[]] * len(empty)


def test_the_rows_of_a_regular_array(path):
    same(record(path, Column((None,), "i2"), np.arange(6).reshape(3, 2), "extend"), [[0, 1], [2, 3], [4, 5]])


@methods
def test_ragged_records_and_times(path, method):
    hit = np.dtype([("pixel", "u4"), ("time", "f8")])
    rows = [[(1, 0.5), (2, 1.5)], np.array([(3, 2.5)], hit), {"time": [3.5], "pixel": [4]}, []]
    stored = record(path, Column((None,), hit), rows, method)
    assert [row.tolist() for row in stored] == [[(1, 0.5), (2, 1.5)], [(3, 2.5)], [(4, 3.5)], []]
    rows = [np.array([1, 2], "M8[s]"), [np.datetime64(3, "ms")], []]
    stored = record(path, Column((None,), "M8[ms]"), rows, method, mode="w")
    assert [row.tolist() for row in stored] == [[1000, 2000], [3], []]


@methods
def test_text_stays_text(path, method):
    lines = ["plain", "", "a\0b\0", " space ", "\x7f\x80é\u07ff\u0800€\uffff\U00010000\U0010ffff", "1.5", "é" * 2**20]
    stored = record(path, Column((), str), [*lines, np.str_("numpy"), "é".encode()], method)
    assert [row.tobytes().decode() for row in stored] == [*lines, "numpy", "é"]
    assert read(path).dtype == "u1"


@methods
def test_blobs(path, method):
    mapped = mmap.mmap(-1, 2)
    mapped[:] = b"\xff\0"
    blobs = [b"\xff\0", bytearray(b"\xff\0"), memoryview(b"\xff-\0")[::2], np.array([255, 0], "u1"), [255, 0], mapped]
    assert [row.tobytes() for row in record(path, Column((), bytes), [*blobs, b""], method)] == [b"\xff\0"] * 6 + [b""]


@pytest.mark.parametrize("threads", [0, 1])
def test_a_row_of_100_megabytes(path, threads):
    row = np.arange(25_000_000, dtype="u4")
    with h5fast.Recorder(path, {"x": Column((None,), "u4")}, threads=threads) as run:
        for each in ([7], row, [8]):
            run["x"].append(each)
        row[::1000] += 1  # it is the caller's again
    row[::1000] -= 1
    first, large, last = rows_of(path)
    assert (first.tolist(), last.tolist()) == ([7], [8])
    assert np.array_equal(large, row)
    path.unlink()


@pytest.mark.parametrize(
    ("column", "good", "bad", "error", "message"),
    [
        (Column((None,), "u1"), [1], [1, 256], ValueError, "256"),
        (Column((None,), "f4"), [1], 1.5, TypeError, "sequence"),
        (Column((None,), "f4"), [1], "12", TypeError, "sequence"),
        (Column((None,), "f4"), [1], {0: 1}, TypeError, "sequence"),
        (Column((None,), "f4"), [1], None, TypeError, "missing="),
        (Column((None,), "f4"), [1], np.ones((2, 2)), ValueError, "shape"),
        (Column((None,), "f4"), [1], np.ma.masked_equal([1, 2], 2), ValueError, "masked"),
        (Column((None, 2), "f4"), [[1, 2]], [[1, 2], [3]], ValueError, "shape"),
        (Column((), str), "a", "a\ud800", ValueError, "UTF-8"),
        (Column((), str), "a", b"\xff", ValueError, "UTF-8"),
        (Column((), str), "a", 12, TypeError, "str"),
        (Column((), bytes), b"a", "text", TypeError, "bytes"),
        (Column((), bytes), b"a", np.ones(2), TypeError, "tobytes"),
    ],
)
def test_a_bad_row_is_refused_and_nothing_is_lost(path, column, good, bad, error, message):
    with h5fast.Recorder(path, {"x": column}) as run:
        run["x"].append(good)
        with pytest.raises(error, match=message):
            run["x"].append(bad)
        with pytest.raises(error, match=message):
            run["x"].extend([good, bad])
        run["x"].append(good)
    assert [len(row) for row in rows_of(path)] == [1, 1]


def test_a_string_is_not_rows_of_text(path):
    with h5fast.Recorder(path, {"x": Column((), str)}) as run:
        with pytest.raises(TypeError, match="sequence of rows"):
            run["x"].extend("abc")
        run["x"].extend(np.array(["ab", "é"]))
    assert [row.tobytes().decode() for row in rows_of(path)] == ["ab", "é"]


def test_columns_share_an_index(path):
    columns = {
        "id": Column((None,), "u4", index="ends"),
        "pulse": Column((), "i8"),
        "note": Column((), str),
        "xy": Column((None, 2), "f4", index="ends"),
    }
    with h5fast.Recorder(path, {"e": columns}) as run:
        run["e"].append([1, 2], 10, "a", [[1, 1], [2, 2]])
        with pytest.raises(ValueError, match=r"got 1 values for dataset '/e/id' and 0 for dataset '/e/xy'"):
            run["e"].append([1], 11, "b", [])
        with pytest.raises(ValueError, match=r"share an index.*at row 1"):
            run["e"].extend([[], [1], []], [1, 2, 3], ["", "", ""], [[], [], [[1, 1]]])
        run["e"].extend(id=[[], [3]], pulse=[11, 12], note=["", "bc"], xy=[[], [[3, 3]]])
        assert len(run["e"]) == 3
    with h5py.File(path) as file:
        assert {name: dataset[()].tolist() for name, dataset in file["e"].items()} == {
            "id": [1, 2, 3],
            "xy": [[1, 1], [2, 2], [3, 3]],
            "ends": [2, 2, 3],
            "pulse": [10, 11, 12],
            "note": list(b"abc"),
            "note_index": [1, 1, 3],
        }


@pytest.mark.parametrize(
    "streams",
    [
        {"x": Column((), str), "x_index": Column()},
        {"x_index": Column(), "x": Column((), str)},
        {"x_index/y": Column(), "x": Column((), str)},
        {"x": Column((), str, index="x")},
        {"x": Column((), str, index="ends"), "y": Column((), str, index="ends")},
        {"t": {"a": Column((None,), index="b"), "b": Column()}},
        {"t": {"a": Column((None,), index="b/ends"), "b": Column()}},
    ],
)
def test_a_name_that_collides_with_an_index(path, streams):
    with pytest.raises(ValueError, match=r"the index of .* cannot both exist"):
        h5fast.Recorder(path, streams)
    assert not path.exists()


def test_descriptions_that_are_refused(file):
    with pytest.raises(TypeError, match="only as the first axis"):
        Column((3, None))
    with pytest.raises(TypeError, match="only for a ragged column"):
        Column(3, index="ends")
    with pytest.raises(TypeError, match="only a Recorder"):
        h5fast.create_dataset(file, "x", (None,))
    assert h5py.check_string_dtype(h5fast.create_dataset(file, "text", (), str).dtype) == ("utf-8", None)


@pytest.mark.parametrize("options", [{}, {"compression": "gzip", "chunk_rows": 64}])
@pytest.mark.parametrize("limit", [{}, {"rows_per_file": 70}])
def test_the_index_counts_through_parts_and_resumes(path, limit, options):
    rows = events(500)
    for start, method in [(0, "append"), (140, "extend"), (300, "append")]:
        stop = {0: 140, 140: 300, 300: 500}[start]
        stored = record(path, Column((None,), "f4", **options), rows[start:stop], method, mode="a", threads=0, **limit)
        same_rows(stored, rows[:stop])
    for number, part in enumerate(sorted(path.parent.glob("run_*"))):
        same(read(part), np.concatenate(rows[70 * number : 70 * number + 70]))


@pytest.mark.parametrize("other", [Column((), bytes), Column((None,), "u1"), Column((), "u1")], ids=repr)
def test_a_resume_with_another_form_of_rows_is_refused(path, other):
    record(path, Column((), str), ["a"])
    with pytest.raises(ValueError, match="found text with the index 'x_index'"):
        h5fast.Recorder(path, {"x": other}, "a")


def test_hdmf_reads_a_ragged_column_as_it_is_stored(path):
    common = pytest.importorskip("hdmf.common")
    rows = events(50, most=4)
    record(path, Column((None,), "f4"), rows)
    with h5py.File(path) as file:
        values = common.VectorData(name="x", description="", data=file["x"])
        index = common.VectorIndex(name="x_index", data=file["x_index"], target=values)
        same_rows([index[i] for i in range(len(index))], rows)

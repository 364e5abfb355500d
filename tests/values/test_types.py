"""Every kind of dataset takes its values unchanged, and refuses those that would change."""

import array
import collections
import contextlib
import ctypes
import datetime
import sys
from decimal import Decimal
from fractions import Fraction

import h5py
import numpy as np
import pytest
from h5py import h5d, h5p, h5s, h5t
from hypothesis import given, settings
from hypothesis import strategies as st
from support import PADDED, read, same

import h5fast

NUMBERS = [
    "i1",
    "u1",
    "<i2",
    ">u2",
    "i4",
    ">i4",
    "u4",
    "i8",
    ">i8",
    "u8",
    "f2",
    ">f2",
    "f4",
    ">f4",
    "f8",
    ">f8",
]
NUMBERS += ["longdouble", "c8", ">c16", "?"]
NESTED = np.dtype([("id", "i4"), ("at", [("x", "f4"), ("y", "f4")]), ("v", "i2", (3,)), ("näme", "S4")])


@pytest.fixture(params=["Appender", "Dataset"])
def write(request):
    """Appends each row twice over: the second time, an appender has an open block and takes its fast path."""

    def write(dataset, rows, strict=True):
        writer = getattr(h5fast, request.param)(dataset, strict=strict)
        try:
            for row in rows:
                writer.append(row)
                writer.append(row)
        finally:
            if request.param == "Appender":
                writer.close()
        stored = dataset[()]
        assert repr(stored[0::2].tolist()) == repr(stored[1::2].tolist())
        return stored[0::2]

    return write


def low_level(file, file_type, shape=(), name=b"x"):
    creation = h5p.create(h5p.DATASET_CREATE)
    creation.set_chunk((4, *shape))
    space = h5s.create_simple((0, *shape), (h5s.UNLIMITED, *shape))
    return h5py.Dataset(h5d.create(file.id, name, file_type, space, dcpl=creation))


def c_string(size, pad=h5t.STR_NULLTERM):
    string = h5t.C_S1.copy()
    string.set_size(size)
    string.set_strpad(pad)
    return string


def refused(dataset, good, bad, error=ValueError, match=""):
    """`bad` raises an error that names the dataset, by every route, and changes nothing."""
    before = len(dataset)
    with h5fast.Appender(dataset) as appender:
        appender.append(good)
        for target in (appender, h5fast.Dataset(dataset)):
            with pytest.raises(error, match=f"'{dataset.name}'.*{match}"):
                target.append(bad)
            with pytest.raises(error, match=f"'{dataset.name}'"):
                target.extend([good, bad])
        appender.append(good)
    assert len(dataset) == before + 2


@pytest.mark.parametrize("dtype", NUMBERS)
@pytest.mark.parametrize("shape", [(), (3,), (2, 1, 3)])
def test_numbers_in_every_form(file, write, dtype, shape):
    row = (np.arange(1, np.prod(shape, dtype=int) + 1) % (2 if dtype == "?" else 99)).astype(dtype).reshape(shape)
    wide = np.repeat(row[..., None], 2, axis=-1)
    forms = [
        row,
        row[()],
        row.tolist(),
        row.astype(row.dtype.newbyteorder()),
        np.asfortranarray(row),
        wide[..., 0],
    ]
    forms += [row.real.astype("i8"), row.real.astype("f8"), row.squeeze(), row[None]]
    forms += [row.tobytes(), bytearray(row.tobytes())] if shape or row.itemsize == 1 else []
    forms += [memoryview(row.tobytes()), np.ma.array(row), row.astype(object)]
    stored = write(h5fast.create_dataset(file, "x", shape, dtype), forms)
    same(stored, np.stack([row] * len(forms)))
    assert stored.dtype == np.dtype(dtype)


def test_other_things_that_are_rows(file, write):
    class Tensor:
        def __array__(self, dtype=None, copy=None):
            return np.array([1, 2, 3])

    forms = [Tensor(), range(1, 4), array.array("h", [1, 2, 3]), memoryview(array.array("d", [1, 2, 3]))]
    forms += [
        (True, np.float32(2), Decimal(3)),
        [Fraction(1), 2.0, np.array(3)],
        collections.deque([1, 2, 3]),
    ]
    same(write(h5fast.create_dataset(file, "x", 3, "i4"), forms), [[1, 2, 3]] * len(forms))


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", ">i2", ">u8"])
def test_integers_reach_their_limits_and_no_further(file, write, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    dataset = h5fast.create_dataset(file, "x", (), dtype)
    assert write(dataset, [low, high]).tolist() == [low, high]
    for bad in (
        low - 1,
        high + 1,
        float(2 * high + 2),
        0.5,
        np.float32(0.5),
        np.nan,
        np.inf,
        10**400,
        1 + 1j,
    ):
        refused(dataset, 1, bad)


def test_integers_on_both_sides_of_a_digit_of_pythons(file, write):
    numbers = [sign * 2**bits + step for sign in (1, -1) for bits in (0, 15, 30, 60) for step in (-1, 0, 1)]
    assert write(h5fast.create_dataset(file, "x", (), "i8"), numbers).tolist() == numbers
    pairs = [(number, -number) for number in numbers]
    assert write(h5fast.create_dataset(file, "pairs", (), "i8,i8"), pairs).tolist() == pairs


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "?", "f4"])
@pytest.mark.parametrize("size", [3, 5000])
def test_one_value_that_does_not_fit_spoils_a_long_row(file, write, dtype, size):
    low, high = {"?": (0, 1), "f4": (-3e38, 3e38)}.get(dtype) or (np.iinfo(dtype).min, np.iinfo(dtype).max)
    good = np.resize(np.array([low, high, 1]), size)
    dataset = h5fast.create_dataset(file, "x", size, dtype)
    same(write(dataset, [good]), [good.astype(dtype)])
    for value in (2 * low, 2 * high) if dtype == "f4" else (low - 1, high + 1, -(2**63), 2**40):
        refused(dataset, good, np.append(good[1:], value))


def test_a_large_integer_beside_a_float_is_exact(file, write):
    rows = [[2**53 + 1, 1.0], [2**63 - 1, np.uint64(1)]]
    assert write(h5fast.create_dataset(file, "x", 2, "i8"), rows).tolist() == [[2**53 + 1, 1], [2**63 - 1, 1]]


def test_floats_round_but_do_not_overflow(file, write):
    dataset = h5fast.create_dataset(file, "x", (), "f4")
    rows = [0.1, 1e-60, np.nan, -np.inf, 2**24 + 1, 10**30]
    same(write(dataset, rows), np.array(rows, "f4"))
    for bad in (1e39, np.array(-1e39), 10**39, 1j):
        refused(dataset, 1, bad)
    refused(h5fast.create_dataset(file, "half", (), "f2"), 1, 70000)
    refused(h5fast.create_dataset(file, "complex", (), "c8"), 1, 1e39j)
    refused(h5fast.create_dataset(file, "bool", (), "?"), True, 2)


@pytest.mark.parametrize("bad", ["1.5", None, {"a": 1}, object(), np.datetime64("2020-01-01"), np.array("1")])
def test_what_is_not_a_number(file, bad):
    refused(h5fast.create_dataset(file, "x"), 1.0, bad, TypeError)


@pytest.mark.parametrize(
    "bad",
    [1, [1, 2, 3], np.zeros(6), np.zeros((3, 2)), np.zeros((2, 2, 3)), [[1, 2, 3], [4, 5]], bytes(23), []],
)
def test_nothing_is_broadcast_or_reshaped(file, bad):
    refused(h5fast.create_dataset(file, "x", (2, 3), "i4"), np.zeros((2, 3), "i4"), bad, match="expected")


def test_masked_values_are_refused(file):
    refused(h5fast.create_dataset(file, "x", 2), [1, 2], np.ma.array([1, 2], mask=[0, 1]), match="masked")


@settings(max_examples=300)
@given(st.sampled_from(NUMBERS[:16]), st.integers(-(2**65), 2**65) | st.floats(), st.booleans())
def test_a_number_is_kept_rounded_or_refused(dtype, value, boxed):
    with h5py.File("memory", "w", driver="core", backing_store=False) as file:
        dataset = h5fast.create_dataset(file, "x", (), dtype)
        with np.errstate(over="ignore"):
            if dataset.dtype.kind == "f":
                expected = np.array(float(value)).astype(dtype)
                fits = np.isfinite(expected) or not np.isfinite(float(value))
            else:
                fits = np.isfinite(float(value)) and value == int(value)
                fits = fits and np.iinfo(dtype).min <= int(value) <= np.iinfo(dtype).max
        with h5fast.Appender(dataset) as appender:
            appender.append(0)
            if not fits:
                with pytest.raises(ValueError, match="expected"):
                    appender.append(np.array(value) if boxed else value)
                return
            appender.append(np.array(value) if boxed else value)
        same(dataset[1], expected if dataset.dtype.kind == "f" else np.array(int(value), dtype))


@pytest.mark.parametrize("dtype", ["c8", ">c8", "c16"])
def test_complex_numbers(file, write, dtype):
    rows = [0.1 - 2j, np.complex64(3 + 4j), np.complex128(5j), 6, 7.5, complex(np.inf, -1)]
    same(write(h5fast.create_dataset(file, "x", (), dtype), rows), np.array(rows, dtype))


def test_enums(file, write):
    dtype = h5py.enum_dtype({"off": 0, "on": 7}, basetype=">i2")
    dataset = h5fast.create_dataset(file, "x", (), dtype)
    assert write(dataset, [7, 0, np.int8(7)]).tolist() == [7, 0, 7]
    assert h5py.check_enum_dtype(dataset.dtype) == {"off": 0, "on": 7}


def test_fixed_strings(file, write):
    dataset = h5fast.create_dataset(file, "x", (), h5py.string_dtype("utf-8", 4))
    rows = [b"abcd", "ab", "äö", "", np.bytes_(b"a\0b"), np.str_("é"), np.array(b"xy", "S9"), bytearray(b"q")]
    assert write(dataset, rows).tolist() == [
        b"abcd",
        b"ab",
        "äö".encode(),
        b"",
        b"a\0b",
        "é".encode(),
        b"xy",
        b"q",
    ]
    for bad in ("abcde", "äöü", np.array(b"abcde"), "\ud800"):
        refused(dataset, "a", bad)
    refused(dataset, "a", 5, TypeError)
    refused(h5fast.create_dataset(file, "ascii", (), "S4"), "a", "ä", match="string_dtype")


def test_strings_as_c_and_fortran_store_them(file, write):
    assert write(low_level(file, c_string(1)), [b"a", "b", np.array(b"c")]).tolist() == [b"a", b"b", b"c"]
    refused(low_level(file, c_string(4), name=b"c"), b"a", b"a\0b", match="null")
    fortran = low_level(file, c_string(4, h5t.STR_SPACEPAD), name=b"fortran")
    assert write(fortran, [b"ab", b"abcd"]).tolist() == [b"ab", b"abcd"]
    assert fortran.id.read_direct_chunk((0,))[1][:4] == b"ab  "
    refused(fortran, b"a", b"a ", match="space")


def test_a_table_from_pytables(path):
    tables = pytest.importorskip("tables")
    with tables.open_file(path, "w") as file:
        description = {
            "code": tables.StringCol(2, pos=0),
            "ok": tables.BoolCol(pos=1),
            "v": tables.Float32Col(shape=2),
        }
        file.create_table("/", "x", description).append([(b"zz", False, [0, 0])])
        file.create_earray("/", "y", tables.Int16Atom(), (0, 2), filters=tables.Filters(1, "zlib"))
    with h5py.File(path, "a") as file, h5fast.Appender(file["x"]) as x, h5fast.Appender(file["y"]) as y:
        x.extend([(b"ab", True, [1, 2]), {"ok": 0, "code": "c", "v": (3, 4)}])
        y.extend(np.arange(100_000).reshape(-1, 2) % 1000)
    with tables.open_file(path) as file:
        assert file.root.x.col("code").tolist() == [b"zz", b"ab", b"c"]
        assert file.root.x.col("ok").tolist() == [False, True, False]
        same(file.root.y[:], np.arange(100_000).reshape(-1, 2) % 1000)


def test_types_narrower_than_their_dtype(file, write):
    twelve = h5t.STD_U16LE.copy()
    twelve.set_precision(12)
    twelve.set_offset(2)
    dataset = low_level(file, twelve)
    assert write(dataset, [4095, np.uint16(7)]).tolist() == [4095, 7]
    for bad in (5000, np.uint16(4096), np.array(4096, "u2"), memoryview(np.uint16(4096).tobytes())):
        refused(dataset, 1, bad, match="4095")

    short = h5t.IEEE_F32LE.copy()
    short.set_fields(23, 17, 6, 0, 17)
    short.set_precision(24)
    short.set_ebias(31)
    dataset = low_level(file, short, name=b"float")
    assert write(dataset, [1.5, 2.0**31]).tolist() == [1.5, 2.0**31]
    refused(dataset, 1, np.float32(2.0**33))


@pytest.mark.parametrize("fill", [0, 3, 100])
def test_scaleoffset_keeps_all_that_it_accepts(file, write, fill):
    dataset = h5fast.create_dataset(file, "x", (), "i4", scaleoffset=4, fillvalue=fill)
    rows = list(range(16 if fill == 0 else 15))
    assert write(dataset, rows).tolist() == rows
    for bad in (300, -1, rows[-1] + 1):
        refused(dataset, 1, bad)
    floats = h5fast.create_dataset(file, "floats", (), "f8", scaleoffset=2)
    for bad in (np.nan, np.array(np.inf)):
        refused(floats, 1.0, bad, match="finite")
    path = file.filename
    file.close()
    assert read(path)[: 2 * len(rows) : 2].tolist() == rows


def test_records_in_every_form(file, write):
    Point = collections.namedtuple("Point", "b a")
    Ordered = collections.namedtuple("Ordered", "a b")
    other = np.array((2.5, 1), [("b", "f4"), ("a", "i8")])
    exact = np.array((1, 2.5), PADDED)
    forms = [
        (1, 2.5),
        [1, 2.5],
        {"a": 1, "b": 2.5},
        {"b": 2.5, "a": 1},
        Point(2.5, 1),
        Ordered(1, 2.5),
        other,
        other[()],
    ]
    forms += [exact, exact[()], exact[None], [(1, 2.5)], exact.tobytes()]
    dataset = h5fast.create_dataset(file, "x", (), PADDED)
    assert write(dataset, forms).tolist() == [(1, 2.5)] * len(forms)
    for bad in [
        (1,),
        (1, 2, 3),
        {"a": 1},
        {"a": 1, "B": 2},
        {"a": 1, "b": 2, "c": 3},
        (300, 1),
        np.zeros((), "u1,f8"),
    ]:
        refused(dataset, (1, 1), bad)
    refused(dataset, (1, 1), 5, TypeError)


def test_nested_records_and_rows_of_records(file, write):
    row = (1, (2.0, 3.0), [4, 5, 6], b"ab")
    named = {"id": 1, "at": {"x": 2, "y": 3}, "v": np.array([4, 5, 6]), "näme": "ab"}
    dataset = h5fast.create_dataset(file, "x", (), NESTED)
    same(write(dataset, [row, named]), np.array([row, row], NESTED))
    refused(dataset, row, (1, (2, 3), [4, 5, 70000], b""), match="field 'v'")
    pairs = h5fast.create_dataset(file, "pairs", 2, NESTED)
    same(
        write(pairs, [[row, named], (row, row), np.array([row, row], NESTED)]),
        np.array([[row, row]] * 3, NESTED),
    )


def test_records_from_columns(file):
    pandas = pytest.importorskip("pandas")
    dataset = h5fast.create_dataset(file, "x", (), [("n", "i2"), ("s", "S3")])
    dataset.extend({"s": ["a", "b"], "n": [1, 2]})
    dataset.extend(pandas.DataFrame({"n": [3, 4], "s": ["c", "d"]}, index=[9, 8]))
    assert dataset[()].tolist() == [(1, b"a"), (2, b"b"), (3, b"c"), (4, b"d")]


def test_array_types(file, write):
    dataset = file.create_dataset("x", (0, 2), np.dtype(("i2", (3,))), maxshape=(None, 2))
    row = np.arange(6).reshape(2, 3)
    same(write(dataset, [row, row.tolist(), row.astype("i2")]), [row] * 3)


def test_variable_length_strings(file, write):
    dataset = h5fast.create_dataset(file, "x", (), h5py.string_dtype())
    rows = ["", "ä" * 5000, b"bytes", np.str_("numpy")]
    assert write(dataset, rows).tolist() == [b"", "ä".encode() * 5000, b"bytes", b"numpy"]
    refused(dataset, "a", "a\0b", match="null")
    refused(dataset, "a", None, TypeError)
    pairs = h5fast.create_dataset(file, "pairs", 2, str)
    assert write(pairs, [["a", "bc"], np.array(["d", "é"])]).tolist() == [[b"a", b"bc"], [b"d", "é".encode()]]


def test_variable_length_strings_are_checked_before_they_are_held(file):
    text, plain = h5fast.create_dataset(file, "text", (), str), h5fast.create_dataset(file, "plain", (), bytes)
    for bad in ("\0", b"a\0", "é\0", "\U0001f600\0", "a\udc80"):
        refused(text, "\U0001f600", bad)
    refused(plain, "a", "é", match="ascii")
    assert set(text.asstr()[()]) == {"\U0001f600"}


@pytest.mark.parametrize("threads", [0, 2])
def test_a_table_of_strings_stays_whole_and_bounded(file, threads):
    record = np.dtype([("n", "u1"), ("note", h5py.string_dtype())])
    columns = {
        "word": h5fast.create_dataset(file, "word", (), str, chunk_rows=64),
        "entry": h5fast.create_dataset(file, "entry", 2, record, chunk_rows=64),
    }
    words = ["é" * (i % 300) + str(i) for i in range(5000)]
    dropped = "dropped" * len(words)
    references = sys.getrefcount(dropped)
    with h5fast.TableAppender(columns, threads=threads, buffer_bytes=100_000) as table:
        for i, word in enumerate(words):
            table.append(word=word, entry=[(i % 256, word), (0, "")])
            if i % 50 == 0:
                with contextlib.suppress(ValueError):
                    table.append(word=dropped, entry=[(0, dropped), (256, "")])
        assert table.stats.peak_buffered_bytes <= 100_000
    assert sys.getrefcount(dropped) == references
    assert file["word"].asstr()[()].tolist() == [note.decode() for note in file["entry"]["note"][:, 0]] == words
    same(file["entry"]["n"][:, 0], np.arange(5000) % 256)


def test_variable_length_arrays(file, write):
    dataset = h5fast.create_dataset(file, "x", (), h5py.vlen_dtype("i2"))
    stored = write(dataset, [[1, 2, 3], [], np.array([4.0]), np.arange(6)[::2], (7, 8)])
    assert [row.tolist() for row in stored] == [[1, 2, 3], [], [4], [0, 2, 4], [7, 8]]
    refused(dataset, [1], [1, 70000])
    refused(dataset, [1], np.zeros((2, 2)))
    with h5fast.Appender(dataset) as appender:
        row = np.array([1, 2], "i2")
        appender.append(row)
        row[:] = 0
        appender.extend(np.array([[3, 4], [5, 6]]))
    assert [row.tolist() for row in dataset[-3:]] == [[1, 2], [3, 4], [5, 6]]


def test_tables_as_variable_length_rows(file, write):
    pandas = pytest.importorskip("pandas")
    columns = {"energy": [0.5, 1.5], "time": [2**60 + 1, 2]}
    hits = h5fast.create_dataset(file, "hits", (), h5py.vlen_dtype(np.dtype([("time", "i8"), ("energy", "f8")])))
    stored = write(hits, [columns, pandas.DataFrame(columns), {"energy": 3, "time": 4}])
    assert [row.tolist() for row in stored] == [[(2**60 + 1, 0.5), (2, 1.5)]] * 2 + [[(4, 3)]]
    refused(hits, columns, {"energy": [1], "tim": [1]}, match="fields")
    counts = h5fast.create_dataset(file, "counts", (), h5py.vlen_dtype("i8"))
    assert write(counts, [pandas.DataFrame({"a": [2**60 + 1], "b": [1.0]})])[0].tolist() == [2**60 + 1, 1]


@pytest.mark.filterwarnings("ignore:the matrix subclass")
def test_sequences_that_never_get_flatter(file, write):
    ragged = h5fast.create_dataset(file, "ragged", (), h5py.vlen_dtype("f8"))
    assert write(ragged, [np.matrix([[1, 2, 3]])])[0].tolist() == [1, 2, 3]
    pairs = h5fast.create_dataset(file, "pairs", 2, h5py.vlen_dtype("f8"))
    assert [row.tolist() for row in write(pairs, [np.matrix([[1, 2]])])[0]] == [[1], [2]]
    refused(pairs, [[1], [2]], collections.UserString("a"), match="shape")


def test_rows_from_ctypes(file, write):
    class Point(ctypes.Structure):
        _fields_ = (("y", ctypes.c_double), ("x", ctypes.c_double))

    numbers = h5fast.create_dataset(file, "numbers", (), "i2")
    numbers.extend((ctypes.c_int * 3)(1, 2, 3))
    assert list(numbers) == [1, 2, 3]
    points = h5fast.create_dataset(file, "points", (), [("x", "f8"), ("y", "f8")])
    points.extend((Point * 2)(Point(1, 2), Point(3, 4)))
    wrapped = type("Wrapped", (), {"__array__": lambda *_, **__: np.array((8, 7), points.dtype)})()
    points.append(Point(5, 6))
    points.append(wrapped)
    assert points[()].tolist() == [(2, 1), (4, 3), (6, 5), (8, 7)]


def test_records_with_variable_length_fields(file, write):
    dtype = np.dtype([("n", "u1"), ("text", h5py.string_dtype()), ("hits", h5py.vlen_dtype("f4"))])
    stored = write(h5fast.create_dataset(file, "x", (), dtype), [(1, "é", [1, 2]), {"n": 2, "text": "", "hits": [3]}])
    assert [(n, text, hits.tolist()) for n, text, hits in stored] == [
        (1, "é".encode(), [1, 2]),
        (2, b"", [3]),
    ]


def test_pandas_times_keep_their_nanoseconds(file, write):
    pandas = pytest.importorskip("pandas")
    instant, span = pandas.Timestamp("2024-01-02 03:04:05.123456789"), pandas.Timedelta(1999, "ns")
    for kind, rows, numbers in [
        ("M8", [instant, instant.tz_localize("Etc/GMT-1"), pandas.NaT], [1704164645123456789, 1704161045123456789]),
        ("m8", [span, [span], pandas.NaT], [1999, 1999]),
    ]:
        fine = h5fast.create_dataset(file, kind, (), h5py.opaque_dtype(np.dtype(f"{kind}[ns]")))
        assert write(fine, rows).view("i8").tolist() == [*numbers, -(2**63)]
        coarse = h5fast.create_dataset(file, f"{kind} in us", (), h5py.opaque_dtype(np.dtype(f"{kind}[us]")))
        refused(coarse, pandas.NaT, rows[0], match="holds exactly")
    refused(file["M8"], instant, span, TypeError)
    refused(h5fast.create_dataset(file, "seconds"), 1, instant, TypeError, "opaque_dtype")


def test_items_are_not_first_brought_to_one_type(file):
    times = h5fast.create_dataset(file, "times", 2, h5py.opaque_dtype(np.dtype("M8[ns]")))
    early = np.datetime64(1, "ns")
    refused(times, [np.datetime64("2000"), early], [np.datetime64("3000"), early], match="holds exactly")
    assert times[0].view("i8").tolist() == [946684800 * 10**9, 1]
    refused(h5fast.create_dataset(file, "void", 2, "V4"), [b"abcd", b"efg\0"], [b"abcd", b"a"], TypeError)
    assert file["void"][0].tobytes() == b"abcdefg\0"
    table = pytest.importorskip("pandas").DataFrame({"t": [2**60 + 1] * 2, "n": [2.0] * 2})
    h5fast.create_dataset(file, "wide", 2, "i8").extend(table)
    h5fast.Dataset(file["wide"]).append([table[:1]])
    assert file["wide"][()].tolist() == [[2**60 + 1, 2]] * 3
    refused(h5fast.create_dataset(file, "floats", 2), [1, 2], [early, 1.5], TypeError, "opaque_dtype")


def test_what_numpy_would_wrap_or_overflow_unseen(file):
    spans = h5fast.create_dataset(file, "spans", (), h5py.opaque_dtype(np.dtype("m8[us]")))
    refused(spans, datetime.timedelta(1), datetime.timedelta.max, match="holds exactly")
    times = h5fast.create_dataset(file, "times", (), h5py.opaque_dtype(np.dtype("M8[ns]")))
    good, bad = (np.array(f"{year}-01-01T00:00:00.000000001", object) for year in (1970, 1500))
    refused(times, good, bad, match="holds exactly")
    assert times[()].view("i8").tolist() == [1, 1]
    refused(h5fast.create_dataset(file, "complex", (), "c8"), complex(np.nan, 1), complex(np.nan, 1e300))


def test_masked_elements_are_refused_wherever_they_are(file):
    row = np.ma.array([5, 6], mask=[0, 1])
    refused(h5fast.create_dataset(file, "one", (), "i4"), row[0], row[1], match="masked")
    refused(h5fast.create_dataset(file, "list", 2), [1, 2], list(row), match="masked")
    refused(h5fast.create_dataset(file, "deque", 2), [1, 2], collections.deque(row), match="masked")
    refused(h5fast.create_dataset(file, "objects", 2), [1, 2], np.array(list(row), object), match="masked")
    refused(h5fast.create_dataset(file, "rows", (2, 2)), [row.data] * 2, [row] * 2, match="masked")
    refused(h5fast.create_dataset(file, "record", (), "i4,f4"), (1, 2), (1, row[1]), match="masked")


def test_an_iterable_that_reuses_its_memory(file):
    class Camera:
        def __iter__(self):
            frame = np.zeros(2)
            for frame[:] in range(20):
                yield frame

    h5fast.create_dataset(file, "x", 2).extend(Camera())
    same(file["x"], [[i, i] for i in range(20)])


def test_a_named_tuple_never_lands_in_the_wrong_field(file, write):
    dataset = h5fast.create_dataset(file, "x", (), [("x", "i4"), ("y", "i4"), ("time", "i4")])
    rows = [collections.namedtuple("Row", names)(1, 2, 3) for names in ("y x time", "a b c", "x y t", "y x t")]
    assert write(dataset, rows[:3]).tolist() == [(2, 1, 3), (1, 2, 3), (1, 2, 3)]
    refused(dataset, rows[0], rows[3], match="fields")


def test_common_mistakes_are_named(file):
    dataset = h5fast.create_dataset(file, "x", 3)
    for call, value in [(dataset.append, np.ones((4, 3))), (dataset.extend, np.ones(3))]:
        with pytest.raises(ValueError, match="append takes one row, and extend several"):
            call(value)
    with pytest.raises(ValueError, match="without the axis that grows"):
        h5fast.Column((0, 3))
    for dtype in ("M8[Y]", [("t", "m8[s]", 2)]):
        with pytest.raises(TypeError, match="opaque_dtype"):
            h5fast.Column((), dtype)


def test_opaque_times_and_references(file, write):
    times = h5fast.create_dataset(file, "times", (), h5py.opaque_dtype(np.dtype("M8[s]")))
    stored = write(times, [np.datetime64("2020-01-02"), datetime.datetime(2020, 1, 2)])
    same(stored, np.array(["2020-01-02"] * 2, "M8[s]"))
    refused(times, np.datetime64("2020"), np.datetime64("2020-01-01T00:00:00.5"))
    assert write(h5fast.create_dataset(file, "void", (), "V3"), [b"a\0c", np.void(b"xyz")]).tolist() == [
        b"a\0c",
        b"xyz",
    ]
    references = h5fast.create_dataset(file, "references", (), h5py.ref_dtype)
    assert file[write(references, [times.ref])[0]] == times
    refused(references, times.ref, "times", TypeError)


@pytest.mark.parametrize(
    ("dtype", "row"),
    [
        ("u1", np.array([300, -5])),
        ("i2", np.array([1.7, -1e9])),
        ("i4", [1.7, -2.2]),
        ("f4", np.array([1e300, 1.0])),
        ("S2", [b"abcd", b"e"]),
        ([("a", "u1"), ("b", "u1")], np.array([(300, 1), (2, 3)], [("a", "i4"), ("c", "i4")])),
    ],
)
def test_strict_false_converts_as_h5py_does(file, write, dtype, row):
    plain = file.create_dataset("plain", (1, 2), dtype)
    plain[0] = row
    dataset = h5fast.create_dataset(file, "x", 2, dtype)
    same(write(dataset, [row], strict=False), plain[()])
    with pytest.raises(ValueError, match="shape"):
        write(dataset, [row[:1]], strict=False)


def test_strict_false_extends_by_a_series_as_h5py_does(file):
    series = pytest.importorskip("pandas").Series([300, 1])
    plain = file.create_dataset("plain", (2,), "i1")
    plain[:] = series
    h5fast.create_dataset(file, "x", (), "i1", strict=False).extend(series)
    same(file["x"], plain)

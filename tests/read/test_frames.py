"""`Rows.to_pandas` and `Rows.to_arrow`."""

import datetime

import h5py
import numpy as np
import pytest
from support import python
from writers import record

from h5fast import Column, Recorder, read

COLUMNS = {
    "big": (Column((), ">i8", missing=-1), [2**62 + 1, None, 3]),
    "real": (Column((), "f4", missing=-9), [0.5, None, 2]),
    "nan": (Column((), ">f8", missing=np.nan), [None, 1, 2]),
    "flag": (Column((), bool), [True, False, True]),
    "code": (Column((), "S3", missing=b"?"), [b"a\0b", None, b""]),
    "time": (Column((), "M8[m]", missing=np.datetime64("NaT")), [datetime.datetime(2025, 3, 1, 8), None, None]),
    "span": (Column((), "m8[h]"), [datetime.timedelta(hours=n) for n in range(3)]),
    "note": (Column((), str), ["é", "", "c"]),
    "blob": (Column((), bytes), [b"\0", b"", b"\xff"]),
}
NESTED = {
    "grid": (Column((2, 1), ">i2", missing=-1), [[[1], [2]], [[None], [4]], [[5], [6]]]),
    "hits": (Column((None,), "f4"), [[1, 2], [], [3]]),
    "record": (Column((), [("a", ">i2"), ("b", "f4", 2)]), [(1, [2, 3])] * 3),
    "wave": (Column((), "c8"), [1 + 2j] * 3),
}


@pytest.fixture(params=[None, 2])
def rows(path, request):
    everything = COLUMNS | NESTED
    with Recorder(path, {"t": {key: each[0] for key, each in everything.items()}}, rows_per_file=request.param) as run:
        for i in range(3):
            run["t"].append(**{key: each[1][i] for key, each in everything.items()})
    with read(path, "t") as rows:
        yield rows


def test_to_arrow(rows):
    pytest.importorskip("pyarrow")
    expected = {key: each[1] for key, each in (COLUMNS | NESTED).items()}
    expected |= {"record": [{"a": 1, "b": [2, 3]}] * 3, "wave": [{"real": 1, "imag": 2}] * 3}
    table, empty = rows.to_arrow(), rows.between("span", None, datetime.timedelta(0)).to_arrow()
    table.validate(full=True)
    assert table.to_pydict() == expected
    assert (len(empty), empty.schema) == (0, table.schema)


def test_to_pandas(rows):
    pandas = pytest.importorskip("pandas")
    frame = rows.to_pandas()
    assert list(frame) == rows.columns and frame["big"].dtype == "Int64"
    for key, (_, expected) in COLUMNS.items():
        assert [None if pandas.isna(value) else value for value in frame[key]] == expected
    for key in ("grid", "hits"):
        assert [row.tolist() for row in frame[key]] == NESTED[key][1]
    assert frame["record"][0]["a"] == 1 and frame["wave"][0] == 1 + 2j
    assert rows.between("span", None, datetime.timedelta(0)).to_pandas().shape == (0, len(rows.columns))


def test_a_lone_dataset_and_another_writers_fill_value(path):
    pytest.importorskip("pandas")
    with h5py.File(path, "w") as file:
        file["g/x"], file["odd"] = [1, -1], np.array([0, 1], "u1")
        file["records"] = np.array([(1, 2.5)], [("a", "i4"), ("b", ">f8")])
        file["g/x"].attrs["_FillValue"], file["odd"].attrs["_FillValue"] = [-1], 256
    with read(path, "g/x") as lone, read(path, "records") as records, read(path, "odd") as odd:
        assert lone.to_pandas()["x"].isna().tolist() == [False, True]
        assert records.to_pandas().to_dict("list") == {"a": [1], "b": [2.5]}
        assert odd.to_pandas()["odd"].tolist() == [0, 1]


def test_reading_imports_neither_library(path):
    record(path, range(3))
    code = "h5fast.read(sys.argv[1], 'x')[:]; print({'pandas', 'pyarrow'} & set(sys.modules))"
    assert python(code, path, fresh=True).stdout == "set()\n"

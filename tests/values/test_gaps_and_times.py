"""Columns with `missing`, and columns of times: what is stored, and what other programs make of it."""

import datetime as dt
import importlib.util

import h5py
import numpy as np
import pytest
from support import python, read, same

import h5fast
from h5fast import Column

NAT = -(2**63)
PARIS = dt.timezone(dt.timedelta(hours=1))


def recorded(path, column, rows):
    """What is stored, which must be the same for `append` and `extend`."""
    with h5fast.Recorder(path, {"x": column, "y": column}, "w") as run:
        for row in rows:
            run["x"].append(row)
        run["y"].extend(rows)
    same(read(path, "y"), read(path))
    return read(path).tolist()


def test_every_way_to_leave_a_gap(path):
    columns = {
        "n": Column((), "i4"),
        "level": Column((), ">i2", missing=-1),
        "xy": Column(2, "f4", missing=np.nan),
        "note": Column((), str, missing=""),
        "hits": Column((None,), "u1", missing=255),
    }
    with h5fast.Recorder(path, {"t": columns}) as run:
        table = run["t"]
        table.append(0, 5, [1, 2], "a", [1, None])
        table.append(n=1)
        table.append({"n": 2, "xy": [None, 3]})
        table.append(3, None, None, None, None)
        table.append(4, np.ma.masked, np.ma.masked_equal([4, 0], 0), np.ma.masked, np.ma.masked_equal([0, 2], 0))
        table.extend(n=[5, 6], level=np.ma.masked_equal([7, 0], 0))
        table.extend([{"n": 7}, {"n": 8, "note": "b"}])
        table.extend(n=iter([9]))
        with pytest.raises(TypeError, match="'n' is left out"):
            table.append(level=1)
        with pytest.raises(ValueError, match="'n' is left out"):
            table.extend({"level": [1]})
        with pytest.raises(ValueError, match=r"'/t/n'.*without missing="):
            table.skip(1)
    gap = [np.nan] * 2
    same(read(path, "t/n"), range(10))
    same(read(path, "t/level"), [5, -1, -1, -1, -1, 7, -1, -1, -1, -1])
    same(read(path, "t/xy"), [[1, 2], gap, [np.nan, 3], gap, [4, np.nan], *[gap] * 5])
    same(read(path, "t/note_index"), [1] * 8 + [2, 2])
    same(read(path, "t/hits"), [1, 255, 255, 2])
    same(read(path, "t/hits_index"), [2] * 4 + [4] * 6)
    with h5py.File(path) as file:
        assert file["t/level"].fillvalue == file["t/level"].attrs["_FillValue"] == -1
        assert file["t/level"].attrs["_FillValue"].dtype.itemsize == 2


def test_skip(path):
    columns = {"frame": Column((512, 512), "u2", missing=65535, compression="gzip"), "n": Column((None,), missing=[])}
    with h5fast.Recorder(path, {"t": columns, "x": Column((), "i1", missing=0)}) as run:
        run["t"].skip(40)
        run["t"].append(np.ones((512, 512)), [1])
        run["t"].skip(0)
        run["x"].skip(3)
        for wrong in (-1, 1.5):
            with pytest.raises((TypeError, ValueError), match="rows to skip"):
                run["x"].skip(wrong)
    same(read(path, "t/frame").min(axis=(1, 2)), [65535] * 40 + [1])
    same(read(path, "t/n_index"), [0] * 40 + [1])
    same(read(path), [0] * 3)


def test_a_skip_past_maxshape_takes_no_row(file):
    dataset = h5fast.create_dataset(file, "x", 2**20, "u1", missing=1, max_rows=40)
    with h5fast.Appender(dataset) as appender, pytest.raises(h5fast.DatasetFullError):
        appender.skip(41)
    assert len(dataset) == 0


def test_gaps_in_strings_and_records(path):
    assert recorded(path, Column((), "S3", missing="n/a"), ["a", None]) == [b"a", b"n/a"]
    pair = np.dtype([("a", "i4"), ("b", "f4")])
    rows = [None, (1, None), {"a": np.ma.masked, "b": 2}]
    assert recorded(path, Column((), pair, missing=(-1, -2)), rows) == [(-1, -2), (1, -2), (-1, 2)]


@pytest.mark.parametrize(
    ("dtype", "missing"),
    [
        ("u1", -1),
        ("i4", np.nan),
        ("i4", 0.5),
        ("f4", 1e300),
        ("f8", "n/a"),
        ("S2", "n/a"),
        (str, "n/a"),
        ("f8", [1, 2]),
    ],
)
def test_a_missing_that_the_type_cannot_hold(dtype, missing):
    with pytest.raises((TypeError, ValueError), match="missing="):
        Column((), dtype, missing=missing)


def test_gaps_and_times_hold_for_datasets_of_your_own(file):
    level = h5fast.create_dataset(file, "level", (), "i2", missing=-1)
    h5fast.create_dataset(file, "time", (), "M8[s]").append(dt.datetime(1970, 1, 1, 0, 1))
    level.append(None)
    with h5fast.TableAppender({"level": file["level"], "time": file["time"]}) as table:
        table.append(time=np.datetime64(2, "m"))
    assert (level[()].tolist(), file["time"][()].tolist()) == ([-1, -1], [60, 120])


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (Column((), "i8", missing=-1), Column((), "i8", missing=-2), "missing value"),
        (Column((), "i8"), Column((), "i8", missing=0), "missing value"),
        (Column((), "M8[s]"), Column((), "M8[ms]"), "times of"),
        (Column((), "M8[s]"), Column((), "m8[s]"), "times of"),
        (Column((), "M8[s]"), Column((), "i8"), "times of"),
        (Column((), "i8"), Column((), "M8[s]"), "times of"),
    ],
)
@pytest.mark.parametrize("limit", [{}, {"rows_per_file": 5}])
def test_a_resume_with_another_meaning_is_refused(path, first, second, message, limit):
    h5fast.Recorder(path, {"x": first}, **limit).close()
    with pytest.raises(ValueError, match=message):
        h5fast.Recorder(path, {"x": second}, "a", **limit)
    h5fast.Recorder(path, {"x": first}, "a", **limit).close()


def test_the_times_of_numpy_python_and_pandas(path):
    pandas = pytest.importorskip("pandas")
    noon = [
        np.datetime64("2024-02-29T12"),
        np.datetime64("2024-02-29T12", "ns"),
        dt.datetime(2024, 2, 29, 12),
        dt.datetime(2024, 2, 29, 12, tzinfo=dt.timezone.utc),
        dt.datetime(2024, 2, 29, 13, tzinfo=PARIS),
        pandas.Timestamp("2024-02-29T13", tz=PARIS),
    ]
    count = 1_709_208_000 * 10**9
    rows = [*noon, pandas.Timestamp(count + 1), dt.date(1969, 12, 31), np.datetime64("NaT"), pandas.NaT]
    assert recorded(path, Column((), "M8[ns]"), rows) == [count] * 6 + [count + 1, -86400 * 10**9, NAT, NAT]
    series = pandas.Series([noon[-1], pandas.NaT])
    for rows in (series, pandas.DatetimeIndex(series), series.dt.tz_convert(None).to_numpy()):
        assert recorded(path, Column((), "M8[h]"), rows) == [count // 3600 // 10**9, NAT]


def test_the_compiled_calendar_agrees_with_numpy(path):
    days = np.random.default_rng(0).integers(0, dt.date.max.toordinal() - 1, 3000)
    times = [dt.datetime.min + dt.timedelta(int(day), int(day) % 86400, int(day) % 10**6) for day in days]
    same(recorded(path, Column((), "M8[us]"), times), np.array(times, "M8[us]").view("i8"))


def test_durations(path):
    pandas = pytest.importorskip("pandas")
    rows = [np.timedelta64(2, "s"), dt.timedelta(seconds=-1.5), pandas.Timedelta("1min"), pandas.NaT]
    assert recorded(path, Column((), "m8[ms]"), rows) == [2000, -1500, 60_000, NAT]


@pytest.mark.parametrize(
    ("dtype", "value", "error"),
    [
        ("M8[s]", dt.datetime(2024, 1, 1, microsecond=1), ValueError),
        ("M8[D]", np.datetime64("2024-01-01T01"), ValueError),
        ("M8[D]", dt.datetime(2024, 1, 1, tzinfo=PARIS), ValueError),
        ("M8[ns]", dt.datetime(9000, 1, 1), ValueError),
        ("M8[ns]", np.datetime64("1500-01-01"), ValueError),
        ("m8[ns]", dt.timedelta(days=200_000), ValueError),
        ("m8[s]", np.timedelta64(1, "M"), ValueError),
        ("M8[s]", 1_700_000_000, TypeError),
        ("M8[s]", 1.7e9, TypeError),
        ("m8[s]", 5, TypeError),
        ("M8[s]", dt.timedelta(1), TypeError),
        ("m8[s]", np.datetime64("2024"), TypeError),
        ("i8", np.datetime64("2024", "ns"), TypeError),
    ],
)
def test_a_time_that_would_change_is_refused(path, dtype, value, error):
    with h5fast.Recorder(path, {"x": Column((), dtype)}) as run:
        for call, given in [(run["x"].append, value), (run["x"].extend, [value]), (run["x"].extend, np.array([value]))]:
            with pytest.raises(
                error, match="round or which is out of its range" if error is ValueError else "expected"
            ):
                call(given)
    assert len(read(path)) == 0


def test_xarray_decodes_times_and_gaps(path):
    """In a process of its own, as netCDF4 points HDF5 at filter plugins that work only with its own HDF5."""
    if not (importlib.util.find_spec("xarray") and importlib.util.find_spec("netCDF4")):
        pytest.skip("needs xarray and netCDF4")
    code = """
        import xarray
        units = ["D", "h", "m", "s", "ms", "us", "ns"]
        rows = {f"when {unit}": np.array([20_001, -3, "NaT"], f"M8[{unit}]") for unit in units}
        rows |= {f"lasting {unit}": np.array([7, -1, "NaT"], f"m8[{unit}]") for unit in units}
        columns = {name: h5fast.Column((), times.dtype) for name, times in rows.items()}
        with h5fast.Recorder(sys.argv[1], {"log": {**columns, "n": h5fast.Column((), "i2", missing=-1)}}) as run:
            run["log"].extend(**rows, n=[1, None, 3])
        with xarray.open_dataset(sys.argv[1], group="log", engine="netcdf4") as log:
            for name, expected in {**rows, "n": [1, np.nan, 3]}.items():
                np.testing.assert_array_equal(log[name].values, expected)
    """
    python(code, path)

"""`Rows.between` agrees with a mask, and refuses a column that falls."""

import datetime

import h5py
import numpy as np
import pytest
from support import same
from writers import BY_HAND, record

from h5fast import Column, Recorder, read

QUICK = {**BY_HAND, "sync_interval": None}
DICE = np.random.default_rng(0)
COLUMNS = {
    "even": np.arange(9000),
    "repeats": np.sort(DICE.integers(0, 12, 9000)).astype(">u2"),
    "bursts": np.cumsum(DICE.pareto(0.3, 9000)),
    "constant": np.ones(9000, "f4"),
    "huge": np.arange(9000, dtype="u8") + np.uint64(2**63),
}


@pytest.mark.parametrize("rows_per_file", [None, 700, 4000])
def test_it_agrees_with_a_mask(path, rows_per_file):
    streams = {"t": {name: Column((), values.dtype) for name, values in COLUMNS.items()}}
    with Recorder(path, streams, rows_per_file=rows_per_file, **QUICK) as run:
        run["t"].extend(COLUMNS)
    dice = np.random.default_rng(1)
    with read(path, "t", columns=["even"]) as everything:
        for rows in (everything, everything.between("even", 650, 8001)):
            for name, column in COLUMNS.items():
                values = column.tolist()[rows.first :][: len(rows)]
                bounds = [-1, 0.5, np.inf, values[0], values[-1], values[700], *dice.choice(column, 6).tolist()]
                for low, high in dice.integers(0, len(bounds), (12, 2)):
                    expected = [rows.first + n for n, value in enumerate(values) if bounds[low] <= value < bounds[high]]
                    found = rows.between(name, bounds[low], bounds[high])
                    assert [*range(found.first, found.first + len(found))] == expected
                same(found[:]["even"], expected)


def test_bounds_in_any_form_of_time(path):
    pandas = pytest.importorskip("pandas")
    record(path, np.arange(0, 120, 10).astype("M8[s]"), streams={"x": Column((), "M8[s]")})
    zone = datetime.timezone(datetime.timedelta(hours=1))
    with read(path, "x") as rows:
        for bound, expected in [
            ("1970-01-01T00:01", 6),
            (np.datetime64(60_000_000_001, "ns"), 7),
            (datetime.datetime(1970, 1, 1, 0, 0, 20), 2),
            (datetime.datetime(1970, 1, 1, 1, 0, 20, tzinfo=zone), 2),
            (pandas.Timestamp(20_000_000_001, tz=zone), 3),
            (datetime.date(1970, 1, 1), 0),
            (np.datetime64("1971"), 12),
            (datetime.datetime.max, 12),
        ]:
            assert len(rows.between(None, None, bound)) == rows.between(None, bound).first == expected
        for bound, error in [
            (60, TypeError),
            (np.timedelta64(1, "s"), TypeError),
            ("soon", ValueError),
            ("NaT", ValueError),
        ]:
            with pytest.raises(error, match="date and time as a bound for 'x'"):
                rows.between(None, bound)
    record(path, np.arange(5).astype("m8[m]"), "w", streams={"x": Column((), "m8[m]")})
    with read(path, "x") as rows:
        assert len(rows.between(None, datetime.timedelta(seconds=1), pandas.Timedelta(minutes=3))) == 2


def test_a_float_is_rounded_as_the_column_was(path):
    record(path, [0.6, 0.7, 0.8], streams={"x": Column((), "f4")})
    with read(path, "x") as rows:
        same(rows.between(None, 0.7, 0.8)[:], np.array([0.7], "f4"))


@pytest.mark.parametrize("values", [[3, 2, 1], [0, 5, 1, 9], [0, np.nan, 9], [*range(5000), *range(5000)]])
def test_a_column_that_falls(path, values):
    record(path, values, streams={"x": Column((), "f8")}, rows_per_file=6000)
    with read(path, "x") as rows, pytest.raises(ValueError, match="'x' never to fall"):
        rows.between(None, 2, 3)


def test_it_goes_around_missing_parts(path, tmp_path):
    record(path, range(100), rows_per_file=10, **QUICK)
    for number in (0, 1, 5, 9):
        (tmp_path / f"run_00000{number}.h5").unlink()
    with read(path, "x") as rows:
        same(rows.between(None, 61, 85)[:], range(61, 85))
        assert len(rows.between(None, 21, 85)) == 64
        with pytest.raises(FileNotFoundError, match="run_000005"):
            rows.between(None, 55, 85)


def test_mistakes_are_named(path, tmp_path):
    with Recorder(path, {"t": {"a": Column(), "pair": Column(2), "note": Column((), str)}}):
        pass
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["a"], file["b"] = [1, 2, 3], [4, 5, 6]
    with read(path, "t") as rows, read(tmp_path / "other.h5", "/", ["a"]) as other:
        assert len(rows.between("a", 0, 1)) == 0 and list(other.between("b", 5, 6)) == [{"a": 2}]
        for arguments, error, message in [
            (("b", 0, 1), KeyError, "no column 'b'"),
            ((None, 0, 1), KeyError, "no column None"),
            ((0, 1), TypeError, "name of a column"),
            (("pair", 0, 1), TypeError, "t/pair"),
            (("note", 0, 1), TypeError, "t/note"),
            (("a", "1", 2), TypeError, "bound for 't/a', got '1'"),
            (("a", np.nan, 2), ValueError, "bound for 't/a', got nan"),
        ]:
            with pytest.raises(error, match=message):
                rows.between(*arguments)
        with pytest.raises(KeyError, match="no column 'c'"):
            other.between("c", 0, 1)

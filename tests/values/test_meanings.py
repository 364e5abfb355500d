"""Values keep their meaning: through a resume, for other readers, and when they come as bytes."""

import datetime
import importlib.util

import h5py
import numpy as np
import pytest
from support import python, read

import h5fast
from h5fast import Column, Recorder


def record(path, column, rows, mode="x", **options):
    with Recorder(path, {"x": column}, mode, **options) as run:
        run["x"].extend(rows)


@pytest.mark.parametrize("options", [{}, {"rows_per_file": 1}])
@pytest.mark.parametrize(
    ("first", "second"),
    [({"units": "m"}, {"units": "mm"}), ({"scale_factor": 0.1}, {"scale_factor": 0.2}), ({}, {"add_offset": 5})],
)
def test_rows_of_another_meaning_are_refused(path, first, second, options):
    record(path, Column(attrs=first), [1], **options)
    with pytest.raises(ValueError, match=f"expected {min(second)}"):
        record(path, Column(attrs=second), [2], "a", **options)
    with Recorder(path, None, "a", **options) as run, pytest.raises(ValueError, match=f"expected {min(second)}"):
        run.add("x", Column(attrs=second))
    assert read(path).tolist() == [1]


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_meaning_that_only_one_side_states_is_named(path):
    record(path, Column(attrs={"units": "m", "scale_factor": np.float32(0.1), "note": "a"}), [1])
    record(path, Column(attrs={"units": b"m", "scale_factor": 0.1, "note": "b"}), [2], "a")
    with pytest.warns(RuntimeWarning, match="expected scale_factor 1, found 0.1"):
        record(path, Column(attrs={"units": "m"}), [3], "a")
    assert read(path).tolist() == [1, 2, 3]


@pytest.mark.parametrize("options", [{}, {"rows_per_file": 1}])
def test_attributes_of_any_size(path, tmp_path, options):
    attrs = {"axis": np.arange(16384.0), "list": list(range(9000)), "names": ["a"] * 5000}
    record(path, Column(attrs=attrs), [1, 2], **options)
    record(path, Column(attrs=attrs), [3], "a", **options)
    assert h5fast.recover(path).rows == {"x": 3}
    with h5py.File(path) as run, h5py.File(tmp_path / "own.h5", "w") as own:
        for dataset in (run["x"], h5fast.create_dataset(own, "x", attrs=attrs)):
            assert all(list(dataset.attrs[name]) == list(value) for name, value in attrs.items())


def test_netcdf4_and_xarray_read_every_column_with_gaps(tmp_path):
    """In a process of its own, as netCDF4 points HDF5 at filter plugins that work only with its own HDF5."""
    if not all(map(importlib.util.find_spec, ["netCDF4", "xarray"])):
        pytest.skip("needs netCDF4 and xarray")
    columns = {
        "text": Column((), "S4", missing=b"NA"),
        "record": Column((), [("a", "i4"), ("b", "f4")], missing=(-1, -1)),
        "complex": Column((), "c8", missing=np.nan),
        **{f"{kind}_{unit}": Column((), f"{kind}8[{unit}]") for kind in "Mm" for unit in ("ms", "ps", "as")},
    }
    with Recorder(tmp_path / "run.h5", {"t": columns}) as run:
        run["t"].extend({name: [None] for name in columns})
    code = """
        import gc, netCDF4, xarray
        with xarray.open_dataset("run.h5", group="t", engine="netcdf4") as stored:
            assert np.isnat(stored.load()["M_ms"].values).all() and stored["text"].values.tolist() == ["NA"]
        with netCDF4.Dataset("run.h5") as file:
            times = file["t/M_ms"]
            assert netCDF4.num2date(times[:], times.units, times.calendar).mask.all()
    """
    python(code, cwd=tmp_path)


@pytest.mark.parametrize("dtype", ["M8[ms]", "M8[ps]", "m8[as]"])
def test_a_column_of_times_is_not_optional_and_reads_back_in_any_unit(path, dtype):
    times = np.array([5, "NaT"], dtype)
    record(path, Column((), dtype), times)
    with Recorder(path, {"x": Column((), dtype)}, "a") as run, pytest.raises(ValueError, match="without missing="):
        run["x"].skip(1)
    (rows,) = h5fast.follow(path, "x")
    assert (rows.dtype, rows.tobytes()) == (times.dtype, times.tobytes())


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize("shape", [(), (1, 1)])
@pytest.mark.parametrize("dtype", ["f8", ">i8", "c8", "M8[s]"])
def test_bytes_are_not_one_number(file, dtype, shape, strict):
    dataset, line = h5fast.create_dataset(file, "x", shape, dtype, strict=strict), b"23.4567\n"
    with h5fast.Appender(dataset, strict=strict) as appender:
        for target in (appender, dataset):
            for method, value in [("append", line), ("append", bytearray(line)), ("extend", line), ("extend", [line])]:
                with pytest.raises(TypeError, match="memoryview"):
                    getattr(target, method)(value)
        appender.append(memoryview(line))
    assert dataset[()].tobytes() == line


@pytest.mark.parametrize(
    "step",
    [
        {"action": 1, "reward": 0.5, "info": {}},
        {"x": 1, "info": {"inner": {}}},
        {
            "obs": {"pose": (1.0, 2.0), "extra": {}},
            "names": ["é", "b"],
            "when": datetime.datetime(2025, 1, 1, 0, 0, 0, 1),
        },
    ],
)
def test_columns_take_the_example_that_they_were_made_from(path, step):
    with Recorder(path, {"t": (columns := Column.like(step))}) as run:
        run["t"].append(step)
        run["t"].append(**step)
        run["t"].extend([step, step])
        with pytest.raises(TypeError, match="no column 'late'"):
            run["t"].append(**step, late={"a": 1})
    (rows,) = h5fast.follow(path, "t")
    assert {name: len(each) for name, each in rows.items()} == dict.fromkeys(columns, 4)


def test_first_mistakes_name_their_remedy(path):
    with pytest.raises(TypeError, match="no option 'compresion'; did you mean 'compression'"):
        Column(compresion="gzip")
    with pytest.raises(ValueError, match=r"np\.array\(value, 'M8\[ms\]'\).*'M8\[us\]'"):
        record(path, Column((), "M8[ms]"), [datetime.datetime(2025, 1, 1, 0, 0, 0, 1)])


@pytest.mark.parametrize("name", ["flush_interval", "sync_interval"])
@pytest.mark.parametrize(
    ("value", "error"), [(0, ValueError), (-1, ValueError), (np.nan, ValueError), (True, TypeError), ("1", TypeError)]
)
def test_both_intervals_are_checked_alike(path, name, value, error):
    with pytest.raises(error, match=name):
        Recorder(path, {"x": Column()}, **{name: value})

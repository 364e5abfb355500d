"""The same values mean the same in any wrapper, and no mask or unit is dropped on the way."""

import array
import collections
import importlib.util
import types

import h5py
import numpy as np
import pytest
from support import python, read

import h5fast

MASKED = np.ma.masked_equal([1, -999, 3], -999)


class Variable:
    """Reads as an array, as a variable of netCDF4 does."""

    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return self.values


class Tensor:
    """Offers its values by DLPack alone."""

    def __init__(self, values):
        self._values = values

    def __dlpack__(self, **options):
        return self._values.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._values.__dlpack_device__()


def stored(file, shape, dtype, method, value, **options):
    """The rows that one call leaves in a new dataset. One that raises must leave none."""
    dataset = h5fast.create_dataset(file, f"x{len(file)}", shape, dtype, **options)
    try:
        with h5fast.Appender(dataset) as appender:
            getattr(appender, method)(value)
    except Exception:
        assert len(dataset) == 0
        raise
    return dataset[()].tolist()


def boxed(value):
    box = np.empty(1, object)
    box[0] = value
    return box


def lazy(values):
    return pytest.importorskip("dask.array").from_array(values, asarray=False)


MASKED_ROWS = {
    "array": lambda: MASKED,
    "__array__": lambda: Variable(MASKED),
    "__array__ in a list": lambda: [Variable(MASKED)],
    "UserList": lambda: collections.UserList([MASKED]),
    "elements": lambda: list(MASKED),
    "elements in a deque": lambda: collections.deque(MASKED),
    "elements behind __array__": lambda: [Variable(np.ma.masked_equal(each, -999)) for each in MASKED.data],
    "objects": lambda: np.array([1, np.ma.masked, 3], object),
    "dask": lambda: lazy(MASKED),
    "arrow": lambda: pytest.importorskip("pyarrow").array([1, None, 3]),
    "polars": lambda: pytest.importorskip("polars").Series([1, None, 3]),
    "pandas": lambda: pytest.importorskip("pandas").Series([1, None, 3], dtype="Int64"),
}


@pytest.mark.parametrize("form", MASKED_ROWS)
def test_a_mask_is_refused_or_stored_as_a_gap(file, form):
    row = MASKED_ROWS[form]()
    for shape, dtype, method, value in [
        (3, "i4", "append", row),
        (3, "i4", "extend", [row]),
        ((), [("a", "i4", 3)], "append", {"a": row}),
        ((), h5py.vlen_dtype("i4"), "append", row),
    ]:
        with pytest.raises((TypeError, ValueError)):
            stored(file, shape, dtype, method, value)
    assert stored(file, 3, "i4", "append", row, missing=-1) == [[1, -1, 3]]
    assert stored(file, 3, "i4", "extend", [row, row], missing=-1) == [[1, -1, 3]] * 2


def test_a_variable_of_netcdf4_keeps_its_mask(tmp_path):
    """In a process of its own, as netCDF4 points HDF5 at filter plugins that work only with its own HDF5."""
    if not importlib.util.find_spec("netCDF4"):
        pytest.skip("needs netCDF4")
    code = """
        import netCDF4
        with netCDF4.Dataset("source.nc", "w", format="NETCDF3_CLASSIC") as source, h5py.File("run.h5", "w") as file:
            source.createDimension("n", 3)
            variable = source.createVariable("v", "i4", ("n",), fill_value=-999)
            variable[:] = [1, -999, 3]
            h5fast.create_dataset(file, "x", (), "i4", missing=-1).extend(variable)
            h5fast.create_dataset(file, "y", (), "i4").extend(variable)
    """
    assert "got masked" in python(code, cwd=tmp_path, status=1).stderr
    assert read(tmp_path / "run.h5").tolist() == [1, -1, 3]


def test_a_mask_that_hides_nothing_is_no_obstacle(file):
    assert stored(file, 2, "i4", "append", Variable(np.ma.masked_equal([1, 2], 0))) == [[1, 2]]


@pytest.mark.parametrize("mapping", [dict, collections.UserDict, collections.ChainMap, types.MappingProxyType])
@pytest.mark.parametrize("dtype", ["f8", "S4", h5py.vlen_dtype("f8")], ids=str)
def test_the_keys_of_a_mapping_are_never_values(file, mapping, dtype):
    row = mapping({"0": "a", "1": "b"} if dtype == "S4" else {0: 21.5, 1: 22.5})
    for shape, method, value in [(2, "append", row), (2, "extend", [row]), ((), "extend", row)]:
        with pytest.raises((TypeError, ValueError)):
            stored(file, shape, dtype, method, value)


def test_an_xarray_dataset_is_not_a_row_of_numbers(file):
    with pytest.raises(TypeError, match="Dataset"):
        stored(file, 2, "f8", "append", pytest.importorskip("xarray").Dataset({"a": 1, "b": 2}))


@pytest.mark.parametrize("sequence", [list, collections.deque, collections.UserList])
def test_a_time_out_of_range_is_refused_in_any_sequence(file, sequence):
    row = sequence([np.datetime64("9000-01-01"), np.datetime64("2020-01-01", "ns")])
    for dtype in ("M8[ns]", h5py.opaque_dtype(np.dtype("M8[ns]"))):
        with pytest.raises(ValueError, match="out of its range"):
            stored(file, 2, dtype, "append", row)


def test_a_quantity_keeps_its_unit(file):
    units = pytest.importorskip("pint").UnitRegistry()
    volts = np.array([3.0, 4.0]) * units.mV
    for shape, dtype, method, value in [
        ((), "f8", "append", volts[0]),
        ((), "f8", "append", 3 * units.percent),
        ((), "f8", "extend", volts),
        ((), "f8", "extend", iter(volts)),
        ((), "i4", "extend", collections.deque(volts)),
        (2, "f8", "append", [1.0, volts[0]]),
        ((), "f8", "extend", boxed(volts[0])),
        (2, "f8", "append", pytest.importorskip("xarray").DataArray(volts)),
        ((), [("step", "i4"), ("bias", "f8")], "append", (1, volts[0])),
        ((), h5py.vlen_dtype("f8"), "append", volts),
    ]:
        with pytest.raises(TypeError, match=r"quantity in (millivolt|percent)"):
            stored(file, shape, dtype, method, value)
    assert stored(file, (), "f8", "extend", volts.m_as("V")) == [0.003, 0.004]
    assert stored(file, (), "f8", "extend", volts / volts[1]) == [0.75, 1]
    assert stored(file, (), "i4", "append", 3 * units.dimensionless) == [3]


@pytest.mark.skipif(not hasattr(np, "from_dlpack"), reason="needs numpy 1.22")
def test_dlpack(file):
    values = np.arange(6, dtype="i2").reshape(2, 3)
    assert stored(file, (2, 3), "f4", "append", Tensor(values)) == [values.tolist()]
    assert stored(file, 2, "f4", "extend", Tensor(values.T)) == values.T.tolist()
    assert stored(file, 3, "f4", "extend", [Tensor(row) for row in values]) == values.tolist()
    with pytest.raises(TypeError, match="tensor on the CPU"):
        stored(file, 3, "f4", "append", Tensor(values[0].astype(">i2")))


def test_a_buffer_of_numbers_gives_its_numbers_and_one_of_bytes_is_raw(file):
    numbers = array.array("h", [1, 2])
    for value in (numbers, memoryview(numbers)):
        assert stored(file, 2, "f8", "append", value) == [[1, 2]]
        assert stored(file, (), "f8", "extend", value) == [1, 2]
    assert stored(file, 2, "i2", "append", memoryview(numbers).cast("B")) == [[1, 2]]


def beside_an_iterator(file, dtype, value, count):
    group = file.create_group(f"g{len(file)}")
    columns = {"x": h5fast.create_dataset(group, "x", (), dtype), "n": h5fast.create_dataset(group, "n")}
    with h5fast.TableAppender(columns) as table:
        table.extend(x=value, n=iter(range(count)))
    return columns["x"][()].tolist()


def test_a_column_means_the_same_beside_an_iterator(file):
    pandas = pytest.importorskip("pandas")
    assert beside_an_iterator(file, "<u2", memoryview(np.array([258, 772], "<u2").tobytes()), 2) == [258, 772]
    assert beside_an_iterator(file, "S8", pandas.DataFrame({"name": ["copper"]}), 1) == [b"copper"]
    assert beside_an_iterator(file, [("a", "i4"), ("b", "i4")], {"b": [1, 2], "a": [3, 4]}, 2) == [(3, 1), (4, 2)]
    for dtype, value in [("i8", {1: 50, 2: 60}), ("S8", "ab"), ("i8", np.ma.masked_equal([1, 2], 2))]:
        with pytest.raises((TypeError, ValueError), match=r"sequence of rows|masked"):
            beside_an_iterator(file, dtype, value, 2)

"""Every library's nulls, in every form, against one oracle."""

import itertools

import h5py
import numpy as np
import pytest

import h5fast
from h5fast import Column

pd, pa, pl = map(pytest.importorskip, ["pandas", "pyarrow", "polars"])

BIG = 2**62 + 1
TIMES = [np.datetime64(2**60 + 1, "ns"), np.datetime64(7, "ns")]
NUMBERS = ("int", "float", "bool")
# The column's type, two values, its `missing`, and what a null is without that (None: it is refused).
KINDS = {
    "int": ("i8", [BIG, 3], -1, None),
    "float": ("f8", [1.5, 2.5], -9.0, np.nan),
    "bool": ("?", [True, False], True, None),
    "time": ("M8[ns]", TIMES, np.datetime64("NaT"), np.datetime64("NaT")),
    "fixed text": ("S4", ["ab", "c"], b"NA", None),
    "text": (str, ["ab", "c"], "", None),
}


def masked(values):
    return np.ma.MaskedArray([values[0], values[0], values[1]], [False, True, False])


def arrow(values):
    return pa.array(masked(values).data, mask=masked(values).mask)


def nullable(values):
    present = pd.array(np.array(values))
    return pd.Series(present.take([0, -1, 1], allow_fill=True))


def own_dictionaries(values):
    return pa.chunked_array([arrow(values)[:2].dictionary_encode(), arrow(values)[2:].dictionary_encode()])


# Each makes the column [first, null, second].
PRODUCERS = {
    "numpy": masked,
    "pandas": nullable,
    "pandas objects": lambda values: pd.Series([values[0], None, values[1]], dtype=object),
    "pandas categories": lambda values: pd.Series(pd.Categorical.from_codes([0, -1, 1], np.array(values))),
    "pandas on Arrow": lambda values: pd.Series(pd.arrays.ArrowExtensionArray(arrow(values))),
    "Arrow": arrow,
    "Arrow dictionaries": own_dictionaries,
    "polars": lambda values: pl.Series("x", arrow(values)),
}


def frame_of(column, name="x"):
    if isinstance(column, pd.Series):
        return pd.DataFrame({name: column})
    if isinstance(column, pl.Series):
        return column.rename(name).to_frame()
    return {name: column} if isinstance(column, np.ndarray) else pa.table({name: column})


def nested(column):
    if isinstance(column, pl.Series):
        return frame_of(column.to_frame().to_struct(), "g")
    if isinstance(column, pa.Array):
        return frame_of(pa.StructArray.from_arrays([column], ["x"]), "g")
    return {"g": frame_of(column)}


def one_by_one(table, column):
    table.extend([{"x": each} for each in column])


FORMS = {
    "column": lambda table, column: table.extend(x=column),
    "frame": lambda table, column: table.extend(frame_of(column)),
    "nested": lambda table, column: table.extend(nested(column)),
    "scalars": one_by_one,
}


def stored(path, columns, fill):
    """Each stream's only column after `fill(name, table)`; None for one that refused, and so must be empty."""
    refused = set()
    with h5fast.Recorder(path, columns, sync_interval=None) as run:
        for name in columns:
            try:
                fill(name, run[name])
            except (TypeError, ValueError):
                assert len(run[name]) == 0
                refused.add(name)
    return {name: None if name in refused else only_column(path, name) for name in columns}


def only_column(path, name):
    ((rows,),) = (batch.values() for batch in h5fast.follow(path, name))
    return rows


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("producer", PRODUCERS)
def test_a_null_is_a_gap_or_refused_and_its_neighbours_are_exact(path, producer, kind):
    dtype, values, missing, unasked = KINDS[kind]
    column = PRODUCERS[producer](values)
    # One by one, polars rounds times to microseconds, and categories give a float's NaN for a gap among numbers.
    has_scalars = (producer, kind) != ("polars", "time") and not ("categories" in producer and kind in NUMBERS)
    cases = itertools.product(
        [form for form in FORMS if has_scalars or form != "scalars"], [True, False], [True, False]
    )
    cases = {f"{form} {strict} {has_missing}": (form, strict, has_missing) for form, strict, has_missing in cases}
    columns = {
        name: {"g/x" if form == "nested" else "x": Column((), dtype, strict=strict, missing=missing if has else None)}
        for name, (form, strict, has) in cases.items()
    }
    for name, rows in stored(path, columns, lambda name, table: FORMS[cases[name][0]](table, column)).items():
        form, _, has_missing = cases[name]
        gap = missing if has_missing else unasked
        if rows is None:
            assert gap is None or (not has_missing and (producer == "numpy" or form == "scalars")), name
        else:
            assert gap is not None, name
            np.testing.assert_array_equal(rows, np.array([values[0], gap, values[1]], rows.dtype), name)


def tensors(rows, shape, **options):
    storage = pa.array(rows, pa.list_(pa.int32(), int(np.prod(shape))))
    return pa.ExtensionArray.from_storage(pa.fixed_shape_tensor(pa.int32(), shape, **options), storage)


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize(
    "rows",
    [
        lambda: tensors([[1, None], None, [3, 4]], [2]),
        lambda: pa.chunked_array([tensors([[1, None]], [2]), tensors([[0, 0], None, [3, 4]], [2])[1:]]),
        lambda: list(tensors([[1, None], None, [3, 4]], [2])),
        lambda: pa.array([[1, None], None, [3, 4]]),
        lambda: list(pa.array([[1, None], None, [3, 4]])),
        lambda: pl.Series([[1, None], None, [3, 4]], dtype=pl.Array(pl.Int32, 2)),
        lambda: pd.Series([[1, None], np.nan, [3, 4]]),
        lambda: pd.DataFrame({"a": [1, np.nan, 3], "b": pd.array([None, None, 4], "Int8")}),
        lambda: pl.DataFrame({"a": [1, None, 3], "b": [None, None, 4.0]}),
    ],
)
def test_nulls_within_rows(file, rows, strict):
    dataset = h5fast.create_dataset(file, "x", 2, "i4", missing=-1, strict=strict)
    dataset.extend(rows())
    assert dataset[()].tolist() == [[1, -1], [-1, -1], [3, 4]]
    with pytest.raises((TypeError, ValueError)):
        h5fast.create_dataset(file, "y", 2, "i4", strict=strict).extend(rows())


def test_a_tensor_is_stored_in_its_logical_order(file):
    dataset = h5fast.create_dataset(file, "x", (3, 2), "i4", missing=-1)
    dataset.extend(tensors([[0, 1, 2, 3, 4, None]], [2, 3], permutation=[1, 0]))
    assert dataset[()].tolist() == [[[0, 3], [1, 4], [2, -1]]]


@pytest.mark.parametrize(("dtype", "missing"), [(str, ""), (bytes, b""), ("S4", b"")])
def test_the_nan_that_pandas_puts_among_text(path, dtype, missing):
    frame = pd.DataFrame({"x": [b"a" if dtype is bytes else "a", np.nan], "n": [1, 2]})
    with h5fast.Recorder(path, {"t": {"x": Column((), dtype, missing=missing), "n": Column()}}) as run:
        run["t"].extend(frame)
        run["t"].extend(frame.to_dict("records"))
        run["t"].extend(row for _, row in frame.iterrows())
        run["t"].extend(pd.DataFrame({"x": [np.nan], "n": [3]}))
    (rows,) = h5fast.follow(path, "t")
    assert [len(each) for each in rows["x"]] == [1, 0, 1, 0, 1, 0, 0]


def test_the_index_of_a_frame_fills_the_columns_that_it_names(path, file):
    frame = pd.DataFrame({"id": [BIG, 2], "site": [5, 6], "level": [0.5, 1.5]})
    columns = {"id": Column((), "i8", missing=-1), "site": Column((), "i2", missing=-1), "level": Column()}
    with h5fast.Recorder(path.with_name("frames.h5"), {"t": columns}) as run:
        for rows in (frame.set_index("id"), frame.set_index(["site", "id"]), frame.rename_axis("unused")):
            run["t"].extend(rows)
        run["t"].extend(pytest.importorskip("xarray").Dataset.from_dataframe(frame.set_index("id")))
    (rows,) = h5fast.follow(path.with_name("frames.h5"), "t")
    assert {name: each.tolist() for name, each in rows.items()} == pd.concat([frame] * 4).to_dict("list")
    records = h5fast.create_dataset(file, "x", (), [("id", "i8"), ("site", "i2"), ("level", "f8")], strict=False)
    records.extend(frame.set_index("id"))
    assert records[()].tolist() == [(BIG, 5, 0.5), (2, 6, 1.5)]


@pytest.mark.parametrize("batched", [False, True])
def test_an_index_that_arrow_only_describes_is_refused_and_never_stored_as_gaps(path, file, batched):
    frame = pd.DataFrame({"level": [0.5, 1.5]}, index=pd.RangeIndex(10, 14, 2, name="id"))
    convert = (pa.RecordBatch if batched else pa.Table).from_pandas
    described, stored = convert(frame), convert(frame, preserve_index=True)
    records = h5fast.create_dataset(file, "x", (), [("id", "i8"), ("level", "f8")], missing=(-1, -1), strict=False)
    columns = {"id": Column((), "i8", missing=-1), "level": Column()}
    with h5fast.Recorder(path.with_name("frames.h5"), {"t": columns, "other": {"level": Column()}}) as run:
        for extend in (run["t"].extend, lambda rows: run["t"].extend(iter([rows])), records.extend):
            with pytest.raises(ValueError, match=r"index 'id'.*preserve_index=True"):
                extend(described)
            extend(stored)
        run["other"].extend(described)  # which has no column for the index
    (rows,) = h5fast.follow(path.with_name("frames.h5"), "t")
    assert (rows["id"].tolist(), rows["level"].tolist()) == ([10, 12] * 2, [0.5, 1.5] * 2)
    assert next(iter(h5fast.follow(path.with_name("frames.h5"), "other")))["level"].tolist() == [0.5, 1.5]
    assert records[()].tolist() == [(10, 0.5), (12, 1.5)]


def test_the_nulls_of_a_struct_reach_the_fields_of_a_record(file):
    dataset = h5fast.create_dataset(file, "x", (), [("a", "i8"), ("b", "f4")], missing=(-1, -2))
    rows = pa.array([{"a": BIG, "b": None}, None])
    for form in (
        rows,
        pl.Series(rows),
        list(rows),
        pa.Table.from_struct_array(rows).to_pandas(types_mapper=pd.ArrowDtype),
    ):
        dataset.extend(form)
    assert dataset[()].tolist() == [(BIG, -2), (-1, -2)] * 4


def test_text_of_variable_length_has_no_place_for_a_null(file):
    with pytest.raises(ValueError, match="null"):
        h5fast.create_dataset(file, "x", (), h5py.string_dtype(), strict=False).extend(pa.array(["a", None]))

"""`Column.like`, and rows that name their columns: nested mappings, dataclasses and frames."""

import collections
import dataclasses
import datetime as dt
import json

import h5py
import numpy as np
import pytest
from support import read, same

import h5fast
from h5fast import Column


@dataclasses.dataclass
class Observation:
    image: object
    joints: object


@dataclasses.dataclass
class Step:
    obs: object
    reward: float


def contents(path, group="t"):
    found = {}
    with h5py.File(path) as file:
        file[group].visititems(
            lambda name, each: found.update({name: each[()].tolist()} if "dtype" in dir(each) else {})
        )
    return found


@pytest.mark.parametrize(
    ("example", "shape", "dtype"),
    [
        (1, (), "i8"),
        (1.5, (), "f8"),
        (True, (), "?"),
        (np.float32(1), (), "f4"),
        ([[1, 2.5]], (1, 2), "f8"),
        (np.ones((2, 3), ">u2"), (2, 3), ">u2"),
        (np.ones((), "i4,f8")[()], (), "i4,f8"),
        ("text", (), str),
        (b"blob", (), bytes),
        (dt.datetime(2024, 1, 1), (), "M8[us]"),
        (dt.date(2024, 1, 1), (), "M8[D]"),
        (dt.timedelta(1), (), "m8[us]"),
        (np.datetime64(1, "ms"), (), "M8[ms]"),
    ],
)
def test_a_column_like_an_example_takes_it(path, example, shape, dtype):
    column = Column.like(example, compression="gzip")
    assert repr(column) == repr(Column(shape, dtype))
    with h5fast.Recorder(path, {"x": column}) as run:
        run["x"].append(example)
    with h5py.File(path) as file:
        assert file["x"].compression == "gzip"
        assert len(file["x"]) == (len(example) if dtype in (str, bytes) else 1)


@pytest.mark.parametrize("example", [None, [], [[1], [1, 2]], object(), {"a": None}, {1: 2}, {"a/b": 1, "a": {"b": 1}}])
def test_examples_that_describe_nothing(example):
    with pytest.raises((TypeError, ValueError), match=r"example|names|twice"):
        Column.like(example)


def test_every_form_of_a_nested_row(path):
    image = np.ones((2, 2), "u1")
    nested = {"obs": {"image": image, "joints": [1.0, 2.0]}, "reward": 0.5}
    step = Step(Observation(image, [1.0, 2.0]), 0.5)
    assert list(Column.like(nested)) == list(Column.like(step)) == ["obs/image", "obs/joints", "reward"]
    rows = [
        nested,
        step,
        Step(nested["obs"], 0.5),
        {"reward": 0.5, "obs/joints": [1, 2], "obs": {"image": image}},
        collections.ChainMap({"obs": collections.UserDict(nested["obs"])}, nested),
        collections.namedtuple("Row", "reward obs")(0.5, step.obs),
    ]
    with h5fast.Recorder(path, {"t": Column.like(step)}) as run:
        for row in rows:
            run["t"].append(row)
        run["t"].append(**nested)
        run["t"].append(reward=0.5, obs=step.obs)
        run["t"].extend(rows)
        run["t"].extend(iter(rows[:3]))
        run["t"].extend(collections.deque(rows[3:]))
        run["t"].extend({"obs": {"image": [image], "joints": [[1, 2]]}, "reward": [0.5]})
    assert contents(path) == {"obs/image": [image.tolist()] * 21, "obs/joints": [[1, 2]] * 21, "reward": [0.5] * 21}


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"obs": {"a": 1}, "r": 1}, "'obs/b' is left out"),
        ({"obs": {"a": 1, "b": 1, "c": 1}, "r": 1}, "no column 'obs/c'"),
        ({"obs": {"a": 1, "b": 1}, "obs/a": 1, "r": 1}, "'obs/a' is given twice"),
        ({"obs": 1, "r": 1}, "'obs' is a group of columns"),
        ({"obs": {"a": 1, "b": 1}, 0: 1}, "no column 0"),
    ],
)
def test_a_nested_row_that_does_not_match(path, row, message):
    with h5fast.Recorder(path, {"t": Column.like({"obs": {"a": 1, "b": 1}, "r": 1})}) as run:
        with pytest.raises(ValueError, match=message):
            run["t"].append(row)
        assert len(run["t"]) == 0


def test_keys_in_any_order_and_from_any_source(file):
    columns = {name: h5fast.create_dataset(file, name, (), "i4") for name in ("one", "two", "three")}
    row = {"one": 1, "two": 2, "three": 3}
    with h5fast.TableAppender(columns) as table:
        for each in 2 * [row, dict(reversed(row.items())), json.loads(json.dumps(row))]:
            table.append(each)
            table.append(**each)
            table.append(1, three=3, two=2)
            table.append(1, 2, 3)
            table.extend(**{name: [value] for name, value in each.items()})
    assert {name: dataset[()].tolist() for name, dataset in columns.items()} == {k: [v] * 30 for k, v in row.items()}


def test_small_packets_are_all_or_nothing(file):
    columns = {"a": h5fast.create_dataset(file, "a", (), "u1"), "b": h5fast.create_dataset(file, "b", 2)}
    a, b = np.arange(16), np.arange(32.0).reshape(16, 2)
    with h5fast.TableAppender(columns) as table:
        for _ in range(1000):
            table.extend(a=a, b=b)
        for wrong in [(a + 250, b), (a[1:], b), (a, b[1:]), (a, b.T), (a, b[0])]:
            with pytest.raises(ValueError, match="expected"):
                table.extend(*wrong)
        table.extend(a[::-1], np.asfortranarray(b))
    same(columns["a"], [*a] * 1000 + [*a[::-1]])
    same(columns["b"], np.tile(b, (1001, 1)))


def frames_of(form, data):
    if form == "polars":
        return pytest.importorskip("polars").DataFrame(data)
    arrow = pytest.importorskip("pyarrow")
    table = arrow.table(data)
    chunked = arrow.concat_tables([table.slice(0, 1), table.slice(1)])
    if form in ("chunked", "batches", "reader"):
        return {"chunked": chunked, "batches": chunked.to_batches(), "reader": chunked.to_reader()}[form]
    return arrow.concat_tables([table] * 2).combine_chunks().to_batches()[0].slice(3) if form == "batch" else table


@pytest.mark.parametrize("form", ["table", "chunked", "batch", "batches", "reader", "polars"])
def test_arrow_and_polars(path, form):
    zone = dt.timezone(dt.timedelta(hours=1))
    data = {
        "id": [2**60 + 1, None, 3],
        "when": [dt.datetime(1970, 1, 1, 1, 0, 1, tzinfo=zone), None, dt.datetime(1970, 1, 1, 1, tzinfo=zone)],
        "note": ["é", None, "a\0"],
        "blob": [b"\xff", b"", b"\0"],
        "hits": [[1, 2], [], None],
        "obs": [{"xy": [1.0, 2.0], "on": True}] * 3,
    }
    columns = {
        "obs/on": Column((), "?"),
        "obs/xy": Column(2, "f4"),
        "id": Column((), "i8", missing=-1),
        "when": Column((), "M8[s]"),
        "note": Column((), str, missing=""),
        "blob": Column((), bytes),
        "hits": Column((None,), "u1", missing=[]),
    }
    with h5fast.Recorder(path, {"t": columns, "strict": {"id": Column((), "i8")}}) as run:
        run["t"].extend(frames_of(form, data))
        with pytest.raises(ValueError, match="null"):
            run["strict"].extend(frames_of(form, {"id": data["id"]}))
    assert contents(path) == {
        "obs/on": [True] * 3,
        "obs/xy": [[1, 2]] * 3,
        "id": [2**60 + 1, -1, 3],
        "when": [1, -(2**63), 0],
        "note": list("éa\0".encode()),
        "note_index": [2, 2, 4],
        "blob": [255, 0],
        "blob_index": [1, 1, 2],
        "hits": [1, 2],
        "hits_index": [2, 2, 2],
    }


def test_a_wide_stream_makes_a_small_file(path):
    row = {f"c{i}": float(i) for i in range(500)}
    with h5fast.Recorder(path, {"t": Column.like(row)}) as run:
        run["t"].append(row)
        run["t"].append(row)
    assert path.stat().st_size < 10e6
    same(read(path, "t/c499"), [499, 499])

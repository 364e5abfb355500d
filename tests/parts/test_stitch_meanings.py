"""`stitch` never shows a part's rows as something that they are not: units, links and ragged columns."""

import h5py
import numpy as np
import pytest
from support import dumped, read, same, snapshot
from writers import record

import h5fast
from h5fast import Column, Recorder, stitch

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def parts_with(folder, *attributes):
    paths = [folder / f"part{i}.h5" for i in range(len(attributes))]
    for part, own in zip(paths, attributes, strict=True):
        with h5py.File(part, "w") as file:
            file.create_dataset("x", data=[1, 2], maxshape=(None,)).attrs.update(own)
    return paths


@pytest.mark.parametrize(
    ("key", "first", "second"),
    [
        ("units", "seconds since 2024-01-01", "seconds since 2024-01-02"),
        ("units", np.bytes_("mV"), "MV"),
        ("unit", "volts", "amperes"),
        ("calendar", "noleap", "360_day"),
        ("scale_factor", 0.1, 0.1000001),
        ("scale_factor", None, 2),
        ("add_offset", [273.15], None),
        ("conversion", 1e-6, 1e-3),
        ("_FillValue", -1, -999),
        ("missing_value", 2**62, 2**62 + 1),
        ("flag_values", [0, 1], [0, 1, 2]),
        ("_Unsigned", "true", None),
    ],
)
def test_parts_whose_values_mean_different_things_are_refused(path, tmp_path, key, first, second):
    attributes = [{} if value is None else {key: value} for value in (first, first, second)]
    with pytest.raises(ValueError, match=rf"part2\.h5: expected {key} .* for 'x', as in .*part0\.h5"):
        stitch(path, parts_with(tmp_path, *attributes))
    assert not path.exists()


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"units": "m", "long_name": "a"}, {"units": np.bytes_("m "), "long_name": "b"}),
        ({"units": ["µm"]}, {"units": "µm"}),
        ({"scale_factor": np.float32(0.1), "add_offset": 0.0}, {"scale_factor": [0.1]}),
        ({"_FillValue": np.nan}, {"_FillValue": np.array(np.nan, ">f4")}),
        ({"missing_value": np.int8(-1)}, {"missing_value": -1.0}),
        ({"units": h5py.Empty("S1")}, {}),
    ],
)
def test_the_same_meaning_in_another_form(path, tmp_path, first, second):
    stitch(path, parts_with(tmp_path, first, second))
    assert read(path).tolist() == [1, 2, 1, 2]


@pytest.mark.parametrize(
    ("first", "others"), [({"units": "m"}, {}), ({}, {"units": "m"}), ({"start": 1}, {"start": 2})]
)
def test_a_meaning_that_may_differ_gets_one_warning(path, tmp_path, first, others):
    with pytest.warns(RuntimeWarning, match=rf"part1\.h5: expected {min(first | others)}") as caught:
        stitch(path, parts_with(tmp_path, first, others, others))
    assert [each.filename for each in caught if each.category is RuntimeWarning] == [__file__] and len(read(path)) == 6


def test_times_of_one_unit_are_joined_and_of_two_refused(path, tmp_path):
    for name, unit in zip("abc", ["s", "s", "ms"], strict=True):
        record(tmp_path / name, [np.datetime64(5, "s")], streams={"x": Column((), f"M8[{unit}]")})
    stitch(path, [tmp_path / "a", tmp_path / "b"])
    with h5py.File(path) as file:
        assert (file["x"][()].tolist(), file["x"].attrs["units"]) == ([5, 5], "seconds since 1970-01-01")
    with pytest.raises(ValueError, match="milliseconds"):
        stitch(path, [tmp_path / "a", tmp_path / "c"])


def test_a_column_that_is_a_link_in_one_part_is_refused(path, tmp_path):
    parts = parts_with(tmp_path, {}, {}, {})
    with h5py.File(parts[1], "r+") as file:
        file.move("x", "y")
        file["x"] = h5py.ExternalLink("part2.h5", "x")
    with pytest.raises(ValueError, match=r"part1\.h5: 'x' is a link into .*part2\.h5"):
        stitch(path, parts[:2])


def test_columns_that_are_links_in_every_part_are_named(path, tmp_path):
    *parts, left, right = parts_with(tmp_path, {}, {}, {}, {})
    for part, other in zip(parts, (left, right), strict=True):
        with h5py.File(part, "r+") as file:
            file["frames"], file["shared"] = h5py.ExternalLink(other.name, "x"), h5py.ExternalLink(left.name, "x")
    with pytest.warns(RuntimeWarning, match=r"^\['frames'\] are links"):
        stitch(path, parts)


def test_a_virtual_dataset_that_grows_with_its_source_is_kept_as_metadata_and_refused_as_a_column(path, tmp_path):
    def add_view(file):
        layout, endless = h5py.VirtualLayout((3,), "i8", maxshape=(None,)), slice(h5py.h5s.UNLIMITED)
        layout[endless] = h5py.VirtualSource("source.h5", "x", (3,), maxshape=(None,))[endless]
        file.create_virtual_dataset("view", layout)

    record(tmp_path / "source.h5", range(7))
    record(tmp_path / "a.h5", [1, 2], setup=add_view, rows_per_file=1)
    stitch(path, [tmp_path / "a.h5"])
    assert (read(path).tolist(), read(path, "view").tolist()) == ([1, 2], [*range(7)])
    with h5py.File(tmp_path / "b.h5", "w") as file:
        add_view(file)
    with pytest.raises(ValueError, match="'view' is virtual and has no limit"):
        stitch(path, [tmp_path / "b.h5"])
    with pytest.raises(ValueError, match="'view' is virtual"):
        next(h5fast.follow(tmp_path / "b.h5", "view"))


RAGGED = {
    "hits": Column((None, 2), ">i2", index="ends", attrs={"units": "px"}),
    "weights": Column((None,), "f4", index="ends"),
    "note": Column((), str, compression="gzip"),
    "n": Column((), "i8"),
}


def record_ragged(path, numbers, **options):
    def setup(file):
        file["alias"] = file["t/ends"]
        file["t/ends"].attrs["target"] = file["t/hits"].ref

    with Recorder(path, {"t": RAGGED}, setup=setup, **options) as run:
        for n in numbers:
            run["t"].append([[n, -n]] * (n % 4), [n / 2] * (n % 4), "é" * (n % 3), n)
    return path


def check_ragged(path, numbers):
    with h5py.File(path) as file:
        table = file["t"]
        assert table["n"][()].tolist() == [*numbers]
        assert table["ends"][()].tolist() == np.cumsum([n % 4 for n in numbers]).tolist()
        assert table["hits"][()].tolist() == [[n, -n] for n in numbers for _ in range(n % 4)]
        assert table["weights"][()].tolist() == [n / 2 for n in numbers for _ in range(n % 4)]
        assert table["note_index"][()].tolist() == np.cumsum([2 * (n % 3) for n in numbers]).tolist()
        assert table["note"][()].tobytes().decode() == "".join("é" * (n % 3) for n in numbers)
        assert (table["ends"].dtype, table["hits"].dtype, table["hits"].attrs["units"]) == ("u8", ">i2", "px")
        assert file["alias"] == table["ends"] and file[table["ends"].attrs["target"]] == table["hits"]
    recovery = h5fast.recover(path)
    assert (recovery.rows["t/ends"], recovery.repairs) == (len(numbers), [])


@pytest.fixture
def short_steps(monkeypatch):
    monkeypatch.setattr("h5fast._parts.stitch_ragged.STEP_ROWS", 16)
    monkeypatch.setattr("h5fast._parts.stitch_ragged.BLOCK_BYTES", 100)


@pytest.mark.parametrize("options", [{}, {"rows_per_file": 25}])
def test_ragged_columns_end_to_end(path, tmp_path, short_steps, options):
    shares = [range(0), range(41), range(0), range(41, 42), range(42, 60)]
    parts = [record_ragged(tmp_path / f"p{i}.h5", share, **options) for i, share in enumerate(shares)]
    stitch(path, parts)
    check_ragged(path, range(60))
    stitch(tmp_path / "twice.h5", [path, record_ragged(tmp_path / "more.h5", range(60, 70))])
    check_ragged(tmp_path / "twice.h5", range(70))
    same(dumped(tmp_path / "twice.h5", "t/ends", "u8"), np.cumsum(np.arange(70) % 4))


@pytest.mark.parametrize(("count", "block"), [(0, 1), (1, 1), (59, 1), (60, 1), (61, 1), (61, 4), (61, 25)])
@pytest.mark.sliced(3)
def test_ragged_columns_interleaved(path, tmp_path, short_steps, count, block):
    shares = [[n for n in range(count) if n // block % 3 == i] for i in range(3)]
    parts = [record_ragged(tmp_path / f"p{i}.h5", share, rows_per_file=15) for i, share in enumerate(shares)]
    stitch(path, parts, interleave=block)
    check_ragged(path, range(count))


def test_some_parts_of_a_run_that_rolled_over(path, tmp_path):
    record_ragged(tmp_path / "long.h5", range(40), rows_per_file=10)
    stitch(path, [tmp_path / "long_000003.h5", tmp_path / "long_000001.h5"])
    check_ragged(path, [*range(30, 40), *range(10, 20)])


@pytest.mark.parametrize("interleave", [False, True])
@pytest.mark.parametrize("ends", [[3, 2, 4], [1, 2, 3], [1, 2, 5]])
def test_a_damaged_index_is_refused(path, tmp_path, interleave, ends):
    for name in "ab":
        record(tmp_path / name, ["a", "b", "cd"], streams={"x": Column((), str)})
    stitch(path, [tmp_path / "a"])
    with h5py.File(tmp_path / "b", "r+") as file:
        file["x_index"][:] = ends
    before = snapshot(tmp_path)
    with pytest.raises(ValueError, match="b: expected '/x_index' to rise to the 4 values"):
        stitch(path, [tmp_path / "a", tmp_path / "b"], interleave=interleave)
    assert snapshot(tmp_path) == before


def test_text_and_blobs_are_not_joined(path, tmp_path):
    record(tmp_path / "a", ["a"], streams={"x": Column((), str)})
    record(tmp_path / "b", [b"\xff"], streams={"x": Column((), bytes)})
    with pytest.raises(ValueError, match=r"b: expected text with the index 'x_index' for 'x', .* got bytes"):
        stitch(path, [tmp_path / "a", tmp_path / "b"])

import os

import h5py
import numpy as np
import pytest
from h5py import h5t
from support import background, dumped, read, same, snapshot
from writers import LIVE, record

import h5fast
from h5fast import Column, stitch
from h5fast._os import device


def parts_of(folder, *rows, **options):
    paths = [folder / f"wrïter {i}%.h5" for i in range(len(rows))]
    for i, (path, own) in enumerate(zip(paths, rows, strict=True)):
        record(path, own, setup=lambda file, i=i: file.attrs.create("writer", i), **options)
    return paths


def test_metadata_in_the_newest_format_is_copied(tmp_path):
    parts, mask = [tmp_path / "a.h5", tmp_path / "b.h5"], np.arange(12).reshape(3, 4)
    for number, part in enumerate(parts):
        with h5py.File(part, "w", libver="latest") as file:
            file.create_dataset("x", data=[number], dtype="i8", maxshape=(None,))
            file.create_dataset("mask", data=mask, compression="gzip")
    stitch(tmp_path / "all.h5", parts)
    same(read(tmp_path / "all.h5", "mask"), mask)
    assert read(tmp_path / "all.h5").tolist() == [0, 1]


def test_end_to_end_from_another_folder(tmp_path):
    for name in ("before/parts", "before/all"):
        (tmp_path / name).mkdir(parents=True)
    stitch(tmp_path / "before/all/all.h5", parts_of(tmp_path / "before/parts", [1, 2], [], [3]))
    master = (tmp_path / "before").rename(tmp_path / "after") / "all/all.h5"
    with h5py.File(master) as file:
        assert (file["x"][()].tolist(), file.attrs["writer"]) == ([1, 2, 3], 0)
    same(dumped(master, "x", "i8"), [1, 2, 3])
    assert h5fast.recover(master) == h5fast.Recovery({"x": 3}, [])
    (tmp_path / "after/parts/wrïter 2%.h5").unlink()
    with pytest.raises(FileNotFoundError, match="wrïter 2%"):
        h5fast.recover(master)


@pytest.mark.parametrize("count", [0, 1, 7, 8, 9])
@pytest.mark.parametrize("options", [{}, {"rows_per_file": 2}])
def test_interleaved(path, tmp_path, count, options):
    rows = np.arange(2 * count).reshape(-1, 2)
    parts = parts_of(tmp_path, *(rows[i::3] for i in range(3)), streams={"x": Column(2, "i8")}, **options)
    stitch(str(path), iter(parts), interleave=True)
    same(read(path), rows)


def test_files_of_plain_h5py(path, tmp_path):
    for growing in (True, False):
        parts = [tmp_path / f"{growing}{i}.h5" for i in range(2)]
        for i, part in enumerate(parts):
            with h5py.File(part, "w") as file:
                file.create_dataset("x", data=[i, i], dtype="<>"[i] + "i4", maxshape=(None,) if growing else None)
                file["calibration"], file["title"] = [10 + i], "scan"
        stitch(path, parts)
        assert read(path).tolist() == [0, 0, 1, 1]
        assert read(path, "calibration").tolist() == ([10] if growing else [10, 11])


@pytest.mark.parametrize(
    ("streams", "rows", "message"),
    [
        ({"x": Column((), "f8")}, [1], "expected type int64"),
        ({"x": Column(2, "i8")}, [[1, 2]], "expected row shape"),
        ({"x": Column((), "i8"), "y": Column()}, [1], "'y'"),
        ({"x": Column((), "i8")}, [1, 2, 3, 4], "expected 3 or 2 rows"),
        ({"x": Column((), "i8")}, [1], "expected 3 or 2 rows"),
    ],
)
def test_parts_that_do_not_fit_are_named(path, tmp_path, streams, rows, message):
    record(tmp_path / "odd.h5", rows, streams=streams)
    with pytest.raises(ValueError, match=f"odd.h5.*{message}"):
        stitch(path, [*parts_of(tmp_path, [1, 2, 3]), tmp_path / "odd.h5"], interleave=True)
    assert not path.exists()


def plain_parts(folder, *types, **options):
    paths = [folder / f"part{i}.h5" for i in range(len(types))]
    for part, dtype in zip(paths, types, strict=True):
        with h5py.File(part, "w") as file:
            if isinstance(dtype, h5t.TypeID):
                dtype.commit(file.id, b"type")
                dtype = file["type"]
            file.create_dataset("x", (1,), dtype, maxshape=(None,), **options)
    return paths


def twelve_bits():
    narrow = h5t.STD_U16LE.copy()
    narrow.set_precision(12)
    return narrow


@pytest.mark.parametrize(
    ("narrow", "wide"),
    [
        (twelve_bits, lambda: "u2"),
        (lambda: [("v", h5py.vlen_dtype("i2"))], lambda: [("v", h5py.vlen_dtype("i4"))]),
        (lambda: [("e", h5py.enum_dtype({"a": 0}))], lambda: [("e", h5py.enum_dtype({"a": 0, "b": 1}))]),
    ],
    ids=["precision", "variable length", "enum"],
)
def test_the_first_parts_type_must_hold_the_others(path, tmp_path, narrow, wide):
    with pytest.raises(ValueError, match=r"part1\.h5.*another precision"):
        stitch(path, plain_parts(tmp_path, narrow(), wide()))
    stitch(path, plain_parts(tmp_path, wide(), narrow()))
    with h5py.File(path) as file:
        assert len(file["x"]) == 2


@pytest.mark.parametrize(
    "types",
    [
        ([("s", "S4")], [("s", h5py.string_dtype("utf-8", 4))]),
        [h5py.opaque_dtype(np.dtype(f"{order}M8[s]")) for order in "<>"],
    ],
)
def test_types_that_hdf5_cannot_convert(path, tmp_path, types):
    with pytest.raises(ValueError, match=r"part1\.h5.*expected type"):
        stitch(path, plain_parts(tmp_path, *types))


def test_a_dataset_that_is_full_in_the_first_part(path, tmp_path):
    parts = plain_parts(tmp_path, "i4", "i4")
    for part, rows in zip(parts, ([1, 2], [3]), strict=True):
        with h5py.File(part, "r+") as file:
            file.create_dataset("bounded", data=rows, maxshape=(2,))
    stitch(path, parts)
    assert read(path, "bounded").tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("labels", "images", "warns"),
    [((3, 3), (3, 3), True), ((3, 2), (3, 2), True), ((3, 2), (3, 3), False), ((3,), (3,), False)],
    ids=["full", "made to measure", "as long in one part only", "one part"],
)
def test_a_column_that_passes_for_metadata_is_named(path, tmp_path, recwarn, labels, images, warns):
    parts = [tmp_path / f"part{i}.h5" for i in range(len(labels))]
    for part, label_rows, image_rows in zip(parts, labels, images, strict=True):
        with h5py.File(part, "w") as file:
            file.create_dataset("label", data=range(label_rows), maxshape=(None,))
            file["images"], file["mask"] = np.ones((image_rows, 2)), np.ones(5)
    stitch(path, parts)
    assert (len(read(path, "label")), len(read(path, "images"))) == (sum(labels), images[0])
    caught = [each for each in recwarn if each.category is not DeprecationWarning]  # h5py 3.8 gets some from numpy
    assert [("['images']" in str(each.message), each.filename) for each in caught] == [(True, __file__)] * warns


def test_a_column_that_the_first_part_lacks_is_named(path, tmp_path):
    parts = plain_parts(tmp_path, "i4", "i4")
    with h5py.File(parts[1], "r+") as file:
        file.create_dataset("late", data=[1], maxshape=(None,))
        file["summary"] = [1, 2]
    with pytest.warns(RuntimeWarning, match=r"part0\.h5 lacks \['late'\]"):
        stitch(path, parts)
    assert len(read(path)) == 2


def test_metadata_that_names_other_files_from_another_folder(path, tmp_path):
    (folder := tmp_path / "parts").mkdir()
    with h5py.File(folder / "gains.h5", "w") as file:
        file["gains"] = [1, 2, 3]
    parts = plain_parts(folder, "i4", "i4", track_order=True)
    with h5py.File(parts[0], "r+") as file:
        layout = h5py.VirtualLayout((3,), "i8")
        layout[:] = h5py.VirtualSource("gains.h5", "gains", (3,))
        file.create_virtual_dataset("virtual", layout)
        file["relative"] = h5py.ExternalLink("gains.h5", "gains")
        file["absolute"] = h5py.ExternalLink(folder / "gains.h5", "gains")
        file["µm".encode("latin-1")] = [1, 2, 3]
        file["x"].attrs.update(z=1, a=2)
    stitch(path, parts, interleave=True)
    with h5py.File(path) as file:
        same([file[name][()] for name in ("virtual", "relative", "absolute", b"\xb5m")], [[1, 2, 3]] * 4)
        assert list(file["x"].attrs) == ["z", "a"]


def test_nothing_of_value_is_overwritten(path, tmp_path):
    a, b, c = parts_of(tmp_path, [1], [2], [3])
    stitch(path, [a, b])
    os.link(a, tmp_path / "link.h5")
    before = snapshot(tmp_path)
    for target, parts, error in [
        (a, [a, b], ValueError),
        (tmp_path / "link.h5", [a, b], ValueError),
        (a, [path, c], ValueError),
        (c, [a, b], FileExistsError),
        (path, [a, a], ValueError),
        (path, [], ValueError),
        (path, a, TypeError),
        (path, [tmp_path / "absent.h5"], FileNotFoundError),
    ]:
        with pytest.raises(error):
            stitch(target, parts)
    assert snapshot(tmp_path) == before


def test_parts_must_be_closed(path, tmp_path):
    with background(LIVE, path, {}), pytest.raises(h5fast.FileBusyError):
        stitch(tmp_path / "all.h5", [path])
    with pytest.raises(ValueError, match="recover"):
        stitch(tmp_path / "all.h5", [path])
    h5fast.recover(path)
    stitch(tmp_path / "all.h5", [path])
    same(np.concatenate(list(h5fast.follow(tmp_path / "all.h5", "x"))), read(path))


def test_the_parts_are_on_the_device_before_the_master_has_its_name(path, tmp_path, monkeypatch):
    (folder := tmp_path / "parts").mkdir()
    parts, calls = plain_parts(folder, "i4", "i4"), []
    for name in ("sync", "sync_path", "sync_folder"):
        monkeypatch.setattr(device, name, lambda what: calls.append((os.stat(what).st_ino, path.exists())))
    stitch(path, parts)
    expected = [(each, False) for each in (*parts, folder, path)] + [(tmp_path, True)]
    assert calls == [(each.stat().st_ino, published) for each, published in expected]


@pytest.mark.parametrize("block", [2, 3, 50])
@pytest.mark.parametrize("count", [0, 1, 6, 17, 18, 20])
def test_a_number_interleaves_by_blocks(path, tmp_path, count, block):
    rows = np.arange(2 * count).reshape(-1, 2)
    shares = [rows[np.arange(count) // block % 3 == i] for i in range(3)]
    stitch(path, parts_of(tmp_path, *shares, streams={"x": Column(2, "i8")}), interleave=block)
    same(read(path), rows)
    assert h5fast.recover(path) == h5fast.Recovery({"x": count}, [])


def test_blocks_that_cannot_have_been_dealt_are_refused(path, tmp_path):
    parts = parts_of(tmp_path, [0, 1, 4], [2, 3, 5])
    with pytest.raises(ValueError, match="expected 2 rows in 'x' to interleave, got 3"):
        stitch(path, parts, interleave=2)
    for wrong in (-1, 1.5, "yes"):
        with pytest.raises((TypeError, ValueError), match="interleave"):
            stitch(path, parts, interleave=wrong)


@pytest.mark.parametrize("interleave", [False, True])
@pytest.mark.parametrize("options", [{}, {"rows_per_file": 1}])
def test_a_part_may_be_resumed_but_not_replaced(path, tmp_path, interleave, options):
    parts = parts_of(tmp_path, [1, 2], [3, 4], **options)
    stitch(path, parts, interleave=interleave)
    record(parts[0], [7], mode="a", **options)
    assert read(path).tolist() == ([1, 3, 2, 4] if interleave else [1, 2, 3, 4])
    assert h5fast.recover(path) == h5fast.Recovery({"x": 4}, [])
    record(parts[1], [5, 6], mode="w", **options)
    with pytest.raises(OSError, match=r"1%\.h5 was replaced"):
        h5fast.recover(path)


def test_a_part_of_plain_h5py_may_grow_but_not_be_replaced(path, tmp_path):
    parts = plain_parts(tmp_path, "i4", "i4")
    stitch(path, parts)
    with h5py.File(parts[0], "r+") as file, h5fast.Appender(file["x"]) as appender:
        appender.append(5)
    assert (read(path).tolist(), h5fast.recover(path).repairs) == ([0, 0], [])
    with h5py.File(parts[1], "w") as file:
        file["x"] = np.array([9], "i4")
    with pytest.raises(OSError, match=r"part1\.h5 was replaced"):
        h5fast.recover(path)


def test_datasets_that_were_added_to_each_run(path, tmp_path):
    parts = [tmp_path / "a.h5", tmp_path / "b.h5"]
    for i, (part, values) in enumerate(zip(parts, ([1, 2], [3, 4]), strict=True)):
        with h5fast.Recorder(part, {"scan": {"x": Column()}}) as run:
            run["scan"].extend(x=values)
        with h5py.File(part, "r+") as file:
            file["analysis/doubled"], file["scan/flags"] = 2 * file["scan/x"][()], [0, 0]
            file.create_dataset("events", data=[i] * (3 + i), maxshape=(None,))
            file["peaks"], file["mask"], file["alias"] = [i] * 5, [1] * 5, file["scan/x"]
    with pytest.warns(RuntimeWarning, match=r"^\['peaks'\] belong to no stream"):
        stitch(path, parts)
    expected = {"analysis/doubled": [2, 4, 6, 8], "scan/flags": [0] * 4, "events": [0] * 3 + [1] * 4}
    expected |= {"mask": [1] * 5, "alias": [1, 2, 3, 4]}
    assert {name: read(path, name).tolist() for name in expected} == expected


@pytest.mark.parametrize(
    ("second", "refusal"),
    [
        ({}, None),
        ({"column": "watts"}, "non_index_axes"),
        ({"sites": "xyy"}, "same categories"),
        ({"zone": "Asia/Tokyo"}, "info"),
        ({"format": "fixed"}, "format='table'"),
    ],
)
def test_tables_of_pandas(path, tmp_path, second, refusal):
    pytest.importorskip("tables")
    pd = pytest.importorskip("pandas")

    def write(part, start, column="volts", sites="aba", zone="UTC", format="table"):
        index = pd.date_range("2025-01-01", periods=6, tz=zone)[start : start + 3]
        frame = pd.DataFrame({column: np.arange(3.0) + start, "n": [1, 2, 3]}, index=index)
        if format == "table":
            frame["site"] = pd.Categorical(list(sites))
        frame.to_hdf(part, key="log", format=format, **{"data_columns": ["n"]} if format == "table" else {})
        return frame

    parts = [tmp_path / "a.h5", tmp_path / "b.h5"]
    frames = [write(parts[0], 0, format=second.get("format", "table")), write(parts[1], 3, **second)]
    if refusal:
        with pytest.raises(ValueError, match=refusal):
            stitch(path, parts)
        return
    with pytest.warns(RuntimeWarning, match="allow_external_data=True"):
        stitch(path, parts)
    with pd.HDFStore(path, "r", allow_external_data=True) as store:
        assert store.select("log").to_csv() == pd.concat(frames).to_csv()
        assert store.select("log", where="n >= 3").to_csv() == pd.concat(frames)[2::3].to_csv()


def replace_stream(part, **options):
    with h5fast.Recorder(part, mode="a", **options) as run:
        with run.edit() as file:
            del file["x"]
        run.add("x", Column((), "i8")).extend(range(50, 60))


@pytest.mark.parametrize(
    ("options", "change"),
    [
        ({}, replace_stream),
        ({"rows_per_file": 2}, replace_stream),
        ({"rows_per_file": 2, "keep_files": 2}, lambda part, **options: record(part, range(4, 8), "a", **options)),
        ({}, lambda part: record(part, range(50, 60), "w")),
    ],
    ids=["a new stream", "a new stream under rollover", "old rows removed", "a new run"],
)
def test_no_reader_shows_other_rows_of_a_part_than_those_that_were_stitched(path, tmp_path, options, change):
    stitch(path, parts := parts_of(tmp_path, range(4), **options))
    change(parts[0], **options)
    with pytest.raises(OSError, match="stitch the parts again"), h5fast.read(path, "x") as rows:
        rows[:]
    with pytest.raises(OSError, match="stitch the parts again"), h5fast.File(path) as file:
        file["x"][1]
    with pytest.raises(OSError, match="stitch the parts again"):
        h5fast.recover(path)

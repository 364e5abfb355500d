import os

import h5py
import numpy as np
import pytest
from support import background, dumped, read, same, snapshot
from writers import LIVE, record

import h5fast
from h5fast import Column, stitch


def parts_of(folder, *rows, **options):
    paths = [folder / f"wrïter {i}%.h5" for i in range(len(rows))]
    for i, (path, own) in enumerate(zip(paths, rows, strict=True)):
        record(path, own, setup=lambda file, i=i: file.attrs.create("writer", i), **options)
    return paths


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
    with pytest.raises(ValueError, match="virtual"):
        next(h5fast.follow(tmp_path / "all.h5", "x"))

"""The datasets that `create_dataset` makes, finds and refuses."""

import pytest
from support import read

import h5fast


@pytest.mark.parametrize(
    ("shape", "dtype", "options", "chunks"),
    [
        ((), "f8", {}, (8192,)),
        (5, "i4", {}, (4096, 5)),
        ([28, 28], "u1", {"max_rows": 10}, (10, 28, 28)),
        ((1024, 1024), "u2", {}, (1, 1024, 1024)),
        ((4,), "f8", {"chunk_rows": 3}, (3, 4)),
        ((4,), "f8", {"chunks": (3, 2)}, (3, 2)),
    ],
)
def test_chunks_of_new_datasets(file, shape, dtype, options, chunks):
    assert h5fast.create_dataset(file, "x", shape, dtype, **options).chunks == chunks


def test_a_short_run_makes_a_small_file(file, path):
    h5fast.create_dataset(file, "x").append(1)
    file.close()
    assert path.stat().st_size < 80_000 and read(path).tolist() == [1]


def test_exist_ok(file):
    h5fast.create_dataset(file, "x", 2, "i4", chunk_rows=3, compression="gzip").append([1, 2])
    assert len(h5fast.create_dataset(file, "x", 2, "i4", exist_ok=True)) == 1
    assert len(h5fast.create_dataset(file, "x", 2, "i4", compression="gzip", exist_ok=True)) == 1
    with pytest.raises(ValueError, match="exists"):
        h5fast.create_dataset(file, "x", 2, "i4")
    for change, what in [
        ({"row_shape": 3}, "row shape"),
        ({"dtype": "i8"}, "type"),
        ({"max_rows": 9}, "maxshape"),
        ({"chunk_rows": 4}, "chunks"),
        ({"compression": "lzf"}, "filters"),
    ]:
        with pytest.raises(ValueError, match=f"'/x': expected {what}"):
            h5fast.create_dataset(file, "x", **{"row_shape": 2, "dtype": "i4", **change}, exist_ok=True)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"row_shape": (1,) * 32}, ValueError, "31 axes"),
        ({"row_shape": (2**16, 2**16)}, ValueError, "4294967295 bytes"),
        ({"chunk_rows": 2**29}, ValueError, "4294967295 bytes"),
        ({"row_shape": (0,)}, ValueError, "row_shape"),
        ({"row_shape": (None, 5)}, TypeError, "row_shape"),
        ({"dtype": "U5"}, TypeError, "string_dtype"),
        ({"maxshape": (None,)}, TypeError, "maxshape"),
        ({"max_rows": 0}, ValueError, "max_rows"),
    ],
)
def test_datasets_that_cannot_be_made(file, options, error, message):
    with pytest.raises(error, match=message):
        h5fast.create_dataset(file, "x", **options)
    assert "x" not in file


def test_the_highest_rank(file):
    dataset = h5fast.create_dataset(file, "x", (1,) * 30 + (2,), "i1", chunk_rows=2)
    dataset.extend([[1, 2], [3, 4], [5, 6]])
    assert dataset[()].ravel().tolist() == [1, 2, 3, 4, 5, 6]

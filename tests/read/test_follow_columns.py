"""What `follow` reads: chosen columns, ragged rows, times, links and tiny chunks."""

import threading

import h5py
import numpy as np
import pytest
from support import python, same
from systems import PROC, SANITIZED
from writers import ROLLING, record

from h5fast import Column, Recorder, follow

EXPERIMENT = {
    "hits": Column((None, 2), "f4", index="ends", chunk_rows=16),
    "when": Column((None,), "M8[ms]", index="ends"),
    "note": Column((), str, compression="gzip"),
    "blob": Column((), bytes),
    "time": Column((), "M8[ns]"),
    "span": Column((), "m8[s]"),
}


def experiment_row(i):
    return {
        "hits": np.full((i % 4, 2), i, "f4"),
        "when": np.arange(i, i + i % 4).astype("M8[ms]"),
        "note": "é\0" * (i % 3),
        "blob": bytes([i % 256, 0]) * (i % 2),
        "time": np.datetime64("NaT" if i == 5 else i, "ns"),
        "span": np.timedelta64(i, "s"),
    }


def check_experiment(batches, numbers):
    rows = [dict(zip(batch, row, strict=True)) for batch in batches for row in zip(*batch.values(), strict=True)]
    assert [repr(row) for row in rows] == [repr(experiment_row(i)) for i in numbers]


def whole(batches):
    batches = list(batches)
    return {key: np.concatenate([batch[key] for batch in batches]).tolist() for key in batches[0]}


@ROLLING
@pytest.mark.parametrize("start", [0, 70, 141, -3])
def test_ragged_rows_text_and_times(path, rolling, start):
    for mode, numbers in (("x", range(100)), ("a", range(100, 200))):
        with Recorder(path, {"t": EXPERIMENT}, mode, **rolling) as run:
            for i in numbers:
                run["t"].append(**experiment_row(i))
    batches = list(follow(path, "t", start=start))
    check_experiment(batches, range(200)[start:])
    assert [str(column.dtype) for column in batches[0].values()] == ["object"] * 4 + [
        "datetime64[ns]",
        "timedelta64[s]",
    ]
    assert np.concatenate(list(follow(path, "t/note", start=start))).tolist() == whole(batches)["note"]


@ROLLING
def test_ragged_rows_while_they_are_written(path, rolling):
    batches = []
    thread = threading.Thread(target=batches.extend, args=[follow(path, "t", timeout=60)])
    with Recorder(path, {"t": EXPERIMENT}, **rolling) as run:
        thread.start()
        for i in range(600):
            run["t"].append(**experiment_row(i))
            if i % 7 == 0:
                run.flush()
    thread.join()
    check_experiment(batches, range(600))


def test_rows_of_equal_length_are_still_an_array_of_arrays(path):
    record(path, [[1, 2], [3, 4]], streams={"x": Column((None,), "i2")})
    [batch] = follow(path, "x")
    assert (batch.shape, batch.dtype, batch[1].dtype, batch[1].tolist()) == ((2,), object, "i2", [3, 4])


def test_batches_of_ragged_rows_are_bounded(path):
    sizes = [3, 3, 3, 20, 0, 1]
    record(path, [bytes(size * 2**20) for size in sizes], streams={"x": Column((), bytes, compression="lzf")})
    assert [[len(row) >> 20 for row in batch] for batch in follow(path, "x")] == [[3, 3], [3], [20], [0, 1]]
    record(path, [""] * 200_000, "w", streams={"x": Column((), str)})
    lengths = [len(batch) for batch in follow(path, "x")]
    assert sum(lengths) == 200_000 and max(lengths) < 2**16


@pytest.mark.parametrize(("ends", "message"), [([2, 1, 6], "decrease"), ([2, 4, 7], "fewer values")])
def test_a_damaged_index_is_an_error(path, monkeypatch, ends, message):
    monkeypatch.setattr("h5fast._read.follow.RETRY_SECONDS", 0)
    record(path, ["ab", "cd", "ef"], streams={"x": Column((), str)})
    with h5py.File(path, "r+") as file:
        file["x_index"][:] = ends
    with pytest.raises(OSError, match=message):
        list(follow(path, "x"))


@ROLLING
def test_columns_names_those_to_read(path, rolling):
    with Recorder(path, {"t": EXPERIMENT, "x": Column()}, **rolling) as run:
        for i in range(100):
            run["t"].append(**experiment_row(i))
    everything = whole(follow(path, "t", columns=None))
    for columns, keys in [(iter(["span", "note"]), ["span", "note"]), ("blob", ["blob"])]:
        assert list(whole(follow(path, "t", columns=columns)).items()) == [(key, everything[key]) for key in keys]
    with pytest.raises(KeyError, match=r"no column 'ends'; it has \['hits'"):
        next(follow(path, "t", columns=["ends"]))
    with pytest.raises(KeyError, match="single dataset"):
        next(follow(path, "x", columns=["x"]))
    for columns, error in [([], ValueError), ([0], TypeError), (3, TypeError), (b"note", TypeError)]:
        with pytest.raises(error, match="columns"):
            follow(path, "t", columns=columns)


def test_a_column_that_is_left_out_is_not_read(path):
    with Recorder(path, {"t": {"a": Column((), "i8"), "b": Column((), "i8", fletcher32=True)}}) as run:
        run["t"].append(1, 0x1122334455667788)
    path.write_bytes(path.read_bytes().replace(bytes.fromhex("8877665544332211"), bytes(8)))
    with h5py.File(path) as file, pytest.raises(OSError):
        file["t/b"][()]
    assert whole(follow(path, "t", columns=["a"])) == {"a": [1]}


@ROLLING
def test_other_names_of_streams_and_columns(path, rolling):
    def setup(file):
        file["plot/counts"], file["plot/title"] = file["t/a"], "a scan"
        file["plot/axis"], file["soft"], file["hard"] = h5py.SoftLink("/t/b"), h5py.SoftLink("t"), file["t"]

    with Recorder(path, {"t": {"a": Column((), "i8"), "b": Column((), str)}}, setup=setup, **rolling) as run:
        run["t"].extend(a=range(100), b=["x"] * 100)
    assert np.concatenate(list(follow(path, "plot/counts"))).tolist() == [*range(100)]
    assert whole(follow(path, "plot")) == {"counts": [*range(100)], "axis": ["x"] * 100}
    assert whole(follow(path, "soft")) == whole(follow(path, "hard")) == whole(follow(path, "t"))
    with pytest.raises(KeyError, match="no stream 'plot/title'"):
        next(follow(path, "plot/title"))


@ROLLING
@pytest.mark.parametrize("name", ["linked", "root/x", "soft", "twice"])
def test_a_link_into_another_file(path, tmp_path, rolling, name):
    (tmp_path / "data").mkdir()
    record(tmp_path / "data/other.h5", range(100, 200), **rolling)
    with h5py.File(path, "w") as file:
        file["x"] = np.arange(5)
        file["linked"], file["root"] = (h5py.ExternalLink("data/other.h5", each) for each in ("/x", "/"))
        file["soft"], file["twice"] = h5py.SoftLink("/root/x"), h5py.ExternalLink(path.name, "linked")
    assert np.concatenate(list(follow(path, name))).tolist() == [*range(100, 200)]


def test_links_that_cannot_be_followed(path, tmp_path, monkeypatch):
    monkeypatch.setattr("h5fast._read.follow.RETRY_SECONDS", 0)
    record(tmp_path / "other.h5", range(3), setup=lambda file: file.update(gain=[1, 2]))
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=[7, 8, 9], maxshape=(None,))
        file["mixed/own"], file["mixed/far"] = file["x"], h5py.ExternalLink("other.h5", "x")
        file["fine/own"], file["fine/gain"] = file["x"], h5py.ExternalLink("other.h5", "gain")
        file["lost"], file["circle"] = h5py.ExternalLink("lost.h5", "x"), h5py.ExternalLink(path.name, "circle")
    with pytest.raises(ValueError, match=r"'mixed/far' is a link into .*other\.h5"):
        next(follow(path, "mixed"))
    assert whole(follow(path, "mixed", columns=["own"])) == whole(follow(path, "fine")) == {"own": [7, 8, 9]}
    with pytest.raises(FileNotFoundError, match=r"lost\.h5"):
        next(follow(path, "lost"))
    with pytest.raises((OSError, RuntimeError), match=r"too many links|link to nothing"):
        next(follow(path, "circle"))


@PROC
@pytest.mark.parametrize(("shape", "chunks"), [((30_000,), (1,)), ((2, 3, 5000), (1, 1, 1)), ((500, 90), (2, 1))])
@PROC
def test_tiny_chunks_take_little_memory(file, path, shape, chunks):
    rows = np.arange(np.prod(shape)).reshape(shape)
    dataset = file.create_dataset("x", shape, "i8", chunks=chunks)
    for block in np.array_split(np.arange(shape[-1]), 30):
        dataset[..., block[0] : block[-1] + 1] = rows[..., block]
    file.close()
    code = """
        def peak():
            with open("/proc/self/status") as status:
                return next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
        before = peak()
        np.save(sys.argv[1] + ".npy", np.concatenate(list(h5fast.follow(sys.argv[1], "x", start=1))))
        print((peak() - before) // 1024)
    """
    assert int(python(code, path).stdout) < 50 or SANITIZED
    same(np.load(f"{path}.npy"), rows[1:])


@pytest.mark.parametrize("length", [None, 3])
def test_a_netcdf_dimension_with_no_variable_is_no_column(path, length):
    netcdf = pytest.importorskip("netCDF4")
    with netcdf.Dataset(path, "w") as file:
        file.createDimension("sample", length)
        file.createVariable("depth", "f8", ("sample",))[:] = [1, 2, 3]
    (batch,) = follow(path, "/", timeout=10)
    assert {name: rows.tolist() for name, rows in batch.items()} == {"depth": [1, 2, 3]}

import gzip
import os
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest
from support import FASHION, example, need, python, read, same, snapshot
from systems import KILLED

import h5fast
from h5fast import Column
from h5fast.caffe import ShardWriter

COLUMNS = {"data": Column((512, 1, 1), "f4"), "label": Column((), "f4")}
VECTORS = np.random.default_rng(0).random((1000, 512), "f4")


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def listed(name="mydata/train.txt"):
    return Path(name).read_text().splitlines()


def write(start, stop, mode="x", **options):
    with ShardWriter("mydata/train.txt", COLUMNS, mode, **options) as shards:
        assert len(shards) == (start if mode == "a" else 0)
        shards.extend(data=VECTORS[start:stop], label=range(start, stop))


def test_the_list_names_only_finished_shards():
    with ShardWriter("./mydata/train.txt", COLUMNS, rows_per_file=4) as shards:
        assert isinstance(shards, h5fast.TableAppender)
        for i in range(10):
            assert len(listed()) == i // 4
            shards.append(data=VECTORS[i], label=i)
            shards.flush()
    assert listed() == [f"./mydata/train_00000{i}.h5" for i in range(3)]
    assert sorted(os.listdir("mydata")) == ["train.txt", *(f"train_00000{i}.h5" for i in range(3))]
    assert [read(shard, "label").tolist() for shard in listed()] == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]
    assert Path(listed()[0]).read_bytes()[8] == 0  # the superblock of HDF5 1.8 and before


def test_modes():
    write(0, 0)
    assert listed() == [] and os.listdir("mydata") == ["train.txt"]
    write(0, 250, "a", bytes_per_file=100 * 513 * 4)
    write(250, 260, "a")
    assert [len(read(shard, "data")) for shard in listed()] == [100, 100, 50, 10]
    before = snapshot("mydata")
    with pytest.raises(FileExistsError):
        write(0, 1)
    with pytest.raises(ValueError, match="row shape"):
        ShardWriter("mydata/train.txt", {**COLUMNS, "data": Column(3, "f4")}, "a")
    assert snapshot("mydata") == before
    write(0, 1, "w")
    assert sorted(os.listdir("mydata")) == ["train.txt", "train_000000.h5"]
    Path("mydata/train_000007.h5").write_text("mine")
    with pytest.raises(FileExistsError, match="train_000007"):
        write(0, 1, "w")


@pytest.mark.parametrize("mode", "aw")
@pytest.mark.parametrize("sync_interval", [1.0, None])
def test_the_flushed_rows_of_a_killed_writer_are_listed_unless_it_is_replaced(mode, sync_interval):
    code = f"""
        os.chdir(sys.argv[1])
        columns = dict(data=h5fast.Column((512, 1, 1), "f4"), label=h5fast.Column((), "f4"))
        shards = h5fast.caffe.ShardWriter("mydata/train.txt", columns, rows_per_file=4, sync_interval={sync_interval})
        shards.extend(data=np.ones((6, 512)), label=range(6)), shards.flush()
        os.kill(os.getpid(), 9)
    """
    python(code, os.getcwd(), status=KILLED)
    write(6, 10, mode, rows_per_file=4)
    write(10 if mode == "a" else 4, 10 if mode == "a" else 4, "a")
    expected = [[0, 1, 2, 3], [4, 5]] * (mode == "a") + [[6, 7, 8, 9]]
    assert [read(shard, "label").tolist() for shard in listed()] == expected
    assert len(os.listdir("mydata")) == 1 + len(expected)


def test_one_writer():
    with ShardWriter("train.txt", COLUMNS), pytest.raises(h5fast.FileBusyError):
        ShardWriter("train.txt", COLUMNS, "a")


@pytest.mark.parametrize(
    ("name", "columns", "options", "error", "message"),
    [
        ("my data/train.txt", COLUMNS, {}, ValueError, "white space"),
        ("a\tb.txt", COLUMNS, {}, ValueError, "white space"),
        ("train.txt", {"a": Column((), "?")}, {}, TypeError, "bool"),
        ("train.txt", {"a": Column((), "S3")}, {}, TypeError, "integers and floats"),
        ("train.txt", {"a": Column((), h5py.enum_dtype({"x": 1}))}, {}, TypeError, "integers and floats"),
        ("train.txt", {"a/b": Column()}, {}, ValueError, "root group"),
        ("train.txt", {"a": Column(compression="lzf")}, {}, ValueError, "gzip"),
        ("train.txt", COLUMNS, {"rows_per_file": 2**22}, ValueError, "2147483647 elements"),
    ],
)
def test_what_caffe_would_choke_on(name, columns, options, error, message):
    with pytest.raises(error, match=message):
        ShardWriter(name, columns, **options)
    assert os.listdir() == []


def through_caffe(source, count):
    """The first `count` rows that a real HDF5Data layer gives."""
    if not (interpreter := os.environ.get("H5FAST_CAFFE_PYTHON")):
        pytest.skip("set H5FAST_CAFFE_PYTHON to a Python that imports caffe")
    Path("net.prototxt").write_text(
        'layer { name: "in" type: "HDF5Data" top: "data" top: "label" '
        f'hdf5_data_param {{ source: "{source}" batch_size: {count} }} }}'
    )
    code = "import caffe, numpy; numpy.savez('out.npz', **caffe.Net('net.prototxt', caffe.TEST).forward())"
    subprocess.run([interpreter, "-c", code], check=True)
    with np.load("out.npz") as out:
        return out["data"], out["label"]


def test_real_caffe_reads_vectors():
    write(0, 1000, rows_per_file=300)
    data, labels = through_caffe("mydata/train.txt", 1000)
    same(data, VECTORS.reshape(1000, 512, 1, 1))
    same(labels, range(1000))


@pytest.mark.parametrize("reader", ["h5py", "caffe"])
@pytest.mark.sliced(2)
def test_fashion_mnist_over_several_shards(reader):
    need(FASHION.exists(), "Debian's dataset-fashion-mnist")
    sources = [FASHION / "t10k-images-idx3-ubyte.gz", FASHION / "t10k-labels-idx1-ubyte.gz"]
    example("shards.py", *sources, "mydata/train.txt")
    assert len(listed()) == 4
    if reader == "caffe":
        data, labels = through_caffe("mydata/train.txt", 10_000)
    else:
        data, labels = (np.concatenate([read(shard, name) for shard in listed()]) for name in ("data", "label"))
    images, digits = (np.frombuffer(gzip.decompress(source.read_bytes()), "u1") for source in sources)
    same(data, (images[16:] / 255).astype("f4").reshape(-1, 1, 28, 28))
    same(labels, digits[8:])

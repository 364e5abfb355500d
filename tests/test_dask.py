import os

import h5py
import numpy as np
import pytest
from support import python, read, same
from systems import CLUSTER

import h5fast

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
ROWS = np.arange(6000).reshape(1000, 6)


@pytest.mark.parametrize("scheduler", ["synchronous", "threads", "processes"])
@pytest.mark.sliced(3)
def test_arrays_of_any_blocks(tmp_path, monkeypatch, scheduler):
    monkeypatch.chdir(tmp_path)
    rows = da.from_array(ROWS, (300, 6))
    arrays = {
        "split": da.from_array(ROWS, (100, 4)),
        "group/unknown": rows[rows[:, 0] > 4000],
        "none": rows[rows[:, 0] < 0],
        "numpy": ROWS[:3, 0].astype(">f4"),
    }
    with dask.config.set(scheduler=scheduler, num_workers=2):
        h5fast.dask.to_hdf5("all.h5", arrays, compression="gzip", attrs={"units": "m"})
    for name, expected in zip(arrays, [ROWS, ROWS[667:], ROWS[:0], ROWS[:3, 0]], strict=True):
        same(read("all.h5", name), expected)
    assert all(name == "all.h5" or name.startswith("all_00") for name in os.listdir())
    with pytest.raises(FileExistsError):
        h5fast.dask.to_hdf5("all.h5", arrays)


def test_strings_in_blocks_that_split_a_row(path):
    words = ROWS[:10].astype("S").astype(h5py.string_dtype())
    h5fast.dask.to_hdf5(path, {"x": da.from_array(words, (4, 4))})
    same(read(path), words)


@pytest.mark.parametrize("blocks", [4, 200])
def test_a_failed_task_leaves_nothing(path, blocks):
    def fail(block):
        return block // int(block[0, 0] < 4000) if block.size else block

    array = da.from_array(ROWS, (1000 // blocks, 6)).map_blocks(fail, meta=ROWS[:0])
    with (
        np.errstate(all="raise"),
        dask.config.set(scheduler="synchronous"),
        pytest.raises(FloatingPointError),
    ):
        h5fast.dask.to_hdf5(path, {"x": array})
    assert os.listdir(path.parent) == []


def test_a_block_that_would_change_is_refused(path):
    lying = da.from_array(ROWS, (500, 6)).map_blocks(lambda block: block + 0.5, dtype="i8")
    with pytest.raises(ValueError, match="whole numbers"):
        h5fast.dask.to_hdf5(path, {"x": lying})
    with pytest.raises(ValueError, match=r"'x'.*shape"):
        h5fast.dask.to_hdf5(path, {"x": lying.sum()})
    assert os.listdir(path.parent) == []


@CLUSTER
@pytest.mark.long
def test_a_cluster_writes_more_blocks_than_it_may_open_files_with_retries(path):
    pytest.importorskip("distributed")
    code = """
        import dask, dask.array as da
        from distributed import Client
        if os.name == "posix":
            import resource
            resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))

        def run_each_task_twice():
            for name in ("_write_piece", "_write_part"):
                def twice(*args, function=getattr(h5fast.dask, name)):
                    function(*args)
                    open(os.path.join(os.path.dirname(os.path.dirname(args[0])), "retried"), "w").close()
                    return function(*args)
                setattr(h5fast.dask, name, twice)

        def die_once(block, marker):
            if block.size and block[0] == 18_000 and not os.path.exists(marker):
                open(marker, "w").close()
                os.kill(os.getpid(), 9)
            return block

        array = da.arange(30_000, chunks=100).map_blocks(die_once, sys.argv[1] + ".died", dtype="i8")
        with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
            client.run(run_each_task_twice)
            h5fast.dask.to_hdf5(sys.argv[1], {"x": array}, compression="gzip")
        with h5py.File(sys.argv[1]) as file:
            assert (file["x"][()] == np.arange(30_000)).all()
    """
    python(code, path)
    names = os.listdir(path.parent)
    assert {"retried", "run.h5.died"} < set(names) and len(names) == 128 + 3

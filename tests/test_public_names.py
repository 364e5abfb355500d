"""Public objects name `h5fast` as their module, and can be pickled from one release to the next."""

import inspect
import pickle
from pathlib import Path

import h5py
import pytest

import h5fast

OBJECTS = [name for name in h5fast.__all__ if not inspect.ismodule(getattr(h5fast, name))]


@pytest.mark.parametrize("name", OBJECTS)
def test_a_public_object_is_pickled_by_its_public_name(name):
    member = getattr(h5fast, name)
    assert (member.__module__, member.__qualname__) == ("h5fast", name)
    assert pickle.loads(pickle.dumps(member)) is member


def test_the_objects_of_submodules_name_those():
    assert (h5fast.caffe.ShardWriter.__module__, h5fast.dask.to_hdf5.__module__) == ("h5fast.caffe", "h5fast.dask")


def test_a_pickle_of_the_first_release_loads_and_works(path):
    loaded = pickle.loads(Path(__file__).with_name("released.pickle").read_bytes())
    assert loaded["names"] == {name: getattr(h5fast, name) for name in loaded["names"]} and len(loaded["names"]) == 15
    assert loaded["recovery"] == h5fast.Recovery({"x": 3}, ["Mended."])
    assert (loaded["chunk"].data, loaded["chunk"].rows, loaded["chunk"].filter_mask) == (b"abc", 2, 1)
    assert (type(loaded["error"]), loaded["error"].filename) == (h5fast.FileBusyError, "run.h5")
    with h5fast.Recorder(path, {"x": loaded["column"]}) as run:
        run["x"].append([1, 2])
    with h5py.File(path) as file:
        x = file["x"]
        assert (x[()].tolist(), x.dtype, x.chunks, x.compression) == ([[1, 2]], ">i2", (8, 2), "gzip")
        assert dict(x.attrs) == {"units": "V"}

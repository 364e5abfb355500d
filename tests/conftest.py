import collections
import gc
import os
import threading

import h5py
import pytest
import systems
from h5py import h5f
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Of the cases of a test that is `sliced(n)`, all but every n-th are `long`."""
    counts = collections.Counter()
    for item in items:
        if marker := item.get_closest_marker("sliced"):
            if counts[item.function] % marker.args[0]:
                item.add_marker("long")
            counts[item.function] += 1
    gc.freeze()  # or each collection would go through all the libraries that the tests have imported


def open_ids():
    return h5f.get_obj_count(h5f.OBJ_ALL, h5f.OBJ_FILE | h5f.OBJ_DATASET | h5f.OBJ_GROUP | h5f.OBJ_ATTR)


@pytest.fixture(autouse=True)
def nothing_left_open():
    """Every test leaves as many HDF5 ids open as it found, and no thread of ours running."""
    before, threads = open_ids(), threading.enumerate()
    yield
    for thread in threading.enumerate():
        if thread.name == "h5fast" and thread not in threads:
            thread.join(10)
            assert not thread.is_alive()
    if open_ids() != before:
        gc.collect()
    assert open_ids() <= before


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.h5"


@pytest.fixture
def file(path):
    with h5py.File(path, "w") as file:
        yield file


@pytest.fixture
def size_limit():
    """Call it with the largest file size allowed, or with None to lift the limit."""
    systems.require(systems.LIMITS)
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
    yield lambda size: resource.setrlimit(resource.RLIMIT_FSIZE, (soft if size is None else size, hard))
    resource.setrlimit(resource.RLIMIT_FSIZE, (soft, hard))


@pytest.fixture
def real_frame():
    if not os.environ.get("H5FAST_FRAME"):
        pytest.skip("set H5FAST_FRAME to hdf5plugin's test/bitshuffle.h5")
    return os.environ["H5FAST_FRAME"]

"""Counts of rows and bytes that do not fit in 32 bits."""

import os

import h5py
import numpy as np
import pytest
from support import python, same
from systems import KILLED

import h5fast


@pytest.mark.skipif(not os.environ.get("H5FAST_HUGE"), reason="set H5FAST_HUGE to write 5 GB")
@pytest.mark.parametrize("options", ["", "compression='gzip'"])
def test_past_four_billion_rows(path, options):
    period, blocks = 2**24 + 1, 258
    code = f"""
        block = (np.arange({period}) % 251).astype("u1")
        run = h5fast.Recorder(sys.argv[1], {{"x": h5fast.Column((), "u1", {options})}})
        for _ in range({blocks}):
            run["x"].extend(block)
        for i in range(100):
            run["x"].append(i)
        run.flush()
        assert len(run["x"]) == run["x"].stats.flushed > 2**32
        os.kill(os.getpid(), 9)
    """
    python(code, path, status=KILLED)
    assert h5fast.recover(path).rows == {"x": period * blocks + 100}
    block = (np.arange(period) % 251).astype("u1")
    with h5py.File(path, "a") as file:
        with h5fast.Appender(file["x"]) as appender:
            appender.append(100)
        dataset = h5fast.Dataset(file["x"])
        dataset.resize(len(dataset) + 1, axis=0)
        dataset[-1] = 101
        for i in range(blocks):
            assert np.array_equal(dataset[i * period : (i + 1) * period], block)
    same(next(h5fast.follow(path, "x", start=-102)), range(102))
    assert options or path.stat().st_size > 2**32
    path.unlink()

"""How far the master of a live run may trail its finished parts."""

import h5py
import numpy as np
import pytest
from support import eventually, read

from h5fast import Column, Recorder

WIDTH = 2**17  # such a row is written at once, with no flush, which would also bring the master up to date


def shown(path):
    with h5py.File(path) as file:
        return len(file["x"])


@pytest.mark.parametrize("flush_interval", [1.0, None])
def test_it_lags_by_one_part_in_32_and_then_catches_up(path, flush_interval):
    options = {"rows_per_file": 1, "threads": 0, "flush_interval": flush_interval, "sync_interval": None}
    lags = []
    with Recorder(path, {"x": Column(WIDTH, "u1")}, **options) as run:
        for finished in range(41):
            run["x"].append(np.full(WIDTH, finished, "u1"))  # which ends the part before
            lags.append(finished - shown(path))
            assert 0 <= lags[-1] <= finished // 32
        assert max(lags) > 0
        eventually(lambda: shown(path) >= finished)
    assert read(path)[:, 0].tolist() == [*range(41)]

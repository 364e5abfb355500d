"""Files of every released format keep opening. Never rewrite an archive: add one for each new format."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from support import read, same

import h5fast
from h5fast import Column

STREAMS = {"t": {"a": Column(2, "i4", compression="gzip"), "b": Column((), "i4")}}


@pytest.mark.filterwarnings("ignore:.*filter extracted tar")
@pytest.mark.parametrize("state", ["closed", "killed", "killed in finish", "rolled", "rolled and killed"])
def test_format_1(tmp_path, state):
    shutil.unpack_archive(Path(__file__).with_name("format-1.tar.xz"), tmp_path)
    path = tmp_path / state / "run.h5"
    recovery = h5fast.recover(path)
    assert recovery.rows == {"t/a": 50, "t/b": 50} and bool(recovery.repairs) == ("killed" in state)
    with h5py.File(path) as file:
        assert ("end" in file.attrs) == (not state.endswith("killed"))
    with h5fast.Recorder(path, STREAMS, "a", rows_per_file=20 if "rolled" in state else None) as run:
        run["t"].extend(np.arange(100, 140).reshape(20, 2), range(50, 70))
    same(read(path, "t/a"), np.arange(140).reshape(70, 2))
    same(np.concatenate([rows["b"] for rows in h5fast.follow(path, "t")]), range(70))

"""A run in parts of 400 rows, which plain h5py reads as one.

python examples/rollover.py run.h5
"""

import sys

import h5py
import numpy as np

import h5fast

with h5fast.Recorder(sys.argv[1], {"spectra": h5fast.Column(256, "f4")}, rows_per_file=400) as run:
    for i in range(1000):
        run["spectra"].append(np.full(256, i))

with h5py.File(sys.argv[1]) as file:
    parts = file["_h5fast/parts"]
    print(file["spectra"].shape, [parts.get(number, getlink=True).filename for number in parts])

"""1,000 labelled vectors, in lock step, as N x C x H x W.

python examples/vectors.py vectors.h5
"""

import sys

import h5py
import numpy as np

import h5fast

with h5py.File(sys.argv[1], "w") as file:
    columns = {
        "data": h5fast.create_dataset(file, "data", (512, 1, 1), "f4"),
        "label": h5fast.create_dataset(file, "label", (), "f4"),
    }
    with h5fast.TableAppender(columns) as table:
        for i in range(1000):
            table.append(data=np.arange(512) + i / 4, label=i % 10)

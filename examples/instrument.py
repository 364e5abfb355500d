"""An instrument loop of unknown length: five counters a row, and no zero row at the end.

python examples/instrument.py counts.h5 && h5dump counts.h5
"""

import sys
from collections.abc import Iterator

import h5py

import h5fast


def instrument() -> Iterator[list[int]]:
    for i in range(10):
        yield [i, i + 1, i + 2, i + 3, i + 4]


with h5py.File(sys.argv[1], "w") as file:
    dataset = file.create_dataset("counts", (0, 5), "i4", maxshape=(None, 5), chunks=(1, 5))
    with h5fast.Appender(dataset) as counts:
        for row in instrument():
            counts.append(row)

"""Two processes take every other frame, and `stitch` puts them back in order.

python examples/side_by_side.py all.h5
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import h5py
import numpy as np

import h5fast


def record(path: Path, first: int) -> None:
    with h5fast.Recorder(path, {"frames": h5fast.Column((128, 128), "u2", compression="gzip")}, threads=0) as run:
        for number in range(first, 101, 2):
            run["frames"].append(np.full((128, 128), number))


if __name__ == "__main__":
    path = Path(sys.argv[1])
    parts = [path.with_name("even.h5"), path.with_name("odd.h5")]
    with ProcessPoolExecutor(2) as pool:
        list(pool.map(record, parts, [0, 1]))
    h5fast.stitch(path, parts, interleave=True)
    with h5py.File(path) as file:
        print(file["frames"][:6, 0, 0])

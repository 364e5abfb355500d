"""An ordinary h5py program that knows nothing of h5fast. demo.py runs it with and without.

python acquire.py run.h5 20000
h5fast run acquire.py run.h5 20000
"""

import sys
import time

import h5py
import numpy as np

path, rows, pause = sys.argv[1], int(sys.argv[2]), float(sys.argv[3]) if len(sys.argv) > 3 else 0
readings = np.arange(1000 * 5, dtype="i4").reshape(1000, 5)

start = time.perf_counter()
with h5py.File(path, "w") as file:
    file.attrs["instrument"] = "five counters"
    counts = file.create_dataset("counts", (0, 5), "i4", maxshape=(None, 5), chunks=(4096, 5))
    for n in range(rows):
        counts.resize(n + 1, axis=0)
        counts[n] = readings[n % 1000]
        if pause and n % 100 == 99:  # as if it waited for the instrument
            print(n + 1, flush=True)
            time.sleep(pause)
print(time.perf_counter() - start)

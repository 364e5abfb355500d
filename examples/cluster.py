"""Two dask workers write an array whose length is not known until it is computed.

python examples/cluster.py bright.h5
"""

import sys

import dask.array as da
import h5py
from distributed import Client

import h5fast

if __name__ == "__main__":
    spectra = da.random.default_rng(0).poisson(5, (20_000, 64), chunks=(1000, 64))
    bright = spectra[spectra.sum(axis=1) > 330]
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
        h5fast.dask.to_hdf5(sys.argv[1], {"spectra": bright}, compression="gzip")
    with h5py.File(sys.argv[1]) as file:
        print(file["spectra"].shape)

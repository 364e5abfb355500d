"""Asks HDF5 itself, past h5py and its lock. Only so can a test see that something was put off."""

import ctypes
import math

import numpy as np
from h5py import h5t
from systems import WINDOWS

from h5fast._h5py import LIBRARY

_hdf5 = ctypes.PyDLL("hdf5.dll" if WINDOWS else LIBRARY)  # Windows does not search what a library links
_hdf5.H5Dget_space.restype = _hdf5.H5Sget_simple_extent_npoints.restype = ctypes.c_int64


def is_put_off(dataset):
    """Whether the dataset has grown further than HDF5 knows. No other thread may be using h5py."""
    space = ctypes.c_int64(_hdf5.H5Dget_space(ctypes.c_int64(dataset._id.id)))
    stored = _hdf5.H5Sget_simple_extent_npoints(space)
    _hdf5.H5Sclose(space)
    return stored < math.prod(dataset.shape)


def stored_numbers(dataset, shape):
    """What HDF5 has of a dataset of i4."""
    values = np.empty(shape, "i4")
    ids = map(ctypes.c_int64, (dataset._id.id, h5t.NATIVE_INT32.id, 0, 0, 0))
    assert _hdf5.H5Dread(*ids, ctypes.c_void_p(values.ctypes.data)) >= 0
    return values

"""Every private name of h5py that h5fast uses. Importing this checks that the installed h5py has them all."""

from importlib import import_module
from operator import attrgetter
from typing import Any

import h5py


def _find(module: str, name: str) -> Any:
    # Debian's h5py lives under another name, and `h5py._hl.dims` would be a second copy of that module there.
    package = h5py.Dataset.__module__.removesuffix("._hl.dataset")
    try:
        return attrgetter(name)(import_module(f"{package}.{module}"))
    except (ImportError, AttributeError) as error:
        raise ImportError(f"h5fast needs h5py.{module}.{name}, which h5py {h5py.__version__} lacks") from error


phil = _find("_objects", "phil")  # the lock around every call of HDF5
LIBRARY: str = _find("defs", "__file__")  # a shared library that links h5py's HDF5
make_new_dset = _find("_hl.dataset", "make_new_dset")  # its parameters are the options of `create_dataset`
DimensionManager = _find("_hl.dims", "DimensionManager")
DimensionProxy = _find("_hl.dims", "DimensionProxy")

# Members that are used where they are. So are `_id`, `_readonly` and `_cache_props`, which only instances have.
_find("_objects", "phil._is_owned")
_find("h5fd", "fileobj_driver")
_find("_hl.group", "Group._e")
_find("_hl.group", "Group._lapl")

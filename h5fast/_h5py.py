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
ObjectID = _find("_objects", "ObjectID")
AttributeManager = _find("_hl.attrs", "AttributeManager")
get_filters = _find("_hl.filters", "get_filters")
DimensionManager = _find("_hl.dims", "DimensionManager")
DimensionProxy = _find("_hl.dims", "DimensionProxy")

# Where releases differ in what the drop-in must do as they do.
DELETES_FIRST: bool = h5py.version.version_tuple >= (3, 9)  # an attribute's old value, before it writes the new one
SIZE_IS_AN_INT: bool = h5py.version.version_tuple >= (3, 9)  # `Dataset.size`, and not one of numpy's
ASTYPE_IS_A_CONTEXT: bool = h5py.version.version_tuple < (3, 9)  # in which `Dataset._local` has the dtype to read
GROUPS_TRACK_TIMES: bool = h5py.version.version_tuple < (3, 15)

# Members that are used where they are. `_file/dataset.py` also makes those that h5py's constructors would.
_find("_objects", "phil._is_owned")
_find("h5fd", "fileobj_driver")
_find("_objects", "FastRLock.__enter__")

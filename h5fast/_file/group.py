"""`Group`, what it has in common with `File`, and their attributes."""

from typing import Any

import h5py

from h5fast._core import AttributeMethods, GroupMethods, Origin, register_classes
from h5fast._file.classes import ADOPTERS, StandIn, adopt
from h5fast._file.dataset import Dataset
from h5fast._h5py import AttributeManager

_H5PY_GROUP = h5py.Group


class Members(GroupMethods):
    """Every way from a group to a member gives one of the drop-in's objects."""

    def _adopt(self, found: Any) -> Any:
        return adopt(self._origin, found)

    def get(self, name: Any, default: Any = None, *args: Any, **options: Any) -> Any:
        """Retrieve an item or other information, as h5py does."""
        if args or options:
            found = _H5PY_GROUP.get(self, name, default, *args, **options)
            return found if found is default else self._adopt(found)
        try:
            return self[name]
        except KeyError:
            return default

    def create_virtual_dataset(self, *args: Any, **options: Any) -> Any:
        """Create a virtual dataset as h5py does, and return it as an `h5fast.Dataset`."""
        return self._adopt(_H5PY_GROUP.create_virtual_dataset(self, *args, **options))

    def require_group(self, name: Any) -> Any:
        """Return a group, creating it if it doesn't exist, as h5py does."""
        if name not in self:
            return self.create_group(name)
        found = self[name]
        return found if isinstance(found, _H5PY_GROUP) else _H5PY_GROUP.require_group(self, name)

    def require_dataset(self, *args: Any, **options: Any) -> Any:
        """Open or create a dataset as h5py does, and return it as an `h5fast.Dataset`."""
        if any(option.startswith("rdcc_") for option in options):  # HDF5 ignores those for a dataset that is open
            self._release_held()
        return self._adopt(_H5PY_GROUP.require_dataset(self, *args, **options))

    @property
    def file(self) -> Any:
        """Return a File instance associated with this object"""
        return self._adopt(_H5PY_GROUP.file.fget(self))


class Group(Members, h5py.Group, metaclass=StandIn):
    """A group of a `File`."""

    _stands_for = h5py.Group


class Attributes(AttributeMethods, AttributeManager, metaclass=StandIn):
    """The attributes of a group or a dataset."""

    _stands_for = AttributeManager


ADOPTERS[id(h5py.Group)] = Origin.group
register_classes(Dataset, Group, Attributes)

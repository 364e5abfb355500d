"""`Group`: hands out h5fast's datasets, and finds those that a loop writes to quickly."""

from functools import cached_property
from typing import Any, NamedTuple

import h5py
from h5py import h5d, h5f, h5g, h5i, h5o

from h5fast._core import FlushOnRelease, HeldDataset
from h5fast._file.dataset import Dataset
from h5fast._h5py import DimensionManager, DimensionProxy, phil

MOST_HELD = 64  # each has a chunk cache of its own


class _Held(NamedTuple):
    dataset: HeldDataset
    attributes: dict[str, Any]  # of an object for it
    contiguous: bool


class _Origin:
    """Shared by a `File` and all that it hands out. It holds the datasets open that are written again and again.

    h5py opens a dataset for each `file[name]`, and closing it writes out and forgets its cached chunks.
    `held` has None for a lookup that was written once, and from the second time on the open dataset.
    A lookup still asks HDF5 each time where the name leads.
    """

    def __init__(self, file_number: Any) -> None:
        self._file_number = file_number
        self.held: dict[tuple[int, str | bytes], _Held | None] = {}

    def adopt(self, found: Any) -> Any:
        if (extended := EXTENDED.get(type(found))) is not None:
            found.__class__ = extended
            found._origin = self
        return found

    def note_write(self, dataset: Dataset) -> None:
        lookup, writer = dataset._lookup, dataset._writer
        if lookup is None or writer is None:
            return
        if lookup not in self.held:
            if len(self.held) >= MOST_HELD:
                del self.held[next(iter(self.held))]
            self.held[lookup] = None
        # Left open, a dataset must not keep another file open, or show values that its filters have yet to round.
        elif (
            writer.lossless and dataset.id.fileno == self._file_number and not (dataset.is_virtual or dataset.external)
        ):
            held = HeldDataset(dataset.id, dataset._e(lookup[1]))
            contiguous = dataset._dcpl.get_layout() == h5d.CONTIGUOUS
            self.held[lookup] = _Held(held, {**vars(_H5PY_DATASET(held.id)), "_writer": writer}, contiguous)
            if contiguous:
                dataset._flusher = FlushOnRelease(dataset.id)

    def find(self, group: "Group", name: str | bytes) -> Dataset | None:
        """A new object for the dataset that is held under `name`, if that name still leads to it."""
        lookup = group._key, name
        if (entry := self.held.get(lookup)) is None:
            return None
        if (own_id := entry.dataset.open(group._id)) is None:
            with phil:
                self.held.pop(lookup, None)
            return None
        dataset = Dataset.__new__(Dataset)
        dataset.__dict__ = {**entry.attributes, "_id": own_id, "_origin": self}
        if entry.contiguous:
            dataset._flusher = FlushOnRelease(own_id)
        return dataset

    def release(self) -> None:
        with phil:
            self.held.clear()


class Group(h5py.Group):
    """A group of a `File`."""

    @cached_property
    def _origin(self) -> _Origin:
        return _Origin(self.id.fileno if self.id.valid else None)

    @cached_property
    def _key(self) -> int:
        """Only tells the lookups of one group from those of another, so it may go stale."""
        return hash(self.id.valid and h5i.get_name(self.id))

    def __getitem__(self, name: Any) -> Any:
        origin = self._origin
        if not isinstance(name, (str, bytes)):
            return origin.adopt(super().__getitem__(name))
        if origin.held and (dataset := origin.find(self, name)) is not None:
            return dataset
        with phil:
            opened = h5o.open(self._id, self._e(name), lapl=self._lapl)
            if isinstance(opened, h5d.DatasetID):
                # h5py builds a whole File to learn this, which is half the cost of its lookup.
                readonly = not h5i.get_file_id(self._id).get_intent() & h5f.ACC_RDWR
                found = origin.adopt(_H5PY_DATASET(opened, readonly=readonly))
                found._lookup = self._key, name
            elif isinstance(opened, h5g.GroupID):
                found = origin.adopt(_H5PY_GROUP(opened))
                found._key = hash((self._key, name))  # spares asking HDF5 for its name
            else:
                found = h5py.Datatype(opened)
        return found

    def get(self, name: Any, default: Any = None, *args: Any, **options: Any) -> Any:
        """Retrieve an item or other information, as h5py does."""
        if args or options:
            found = super().get(name, default, *args, **options)
            return found if found is default else self._origin.adopt(found)
        try:
            return self[name]
        except KeyError:
            return default

    def __delitem__(self, name: Any) -> None:
        self._origin.release()  # HDF5 frees a dataset's space only once it is closed
        super().__delitem__(name)

    def create_group(self, *args: Any, **options: Any) -> Any:
        """Create and return a new subgroup, as h5py does."""
        return self._origin.adopt(super().create_group(*args, **options))

    def create_dataset(self, *args: Any, **options: Any) -> Any:
        """Create a dataset as h5py does, and return it as an `h5fast.Dataset`."""
        return self._origin.adopt(super().create_dataset(*args, **options))

    def create_virtual_dataset(self, *args: Any, **options: Any) -> Any:
        """Create a virtual dataset as h5py does, and return it as an `h5fast.Dataset`."""
        return self._origin.adopt(super().create_virtual_dataset(*args, **options))

    def require_dataset(self, *args: Any, **options: Any) -> Any:
        """Open or create a dataset as h5py does, and return it as an `h5fast.Dataset`."""
        if any(option.startswith("rdcc_") for option in options):  # HDF5 ignores those for a dataset that is open
            self._origin.release()
        return self._origin.adopt(super().require_dataset(*args, **options))

    @property
    def file(self) -> Any:
        """Return a File instance associated with this object"""
        return self._origin.adopt(super().file)


class _Dimensions(DimensionManager):
    _origin: _Origin

    def __getitem__(self, index: Any) -> Any:
        return self._origin.adopt(super().__getitem__(index))


class _Dimension(DimensionProxy):
    _origin: _Origin

    def __getitem__(self, item: Any) -> Any:
        return self._origin.adopt(super().__getitem__(item))

    def items(self) -> list[tuple[str, Dataset]]:
        return [(name, self._origin.adopt(scale)) for name, scale in super().items()]

    def __hash__(self) -> int:
        return hash(DimensionProxy(self._id, self._dimension))  # h5py's includes the class, and decides equality


# Taken now, as a program may go on to replace `h5py.File` by ours.
_H5PY_GROUP, _H5PY_DATASET = h5py.Group, h5py.Dataset
EXTENDED: dict[type, type] = {
    h5py.Group: Group,
    h5py.Dataset: Dataset,
    DimensionManager: _Dimensions,
    DimensionProxy: _Dimension,
}

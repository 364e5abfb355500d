"""`Dataset.dims`, whose scales are the drop-in's datasets too."""

from typing import Any

from h5fast._core import Origin
from h5fast._file.classes import ADOPTERS, adopt
from h5fast._h5py import DimensionManager, DimensionProxy


class _Dimensions(DimensionManager):
    _origin: Origin

    def __getitem__(self, index: Any) -> Any:
        return adopt(self._origin, super().__getitem__(index))


class _Dimension(DimensionProxy):
    _origin: Origin

    def __getitem__(self, item: Any) -> Any:
        return adopt(self._origin, super().__getitem__(item))

    def items(self) -> list[tuple[str, Any]]:
        return [(name, adopt(self._origin, scale)) for name, scale in super().items()]

    def __hash__(self) -> int:
        return hash(DimensionProxy(self._id, self._dimension))  # h5py's includes the class, and decides equality


def _extend(origin: Origin, found: Any) -> Any:
    found.__class__ = _Dimensions if type(found) is DimensionManager else _Dimension
    found._origin = origin
    return found


ADOPTERS[id(DimensionManager)] = ADOPTERS[id(DimensionProxy)] = _extend

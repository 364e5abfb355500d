"""Gives public objects their public module, and keeps the module names that old pickles hold."""

import sys
from types import ModuleType

# Pickles of format-1 releases name each object by the private module that then defined it.
_MOVED = {
    "_appender": "_append.appender",
    "_chunk": "_values.chunk",
    "_columns": "_append.columns",
    "_dataset": "_append.dataset",
    "_follow": "_record.follow",
    "_marker": "_format.marker",
    "_recorder": "_record.recorder",
    "_recover": "_record.recover",
    "_stitch": "_record.stitch",
}


def publish_names(package: ModuleType) -> None:
    """Call it once `package` has imported all that it exports."""
    for name in package.__all__:
        if not isinstance(member := getattr(package, name), ModuleType):
            member.__module__ = package.__name__
    for old, new in _MOVED.items():
        sys.modules[f"h5fast.{old}"] = sys.modules[f"h5fast.{new}"]

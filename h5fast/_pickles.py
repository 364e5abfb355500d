"""Gives public objects their public module, and keeps the module names that old pickles hold."""

import sys
from types import ModuleType

# Pickles of format-1 releases name each object by the private module that then defined it.
_OLD_MODULES = ("appender", "chunk", "columns", "dataset", "follow", "marker", "recorder", "recover", "stitch")


def publish_names(package: ModuleType) -> None:
    """Call it once `package` has imported all that it exports."""
    for name in package.__all__:
        if not isinstance(member := getattr(package, name), ModuleType):
            member.__module__ = package.__name__
    for old in _OLD_MODULES:
        sys.modules[f"h5fast._{old}"] = package

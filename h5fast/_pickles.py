"""Gives public objects their public module, which pickles and `help` then name."""

from types import ModuleType


def publish_names(package: ModuleType) -> None:
    """Call it once `package` has imported all that it exports."""
    for name in package.__all__:
        if not isinstance(member := getattr(package, name), ModuleType):
            member.__module__ = package.__name__

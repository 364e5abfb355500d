"""`install`: makes `h5py.File(...)` give an `h5fast.File`.

It sets `__new__` on h5py's own class, and replaces no name. So it reaches libraries that imported the class earlier,
and `isinstance(file, h5py.File)` holds for every file.
"""

from typing import Any

import h5py

from h5fast._file.file import File
from h5fast._h5py import ObjectID

_H5PY_FILE = h5py.File
_installations: set["Installation"] = set()


class Installation:
    """What `install` returns. It lasts until `uninstall`, or the end of its `with` block."""

    def uninstall(self) -> None:
        """Files that are open stay as they are. h5py's own are back once every installation has ended."""
        _installations.discard(self)

    def __enter__(self) -> "Installation":
        return self

    def __exit__(self, *exception: object) -> None:
        self.uninstall()


def _new_file(cls: type, *args: Any, **options: Any) -> Any:
    # With an id for its name, as in `dataset.file`, it opens nothing.
    if cls is _H5PY_FILE and _installations and not isinstance(args[0] if args else options.get("name"), ObjectID):
        return File.__new__(File)
    return super(_H5PY_FILE, cls).__new__(cls)


def install() -> Installation:
    """Make every `h5py.File` that this process opens from now on an `h5fast.File`."""
    _H5PY_FILE.__new__ = staticmethod(_new_file)  # for good: CPython cannot take a `__new__` back
    _installations.add(installation := Installation())
    return installation

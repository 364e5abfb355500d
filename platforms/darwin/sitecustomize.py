"""On the path of a Python on Linux, this makes h5fast use its class for macOS. darwin.c answers the calls."""

import importlib
import sys
import types


class Substitute(types.ModuleType):
    @property
    def Linux(self) -> type:
        return importlib.import_module("h5fast._os.system.macos").MacOS


sys.modules["h5fast._os.system.linux"] = Substitute("h5fast._os.system.linux")

"""The one place that asks which system this is. `interface.System` says what each of them provides."""

import sys

from h5fast._os.system.interface import System

system: System
if sys.platform == "win32":
    from h5fast._os.system.windows import Windows

    system = Windows()
elif sys.platform == "darwin":
    from h5fast._os.system.macos import MacOS

    system = MacOS()
elif sys.platform == "linux":
    from h5fast._os.system.linux import Linux

    system = Linux()
else:
    from h5fast._os.system.posix import Posix

    system = Posix()

"""The command `h5fast`.

May import any other package, and none imports it.
"""

from h5fast._cli.commands import main

__all__ = ["main"]

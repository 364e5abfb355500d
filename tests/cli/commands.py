"""Runs the command `h5fast`."""

import json
import subprocess
import sys

from support import python

COMMAND = [sys.executable, "-m", "h5fast"]


def h5fast_command(*args, data=b"", status=0, **options):
    """What it printed, to both streams."""
    if not data and not options:
        done = python("import runpy; runpy.run_module('h5fast', run_name='__main__')", *args, status=status)
        return done.stdout + done.stderr
    done = subprocess.run([*COMMAND, *args], input=data, capture_output=True, **options)
    assert done.returncode == status, done.stderr
    return (done.stdout + done.stderr).decode()


def info(path, *flags, status=0):
    return json.loads(h5fast_command("info", path, "--json", *flags, status=status))

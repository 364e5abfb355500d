"""Real power cuts: shuts a scratch ext4 file system down under a writer, with no flush of its journal. Needs root.

From tests/: python -m stress.cuts.real [--cuts N] [--seed N]
"""

import argparse
import contextlib
import fcntl
import json
import os
import random
import signal
import struct
import subprocess
import tempfile
import time
from pathlib import Path

from stress.cuts.cases import CASES, TIMED
from stress.killing import in_child

from h5fast._os import device

FS_IOC_SHUTDOWN, NOLOGFLUSH = 0x8004587D, 2


@contextlib.contextmanager
def mounted(image, folder):
    subprocess.run(["mount", "-o", "loop", image, folder], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", folder], check=True)


def start_writers(case, folder, log, options, dice):
    """Returns the id of their process group. They write their promises to `log`, which is on another file system."""
    if group := os.fork():
        os.setpgid(group, group)
        return group
    try:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # they fail once the file system is down
        with open(log, "w", buffering=1) as file:
            for number in range(len(case.lives)):
                promise = lambda each: print(json.dumps(each), file=file)  # noqa: E731
                in_child(lambda n=number, p=promise: case.write(folder, n, options, dice, p))
    finally:
        os._exit(0)


def shut_down(mount, folder, dice):
    """First some pages get to the device, as under memory pressure, and another program commits the journal."""
    for path in folder.iterdir():
        with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
            for page in range(0, os.fstat(file.fileno()).st_size, 4096):
                if dice.random() < 0.3:
                    device.start_writing(file.fileno(), page, page + 4096)
    with open(mount / "other", "wb") as other:
        if dice.random() < 0.7:
            os.fsync(other.fileno())
        assert os.path.ismount(mount) and os.fstat(other.fileno()).st_dev == mount.stat().st_dev
        fcntl.ioctl(other, FS_IOC_SHUTDOWN, struct.pack("I", NOLOGFLUSH))


def cut(case, scratch, fsync, dice):
    """Returns whether anything had been promised, and so was checked."""
    image, mount, log, promised = scratch / "ext4", scratch / "mount", scratch / "log", {}
    mount.mkdir(exist_ok=True)
    log.write_text("")
    subprocess.run(["mkfs.ext4", "-q", "-F", "-b", "4096", image, "256M"], check=True, capture_output=True)
    with mounted(image, mount):
        (folder := mount / "run").mkdir()
        device.sync_folder(str(mount))
        group = start_writers(case, folder, log, {**TIMED, "fsync": fsync}, dice)
        try:
            time.sleep(dice.uniform(0.02, 0.25 * len(case.lives)))
            shut_down(mount, folder, dice)
        finally:
            os.killpg(group, signal.SIGKILL)
            os.waitpid(group, 0)
            _await_end_of(group)
    for line in log.read_text().splitlines():
        promised.update(json.loads(line))
    if promised.get("safe") is False:
        return False
    with mounted(image, mount):
        in_child(lambda: case.check(folder, promised))
    return True


def _await_end_of(group):
    while subprocess.run(["pgrep", "--pgroup", str(group), "--runstates", "D,R,S"], capture_output=True).stdout:
        time.sleep(0.01)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cuts", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    dice, checked = random.Random(args.seed), 0
    with tempfile.TemporaryDirectory() as scratch:
        while checked < args.cuts:
            checked += cut(dice.choice(list(CASES.values())), Path(scratch), dice.random() < 0.5, dice)
    print(f"{checked} of {checked} real cuts were sound")


if __name__ == "__main__":
    main()

"""Races one unchanged h5py program with and without h5fast, then kills both, and shows what is left."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np

PROGRAM = Path(__file__).with_name("acquire.py")
COMMANDS = {"h5py": [sys.executable, PROGRAM], "h5fast": [sys.executable, "-m", "h5fast", "run", PROGRAM]}
RACE_ROWS = {"h5py": 10_000, "h5fast": 2_000_000}  # about a second for each
KILL_SECONDS = 2.5


def true_rows(path: Path) -> int:
    """How many rows plain h5py reads. Raises unless each is right."""
    with h5py.File(path) as file:
        counts = file["counts"][()]
    if not np.array_equal(counts, np.arange(counts.size).reshape(-1, 5) % 5000):
        raise ValueError(f"it shows {len(counts):,} rows, and some are wrong")
    return len(counts)


def race(folder: Path) -> None:
    print(f"{PROGRAM.name} appends rows of five counters with h5py's `resize` and an assignment.\n")
    rates = {}
    for name, command in COMMANDS.items():
        path, rows = folder / f"{name}.h5", RACE_ROWS[name]
        rates[name] = rows / float(subprocess.check_output([*command, path, str(rows)]))
        if true_rows(path) != rows:
            sys.exit(f"The file that {name} wrote lacks rows.")
        print(f"  {name:7}{rates[name]:12,.0f} rows a second")
    print(f"\nWith `h5fast run`, the same program is {rates['h5fast'] / rates['h5py']:,.0f} times as fast.")


def kill(folder: Path) -> None:
    print(f"\nNow each gets about 5,000 rows a second, and is killed after {KILL_SECONDS} s. It never calls `flush`.\n")
    for name, command in COMMANDS.items():
        path, deadline = folder / f"killed {name}.h5", None
        with subprocess.Popen([*command, path, str(10**9), "0.02"], stdout=subprocess.PIPE) as program:
            for line in program.stdout or ():
                written, deadline = int(line), deadline or time.monotonic() + KILL_SECONDS
                if time.monotonic() > deadline:
                    break
            program.kill()
        try:
            left = f"reads {true_rows(path):,} of them with no repair, and each is right"
        except (OSError, KeyError, RuntimeError, ValueError) as error:
            if name == "h5fast":
                raise
            left = f"cannot read them: {error}"
        print(f"  {name:7} had taken {written:,} rows. Plain h5py {left}.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        race(Path(scratch))
        kill(Path(scratch))

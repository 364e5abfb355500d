"""Runs the benchmarks, and writes a report and a chart."""

import argparse
import os
import platform
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import h5py
import numpy as np

from benchmarks import (
    commits,
    device,
    drop_in,
    episodes,
    experiment,
    inputs,
    monitor,
    programs,
    races,
    reading,
    report,
    steadiness,
)
from benchmarks.harness import Setting

FASHION = Path("/usr/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz")

# Each measures one topic, and returns its part of the report as Markdown.
SECTIONS: dict[str, Callable[[Setting], str]] = {
    "small-rows": report.race_section(races.small_rows),
    "medium-rows": report.race_section(races.medium_rows),
    "frames": report.race_section(races.frame_rows),
    "filters": report.race_section(races.filtered_frames),
    "tables": report.race_section(races.tables),
    "experiment": report.race_section(experiment.races),
    "programs": programs.section,
    "hyperslabs": report.race_section(drop_in.hyperslabs),
    "handed-on": drop_in.handed_on,
    "commits": commits.section,
    "reading": reading.section,
    "latency": steadiness.latency,
    "memory": steadiness.memory,
    "episodes": episodes.section,
    "monitor": monitor.section,
    "device": device.frames,
    "device-latency": device.latency,
    "device-small-rows": device.small_rows,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="section", help=f"of {', '.join(SECTIONS)} (default: all)")
    parser.add_argument("--frame", type=Path, help="hdf5plugin's test/bitshuffle.h5 (default: simulated frames)")
    parser.add_argument("--images", type=Path, default=FASHION if FASHION.exists() else None, help="a gzipped idx file")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", default="", help="in a section of races, run those whose title contains this")
    parser.add_argument("--out", type=Path, default=Path("out"), help="for the report, and the files while they last")
    args = parser.parse_args()
    if unknown := [name for name in args.sections if name not in SECTIONS]:
        parser.error(f"expected sections of {', '.join(SECTIONS)}, got {', '.join(unknown)}")
    args.out.mkdir(exist_ok=True)
    text = (
        f"Python {platform.python_version()}, h5py {h5py.__version__}, HDF5 {h5py.version.hdf5_version}, "
        f"numpy {np.__version__}, {os.cpu_count()} cores; {'real' if args.frame else 'simulated'} frames, "
        f"{'real' if args.images else 'simulated'} images; median of {args.rounds} rounds.\n"
        "Against peers that never sync, Recorders, the ShardWriter and `h5fast record` run with `sync_interval=None`.\n"
    )
    with tempfile.TemporaryDirectory(dir=args.out) as scratch:
        folder = Path(scratch).resolve() / "files"
        setting = Setting(folder, args.rounds, inputs.frames(args.frame), inputs.images(args.images), args.only)
        for name in args.sections or SECTIONS:
            start = time.monotonic()
            text += f"\n### {name.replace('-', ' ').capitalize()}\n\n{SECTIONS[name](setting)}"
            print(f"{name}: {time.monotonic() - start:.0f} s", flush=True)
            (args.out / "benchmarks.md").write_text(text, encoding="utf-8")
    report.chart(setting.results, args.out / "benchmarks.png")
    print(f"\n{text}")


if __name__ == "__main__":
    main()

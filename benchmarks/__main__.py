"""Runs the benchmarks, and writes a report and a chart."""

import argparse
import os
import platform
import tempfile
from pathlib import Path

import h5py
import numpy as np

from benchmarks import inputs, races, report, steadiness
from benchmarks.harness import Work, run

FASHION = Path("/usr/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz")


def latency(frames: np.ndarray, folder: Path) -> str:
    measured = steadiness.call_times(Work(frames, list(frames), 1, races.GZIP), folder, 2000)
    rows = [
        [name, f"{rate:.0f}", f"{len(seconds):,}", *map(report.duration, np.percentile(seconds, [50, 99, 99.9, 100]))]
        for name, (rate, seconds) in measured.items()
    ]
    ours, peer = (np.percentile(seconds, 99) for _, seconds in measured.values())
    head = ["gzip frames", "frames/s", "calls", "median", "99%", "99.9%", "slowest"]
    summary = f"At 99%: {ours / peer:.3f} of h5py's time (target 0.1: {report.verdict(ours <= peer / 10)})."
    return f"{report.table(head, rows)}\n{summary}\n"


def memory(folder: Path) -> str:
    rows = []
    for kind in ("Appender", "Recorder"):
        short, long = (steadiness.peak_megabytes(kind, count, folder) for count in (10**6, 10**7))
        rows.append([kind, f"{short:.1f} MB", f"{long:.1f} MB", report.verdict(long - short <= 16)])
    return report.table(["peak memory, 5 x i4", "1 million rows", "10 million rows", "within 16 MB"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--frame", type=Path, help="hdf5plugin's test/bitshuffle.h5 (default: simulated frames)")
    parser.add_argument("--images", type=Path, default=FASHION if FASHION.exists() else None, help="a gzipped idx file")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", default="", help="run only the work whose title contains this")
    parser.add_argument("--out", type=Path, default=Path("out"), help="for the report, and the files while they last")
    args = parser.parse_args()
    args.out.mkdir(exist_ok=True)
    frames, images, results = inputs.frames(args.frame), inputs.images(args.images), []
    text = (
        f"Python {platform.python_version()}, h5py {h5py.__version__}, HDF5 {h5py.version.hdf5_version}, "
        f"numpy {np.__version__}, {os.cpu_count()} cores; {'real' if args.frame else 'simulated'} frames, "
        f"{'real' if args.images else 'simulated'} images; median of {args.rounds} rounds.\n"
    )
    with tempfile.TemporaryDirectory(dir=args.out) as scratch:
        folder = Path(scratch).resolve() / "files"
        for race in [*races.small_rows(images), *races.frame_rows(frames), *races.tables(images)]:
            if args.only in race.title:
                print(race.title, flush=True)
                results.append((race, run(race, folder, args.rounds)))
        sections = {
            "Ratios": report.table(["work", "h5fast", "against", "ratio", "target", ""], report.target_rows(results)),
            "Times": report.table(
                ["work", "writer", "per row", "spread", "rows", "bytes per row"], report.time_rows(results)
            ),
        }
        if args.only in "latency":
            sections["Latency"] = latency(frames, folder)
        if args.only in "memory":
            sections["Memory"] = memory(folder)
    text += "".join(f"\n### {title}\n\n{body}" for title, body in sections.items())
    (args.out / "benchmarks.md").write_text(text)
    report.chart(results, args.out / "benchmarks.png")
    print(f"\n{text}")


main()

"""A simulated beamline scan as a NeXus file: frames, and an encoder that runs ten times as fast.

python examples/beamline.py scan.nxs [seconds]     # and beside it, examples/viewer.py
"""

import datetime
import sys
import time

import h5py
import numpy as np

import h5fast

FRAMES, SIDE = 100, 96
streams = {
    "entry/instrument/detector": {
        "data": h5fast.Column((SIDE, SIDE), "u2", compression="gzip", shuffle=True, attrs={"units": "counts"}),
        "total": h5fast.Column((), "u8", attrs={"units": "counts"}),
        "polar_angle": h5fast.Column((), "f8", attrs={"units": "degree"}),
    },
    "entry/instrument/encoder": {
        "value": h5fast.Column((), "f8", attrs={"units": "degree"}),
        "time": h5fast.Column((), "f8", attrs={"units": "s"}),
    },
}


def now() -> str:
    return datetime.datetime.now().astimezone().isoformat(timespec="seconds")


def setup(file: h5py.File) -> None:
    entry = file["entry"]
    entry["title"], entry["start_time"] = "Rocking curve", now()
    plot = entry.create_group("data")
    for name, kind in [(".", "entry"), ("data", "data"), ("instrument", "instrument")]:
        entry[name].attrs["NX_class"] = f"NX{kind}"
    entry["instrument/detector"].attrs["NX_class"] = "NXdetector"
    entry["instrument/encoder"].attrs["NX_class"] = "NXlog"
    for name in ("total", "polar_angle"):
        plot[name] = entry["instrument/detector"][name]
        plot[name].attrs["target"] = f"/entry/instrument/detector/{name}"
    plot.attrs.update(signal="total", axes="polar_angle", polar_angle_indices=0)
    file.attrs["default"], entry.attrs["default"] = "entry", "data"


def finish(file: h5py.File) -> None:
    file["entry/end_time"] = now()


seconds = float(sys.argv[2]) if len(sys.argv) > 2 else 5
radius = np.hypot(*(np.indices((SIDE, SIDE)) - SIDE / 2))
dice, started = np.random.default_rng(0), time.monotonic()
with h5fast.Recorder(sys.argv[1], streams, setup=setup, finish=finish, flush_interval=0.2) as run:
    detector, encoder = run["entry/instrument/detector"], run["entry/instrument/encoder"]
    for tick, angle in enumerate(np.linspace(10, 12, 10 * FRAMES)):
        time.sleep(seconds / (10 * FRAMES))
        encoder.append(value=angle, time=time.monotonic() - started)
        if tick % 10 == 0:
            ring = (20 + 400 * np.exp(-(((angle - 11) / 0.3) ** 2))) * np.exp(-(((radius - 30) / 3) ** 2))
            frame = dice.poisson(2 + ring)
            detector.append(data=frame, total=frame.sum(), polar_angle=angle)

"""A monitor that can run for months in bounded space, and a plot of its last hour. Run it again, and it goes on.

python examples/monitor.py monitor.h5 last_hour.png
"""

import sys

import numpy as np
from matplotlib.figure import Figure

import h5fast
from h5fast import Column

path, picture = sys.argv[1:]
streams = {"sensor": {"time": Column((), "M8[s]"), "celsius": Column((), "f4", missing=np.nan)}}

# A part for each hour of the clock, and those of 30 days are kept. The simulated sensor gives three hours at once.
with h5fast.Recorder(path, streams, "a", seconds_per_file=3600, keep_files=720) as run:
    sensor = run["sensor"]
    for tick in range(len(sensor), len(sensor) + 3 * 360):
        now = np.datetime64("2025-03-01T00:00:00") + np.timedelta64(10 * tick, "s")
        sensor.append(time=now, celsius=21 + np.sin(tick / 50) if tick % 100 else None)
    run.flush()

    # Any process can do this while the run goes on. It opens only the parts that it needs.
    with h5fast.read(path, "sensor") as rows:
        hour = rows.between("time", rows[-1]["time"] - np.timedelta64(3599, "s"))[:]
        print(f"{len(hour['time'])} of {len(rows)} readings, from {hour['time'][0]} on")

figure = Figure(layout="constrained")
figure.subplots(subplot_kw={"ylabel": "°C"}).plot(hour["time"], hour["celsius"])
figure.savefig(picture)

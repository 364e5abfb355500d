"""A simulated lab's slow log, with times, missed readings and notes. Running it again goes on in the same file.

python examples/logger.py log.h5
"""

import datetime
import sys

import numpy as np

import h5fast
from h5fast import Column

streams = {
    "readings": {
        "time": Column((), "M8[s]"),
        "pressure": Column((), "f4", missing=np.nan, attrs={"units": "hPa"}),
        "humidity": Column((), "u1", missing=255, attrs={"units": "percent"}),
    },
    "notes": {"time": Column((), "M8[s]"), "text": Column((), str)},
}

start = datetime.datetime(2025, 3, 1, 9, tzinfo=datetime.timezone(datetime.timedelta(hours=1)))
with h5fast.Recorder(sys.argv[1], streams, "a") as run:
    readings = run["readings"]
    for minute in range(len(readings), len(readings) + 60):
        now = start + datetime.timedelta(minutes=minute)
        if minute % 20 == 10:
            readings.append(time=now, pressure=1013 - minute / 8)
            run["notes"].append(time=now, text="The hygrometer did not answer; it is 21 °C")
        else:
            readings.append(time=now, pressure=1013 - minute / 8, humidity=40 + minute % 5)
    print(len(readings), "readings")

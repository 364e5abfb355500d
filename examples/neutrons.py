"""A simulated neutron instrument as a NeXus file: a list of events for each pulse, and a slow log.

python examples/neutrons.py events.nxs
"""

import sys

import h5py
import numpy as np

import h5fast
from h5fast import Column

START = "2025-01-01T00:00:00Z"
streams = {
    "entry/events": {
        # Each event has a pixel and a time of flight, so the two columns share one index.
        "event_id": Column((None,), "u4", index="event_end", compression="gzip"),
        "event_time_offset": Column((None,), "f4", index="event_end", attrs={"units": "us"}),
        "event_time_zero": Column((), "f8", attrs={"units": "s", "offset": START}),
        # NeXus asks where each pulse's events start. h5fast's own index says where they end.
        "event_index": Column((), "u8"),
    },
    "entry/sample/temperature": {
        "time": Column((), "f8", attrs={"units": "s", "start": START}),
        "value": Column((), "f4", attrs={"units": "K"}),
    },
}


def setup(file: h5py.File) -> None:
    classes = {".": "NXentry", "events": "NXevent_data", "sample": "NXsample", "sample/temperature": "NXlog"}
    for name, kind in classes.items():
        file["entry"][name].attrs["NX_class"] = kind
    file["entry/start_time"] = START


dice, total = np.random.default_rng(0), 0
with h5fast.Recorder(sys.argv[1], streams, setup=setup) as run:
    for pulse in range(1400):
        count = dice.poisson(30)
        run["entry/events"].append(
            event_id=dice.integers(0, 4096, count),
            event_time_offset=np.sort(dice.uniform(0, 71_000, count)),
            event_time_zero=pulse / 14,
            event_index=total,
        )
        total += count
        if pulse % 14 == 0:
            run["entry/sample/temperature"].append(time=pulse / 14, value=dice.normal(4.2, 0.01))
print(total, "events")

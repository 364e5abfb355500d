"""The examples of a whole experiment, as the programs of their fields read them."""

import importlib.util

import h5py
import numpy as np
import pytest
from support import example, python, same


def installed(*modules):
    for module in modules:
        if not importlib.util.find_spec(module):
            pytest.skip(f"needs {module}")


def test_episodes(path):
    printed = example("episodes.py", path).splitlines()
    verdicts = ["failure"] * 2 + ["success"] * 3
    assert printed == [f"episode_{n} ({4 + 2 * n}, 48, 64, 3) {verdict}" for n, verdict in enumerate(verdicts)]
    with h5py.File(path) as file:
        joints, action = file["episode_4/obs/joints"][()], file["episode_4/action"][()]
        same(joints[1:], (joints + action)[:-1])
        same(file["episode_4/reward"], -np.abs(joints).sum(axis=1))


def test_nexusformat_opens_the_events(path):
    installed("nexusformat")
    total = int(example("neutrons.py", path).split()[0])
    code = """
        from nexusformat.nexus import nxload
        entry = nxload(sys.argv[1]).entry
        (events,), log = entry.NXevent_data, entry.sample.temperature
        starts, flight = events.event_index.nxdata.astype(int), events.event_time_offset.nxdata
        assert starts[0] == 0 and (starts[1:] == events.event_end.nxdata[:-1]).all()
        assert all((np.diff(pulse) >= 0).all() for pulse in np.split(flight, starts[1:]))
        print(len(events.event_id), len(flight), len(events.event_time_zero))
        print(log.nxclass, len(log.value), log.value.units)
    """
    assert python(code, path).stdout == f"{total} {total} 1400\nNXlog 100 K\n"


def test_xarray_decodes_the_log(path):
    installed("xarray", "netCDF4")
    assert [example("logger.py", path) for _ in range(2)] == ["60 readings\n", "120 readings\n"]
    code = """
        import xarray
        minutes = np.arange(120)
        with xarray.open_dataset(sys.argv[1], group="readings", engine="netcdf4") as log:
            np.testing.assert_array_equal(log["time"], np.datetime64("2025-03-01T08:00") + minutes)
            np.testing.assert_array_equal(log["pressure"], 1013 - minutes / 8)
            np.testing.assert_array_equal(log["humidity"], np.where(minutes % 20 == 10, np.nan, 40 + minutes % 5))
        with xarray.open_dataset(sys.argv[1], group="notes", engine="netcdf4") as notes:
            assert notes["text"].values[: notes["text_index"].values[0]].tobytes().decode().endswith("21 °C")
            assert notes["time"].values[0] == np.datetime64("2025-03-01T08:10")
    """
    python(code, path)

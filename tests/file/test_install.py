"""`install()` and `h5fast run`, and libraries that write through h5py."""

import contextlib
import functools
import subprocess
import sys

import h5py
import numpy as np
import pytest
from file.test_programs import shown
from h5py import File as ImportedEarlier

import h5fast


def test_install_reaches_every_way_to_open_and_can_be_undone(tmp_path):
    with h5py.File(tmp_path / "before.h5", "w") as before:
        with h5fast.install():
            h5fast.install().uninstall()  # which leaves the outer one
            during = ImportedEarlier(name=tmp_path / "during.h5", mode="w", flush_interval=None)
            assert type(during) is h5fast.File and type(before["/"].file) is h5py.File
            assert isinstance(before, h5py.File) and isinstance(during, h5py.File)
        with during, h5py.File(tmp_path / "after.h5", "w") as after:
            assert type(after) is h5py.File and type(during.create_dataset("x", data=[1])) is h5fast.Dataset
            assert not isinstance(after, h5fast.File)


def test_a_subclass_of_h5py_file_stays_itself(path):
    class Mine(h5py.File):
        pass

    with h5fast.install(), Mine(path, "w") as file:
        assert type(file) is Mine


def test_our_classes_are_found_where_those_of_h5py_are_listed(path):
    @functools.singledispatch
    def kind(_):
        return "other"

    kind.register(h5py.Group, lambda _: "group")
    with h5fast.File(path, "w") as file:
        members = [file, file.create_group("g"), file.create_dataset("x", data=1)]
        table = {h5py.File: 0, h5py.Group: 1, h5py.Dataset: 2}
        assert [table[type(each)] for each in members] == [0, 1, 2]
        assert [kind(each) for each in members] == ["group", "group", "other"]
        assert not isinstance(h5py.Dataset(members[2].id), h5fast.Dataset)


PROGRAM = """
import atexit, pickle, sys, h5py, beside
class Own: pass
atexit.register(lambda: pickle.dumps(Own()))
with h5py.File("run.h5", "w") as file:
    print(__name__, file.create_dataset("x", data=[1]).append.__name__, sys.argv[1:], sys.argv[0][-10:])
sys.exit(7) if sys.argv[1:] else 1 / 0
"""


def run(folder, *words):
    return subprocess.run([sys.executable, "-m", "h5fast", "run", *words], cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize("target", [["in/program.py"], ["-m", "program"]])
def test_run_gives_a_program_its_arguments_and_its_status(tmp_path, target):
    (folder := tmp_path / "in").mkdir()
    (folder / "program.py").write_text(PROGRAM)
    (folder / "beside.py").write_text("")
    start = folder if "-m" in target else tmp_path
    done = run(start, *target, "-h", "--", "é")
    assert (done.returncode, done.stdout, done.stderr) == (7, "__main__ append ['-h', '--', 'é'] program.py\n", "")
    done = run(start, *target)
    assert done.returncode == 1 and "ZeroDivisionError" in done.stderr and done.stderr.count('  File "') == 1


@pytest.mark.parametrize(("words", "cause"), [([], "expected"), (["-m"], "expected"), (["no.py"], "No such file")])
def test_run_says_what_is_missing(tmp_path, words, cause):
    done = run(tmp_path, *words)
    assert done.returncode == 2 and cause in done.stderr


def with_h5netcdf(path):
    import h5netcdf

    with h5netcdf.File(path, "w") as file:
        file.dimensions = {"time": None, "x": 3}
        file.attrs["title"] = "é"
        values = file.create_group("g").create_variable("v", ("time", "x"), "f4", fillvalue=-1, compression="gzip")
        for n in range(30):
            file.resize_dimension("time", n + 1)
            values[n] = [n, 2, 3]


def with_xarray(path):
    import xarray

    variables = {"v": (("t", "x"), np.arange(12.0).reshape(4, 3), {"units": "m"}), "name": ("x", ["a", "é", ""])}
    data = xarray.Dataset(variables, {"t": np.arange(4).astype("M8[D]").astype("M8[ns]")})
    data.to_netcdf(path, engine="h5netcdf", unlimited_dims=["t"], encoding={"v": {"zlib": True}})
    with xarray.open_dataset(path, engine="h5netcdf") as found:
        assert found.identical(data)


def with_anndata(path):
    import anndata
    import scipy.sparse

    data = anndata.AnnData(scipy.sparse.csr_matrix(np.eye(4)), {"kind": list("abab")}, uns={"n": 1, "s": {"t": "é"}})
    data.write_h5ad(path, compression="gzip")
    assert anndata.read_h5ad(path).obs.equals(data.obs)


def with_pynwb(path):
    import datetime

    import pynwb
    from hdmf.data_utils import DataChunkIterator

    when = datetime.datetime(2026, 1, 1, tzinfo=datetime.timezone.utc)
    data = pynwb.NWBFile("a session", "id", when, file_create_date=when)
    rows = DataChunkIterator(np.full(4, n) for n in range(300))
    data.add_acquisition(pynwb.TimeSeries(name="x", data=rows, unit="V", rate=1.0))
    with pynwb.NWBHDF5IO(path, "w") as file:
        file.write(data)
    with pynwb.NWBHDF5IO(path) as file:
        assert file.read().acquisition["x"].data[-1, 0] == 299


def with_emcee(path):
    import emcee

    backend = emcee.backends.HDFBackend(str(path))
    sampler = emcee.EnsembleSampler(8, 2, lambda x: (-x @ x, x[0]), backend=backend)
    start = emcee.State(np.random.default_rng(0).random((8, 2)), random_state=np.random.RandomState(0).get_state())
    sampler.run_mcmc(start, 10)


def with_mdanalysis(path):
    import MDAnalysis
    from MDAnalysis.coordinates.H5MD import H5MDWriter

    universe = MDAnalysis.Universe.empty(30, trajectory=True)
    universe.dimensions, step = [10, 10, 10, 90, 90, 90], universe.trajectory.ts
    with H5MDWriter(str(path), 30, timeunit="ps", lengthunit="nm") as writer:
        for n in range(200):
            step.frame, step.positions = n, np.full((30, 3), n)
            writer.write(universe)


def written(path):
    """All but NWB's random ids. References are shown by their class alone."""

    def add(name, member):
        found[name] = [(key, shown(value)) for key, value in member.attrs.items() if key != "object_id"]
        if isinstance(member, h5py.Dataset):
            found[name] += [member.maxshape, member.chunks, member.compression, shown(member[()])]

    found = {}
    with h5py.File(path) as file:
        add("/", file)
        file.visititems(add)
    return found


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("needs", "write"),
    [
        ("h5netcdf", with_h5netcdf),
        ("xarray h5netcdf", with_xarray),
        ("anndata", with_anndata),
        ("pynwb", with_pynwb),
        ("emcee", with_emcee),
        ("MDAnalysis", with_mdanalysis),
    ],
)
def test_a_library_writes_the_same_under_install(tmp_path, monkeypatch, needs, write):
    for name in needs.split():
        pytest.importorskip(name)
    opened, open_file = [], h5fast.File.__init__
    monkeypatch.setattr(h5fast.File, "__init__", lambda *args, **more: opened.append(1) or open_file(*args, **more))
    for name, context in [("plain.nwb", contextlib.nullcontext), ("fast.nwb", h5fast.install)]:
        with context():
            write(tmp_path / name)
    assert opened and written(tmp_path / "fast.nwb") == written(tmp_path / "plain.nwb")

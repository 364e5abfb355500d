"""Datasets that other programs, or older filter plugins, have made."""

import os

import h5py
import numpy as np
import pytest
from support import python, read, same

import h5fast
from h5fast._description import filters_of


def by_appender(dataset, row):
    with h5fast.Appender(dataset) as appender:
        appender.append(row)


def by_assignment(dataset, row):
    dataset.resize(len(dataset) + 1, axis=0)
    dataset[-1] = row


@pytest.mark.parametrize("name", ["log/table", "soft", "hard"])
@pytest.mark.parametrize("write", [by_appender, by_assignment, h5fast.Dataset.append])
def test_select_finds_a_row_added_to_an_indexed_pandas_table(path, write, name):
    tables, pandas = pytest.importorskip("tables"), pytest.importorskip("pandas")
    pandas.DataFrame({"ohms": [1.0, 2.0]}).to_hdf(path, key="log", format="table", data_columns=True)
    with h5fast.File(path, "r+") as file:
        if name != "log/table":
            file[name] = h5py.SoftLink("/log/table") if name == "soft" else file["log/table"]
        write(file[name], (2, 470.0))
    with pandas.HDFStore(path, "r") as store:
        for query in ("index > 1", "ohms > 100"):
            assert store.select("log", where=query)["ohms"].tolist() == [470.0]
    with tables.open_file(path, "a") as file:
        table = file.root.log.table
        assert table.cols.ohms.index.dirty
        table.reindex_dirty()
        assert not table.cols.ohms.index.dirty and len(table.read_where("ohms > 100")) == 1


def test_reading_a_table_leaves_its_indexes_clean(path):
    tables, pandas = pytest.importorskip("tables"), pytest.importorskip("pandas")
    pandas.DataFrame({"ohms": [1.0, 2.0]}).to_hdf(path, key="log", format="table", data_columns=True)
    with h5fast.File(path, "r+") as file:
        assert len(h5fast.Dataset(file["log/table"])[()]) == 2
    with tables.open_file(path) as file:
        assert not file.root.log.table.cols.ohms.index.dirty


def test_a_filter_with_many_parameters(file):
    parameters = tuple(range(1000, 1200))
    creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    creation.set_chunk((4,))
    creation.set_filter(400, h5py.h5z.FLAG_OPTIONAL, parameters)
    made = h5py.h5d.create(file.id, b"x", h5py.h5t.STD_I32LE, h5py.h5s.create_simple((4,)), creation)
    assert [each[:2] for each in filters_of(h5py.Dataset(made))] == [(400, parameters)]


# A plugin's class in hdf5plugin, its settings, other settings, and the parameters as an older version stored them.
OLDER = {
    "Zfp": ({"reversible": True}, {"precision": 9}, lambda today: (0x10005110, *today[1:])),
    "Blosc2": ({}, {"clevel": 1}, lambda today: today[:7]),
    "Blosc": ({"cname": "blosclz"}, {"cname": "zlib"}, lambda today: (2, 1, *today[2:4])),
    "Bitshuffle": ({}, {"cname": "none"}, lambda today: (0, 2, *today[2:])),
    "Zstd": ({}, {"clevel": 9}, lambda today: ()),
    "LZ4": ({}, {"nbytes": 1024}, lambda today: ()),
    "BZip2": ({}, {"blocksize": 1}, lambda today: ()),
}
ROWS = np.arange(90 * 8, dtype="f4").reshape(90, 8)


@pytest.fixture(scope="module")
def older_files(tmp_path_factory):
    """Where a plugin is not loaded, HDF5 stores its parameters as they are given."""
    plugins, folder, filters = pytest.importorskip("hdf5plugin"), tmp_path_factory.mktemp("older"), {}
    with h5py.File(folder / "today.h5", "w") as file:
        for name, (settings, _, as_older) in OLDER.items():
            (today,) = filters_of(
                file.create_dataset(name, (32, 8), "f4", chunks=(32, 8), **getattr(plugins, name)(**settings))
            )
            filters[name] = today.number, as_older(today.parameters)
    code = """
        for name, (number, parameters) in eval(sys.argv[1]).items():
            with h5py.File(name, "w", libver=("v110", "v110")) as file:
                options = {"compression": number, "compression_opts": parameters, "allow_unknown_filter": True}
                file.create_dataset("x", (40, 8), "f4", maxshape=(None, 8), chunks=(32, 8), **options)
    """
    python(code, filters, cwd=folder, env={**os.environ, "HDF5_PLUGIN_PRELOAD": "::"})
    for name in OLDER:
        with h5py.File(folder / name, "r+", libver=("v110", "v110")) as file:
            assert filters_of(file["x"])[0][:2] == filters[name]
            file["x"][...] = ROWS[:40]
    return folder


@pytest.mark.parametrize("name", OLDER)
def test_a_file_of_an_older_plugin_goes_on_with_the_same_settings_only(path, older_files, name):
    same_settings, others = (getattr(pytest.importorskip("hdf5plugin"), name)(**each) for each in OLDER[name][:2])
    path.write_bytes((older_files / name).read_bytes())
    with h5fast.Recorder(path, {"x": h5fast.Column(8, "f4", **same_settings)}, "a") as run:
        run["x"].extend(ROWS[40:50])
    with h5py.File(path, "r+") as file:
        with pytest.raises(ValueError, match="filters"):
            h5fast.create_dataset(file, "x", 8, "f4", exist_ok=True, **others)
        h5fast.create_dataset(file, "x", 8, "f4", exist_ok=True, **same_settings).extend(ROWS[50:])
    same(read(path), ROWS)


@pytest.mark.parametrize("shape", [(2,), (2, 3)])
def test_a_vlarray_whose_items_are_arrays_is_refused_before_it_takes_a_row(path, shape):
    tables = pytest.importorskip("tables")
    with tables.open_file(path, "w") as file:
        file.create_vlarray("/", "pairs", tables.Int32Atom(shape=shape)).append(np.ones((1, *shape)))
    with h5py.File(path, "a") as file:
        for take in (h5fast.Appender, lambda dataset: h5fast.Dataset(dataset).append(np.ones((1, *shape)))):
            with pytest.raises(TypeError, match=r"'/pairs'.*cannot write"):
                take(file["pairs"])

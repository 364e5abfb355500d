"""The examples, and every code block of the README and the docs."""

import gzip
import re
import subprocess
import sys

import h5py
import numpy as np
import pytest
from support import ENVIRONMENT, FASHION, ROOT, example, h5dump, need, python, read, same
from systems import CLUSTER, SHELL, require

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_instrument(path):
    example("instrument.py", path)
    dump = h5dump("-y", path).decode()
    assert "( 10, 5 ) / ( H5S_UNLIMITED, 5 )" in dump
    numbers = re.findall(r"\d+", dump[dump.index("DATA {") :])
    assert list(map(int, numbers)) == [i + j for i in range(10) for j in range(5)]


@pytest.mark.long
def test_digits(path, tmp_path):
    image = pytest.importorskip("matplotlib.image")
    need(FASHION.exists(), "Debian's dataset-fashion-mnist")
    source = FASHION / "t10k-images-idx3-ubyte.gz"
    example("digits.py", source, path, tmp_path / "digits.png")
    with h5py.File(path) as file:
        assert file["images"].maxshape == (100, 28, 28) and list(file["size"]) == [28, 28]
        assert file["images"][()].tobytes() == gzip.decompress(source.read_bytes())[16 : 16 + 19 * 784]
    assert image.imread(tmp_path / "digits.png")[..., 0].std() > 0.2


def test_vectors(path):
    example("vectors.py", path)
    assert read(path, "data").dtype == read(path, "label").dtype == "f4"
    same(read(path, "data"), (np.arange(512) + np.arange(1000)[:, None] / 4).reshape(1000, 512, 1, 1))
    same(read(path, "label"), np.arange(1000) % 10)


def test_monitor(path, tmp_path):
    image = pytest.importorskip("matplotlib.image")
    assert example("monitor.py", path, tmp_path / "hour.png") == "360 of 1080 readings, from 2025-03-01T02:00:00 on\n"
    assert np.ptp(image.imread(tmp_path / "hour.png")[..., :3], axis=2).max() > 0.3  # the line has a colour


@pytest.mark.long
def test_beamline_and_viewer(tmp_path):
    pytest.importorskip("nexusformat")
    path = tmp_path / "scan.nxs"
    with subprocess.Popen([sys.executable, ROOT / "examples/beamline.py", path, "0.5"]) as scan:
        assert len(example("viewer.py", path).splitlines()) == 100
    assert scan.returncode == 0
    code = """
        import matplotlib
        matplotlib.use("agg")
        from matplotlib import pyplot
        from nexusformat.nexus import nxload
        root = nxload(sys.argv[1])
        root.plot()
        instrument = root.entry.instrument
        assert (pyplot.gca().lines[0].get_ydata() == instrument.detector.data.nxdata.sum(axis=(1, 2))).all()
        print(instrument.detector.data.shape, instrument.encoder.value.shape, "end_time" in root.entry)
    """
    assert python(code, path).stdout == "(100, 96, 96) (1000,) True\n"


@pytest.mark.parametrize(
    ("name", "printed"),
    [
        ("rollover.py", "(1000, 256) ['run_000000.h5', 'run_000001.h5', 'run_000002.h5']"),
        ("side_by_side.py", "[0 1 2 3 4 5]"),
        ("training_set.py", "epoch 1: 5000 of 5000 right, in 20 batches"),
        ("pipe.sh", "in 3 parts"),
        pytest.param("cluster.py", ", 64)", marks=pytest.mark.long),
        pytest.param("demo.py", "each is right", marks=pytest.mark.long),
    ],
)
def test_the_others(path, name, printed):
    if name == "cluster.py":
        pytest.importorskip("distributed")
        require(CLUSTER)
    assert printed in example(name, path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_docs(page, tmp_path):
    """A page's Python blocks run as one program, and then its shell blocks, less those that set up the project."""
    text = page.read_text("utf-8")
    for link in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / link).exists()
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    assert {language for language, _ in blocks} <= {"python", "sh", "text", "json"}
    program = "\n".join(code for language, code in blocks if language == "python")
    for module in {"hdf5plugin", "dask", "pandas", "xarray"} & set(re.findall(r"import (\w+)", program)):
        pytest.importorskip(module)
    (tmp_path / "page.py").write_text(program, "utf-8")
    subprocess.run([sys.executable, "-W", "error::ResourceWarning", "page.py"], cwd=tmp_path, check=True)
    for line in "".join(code for language, code in blocks if language == "sh").replace("\\\n", "").splitlines():
        require(SHELL)
        if line.startswith("make "):
            subprocess.run(f"make --dry-run {line[5:]}", shell=True, cwd=ROOT, check=True, capture_output=True)
        elif not line.startswith("pip install"):  # tests/matrix.sh installs in each of those ways
            subprocess.run(line, shell=True, cwd=tmp_path, check=True, env=ENVIRONMENT)

"""Public objects name `h5fast` as their module, and the package names its version."""

import inspect
import pickle
import re
import runpy
from pathlib import Path

import pytest

import h5fast

OBJECTS = [name for name in h5fast.__all__ if not inspect.ismodule(getattr(h5fast, name))]


@pytest.mark.parametrize("name", OBJECTS)
def test_a_public_object_is_pickled_by_its_public_name(name):
    member = getattr(h5fast, name)
    assert (member.__module__, member.__qualname__) == ("h5fast", name)
    assert pickle.loads(pickle.dumps(member)) is member


def test_the_objects_of_submodules_name_those():
    assert (h5fast.caffe.ShardWriter.__module__, h5fast.dask.to_hdf5.__module__) == ("h5fast.caffe", "h5fast.dask")


def test_the_reference_is_what_the_docstrings_give():
    """`make reference` writes it anew."""
    script = runpy.run_path(str(Path(__file__).parents[1] / "docs" / "make_reference.py"))
    assert script["PAGE"].read_text("utf-8") == script["page"]()


def test_the_version_is_that_of_the_changelog():
    changelog = Path(__file__).parents[1] / "CHANGELOG.md"
    assert re.search(r"^## (.+)", changelog.read_text("utf-8"), re.MULTILINE)[1] == h5fast.__version__


@pytest.mark.long
def test_a_first_program_passes_mypy_and_its_mistakes_do_not(tmp_path):
    api = pytest.importorskip("mypy.api")
    (program := tmp_path / "first.py").write_text(
        "import h5fast\n"
        "streams = {'scan': {'a': h5fast.Column()}, 'level': h5fast.Column()}\n"
        "with h5fast.Recorder('run.h5', streams, 'w') as run:\n"
        "    run['scan'].append(a=1.0)\n"
        "    run['level'].extend([1.0])\n"
        "    run['level'].apend(1.0)\n"
        "h5fast.Recorder('run.h5', streams, 'r')\n"
    )
    report = api.run(["--config-file=", "--follow-imports=silent", "--ignore-missing-imports", str(program)])[0]
    assert re.findall(r"first\.py:(\d+): error", report) == ["6", "7"]

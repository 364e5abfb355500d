"""Appenders inside HDF5's callbacks, where it cannot flush the file that it is walking."""

import shutil

import h5py
import pytest
from support import python, read

import h5fast

WALKS = {
    "visititems": "file.visititems(lambda name, _: add(name))",
    "visit": "file.visit(add)",
    "low level": "file.id.links.iterate(lambda name: add(name.decode()))",
}


@pytest.mark.parametrize("walk", WALKS)
@pytest.mark.parametrize("opener", ["h5py", "h5fast"])
def test_an_appender_flushes_and_closes_inside_a_walk(path, opener, walk):
    code = f"""
        def add(name):
            with h5fast.Appender(file[name]) as appender:
                appender.append(7)
                appender.flush()
                appender.append(8)
            assert file[name][-1] == 8
            outer.close()

        with {opener}.File(sys.argv[1], "w") as file:
            outer = h5fast.Appender(h5fast.create_dataset(file, "a"))
            outer.append(1)
            outer.flush()
            h5fast.create_dataset(file, "b")
            {WALKS[walk]}
    """
    assert python(code, path).stderr == ""
    assert (read(path, "a").tolist(), read(path, "b").tolist()) == ([1, 7, 8], [7, 8])


def test_a_walk_of_another_file_puts_off_no_flush(tmp_path):
    def copy(_, member):
        appender.extend(member[()])
        appender.flush()
        shutil.copy(tmp_path / "to.h5", tmp_path / "killed.h5")

    with h5py.File(tmp_path / "from.h5", "w") as source, h5py.File(tmp_path / "to.h5", "w", locking=False) as target:
        source["x"] = [1, 2]
        with h5fast.Appender(h5fast.create_dataset(target, "x")) as appender:
            source.visititems(copy)
    assert read(tmp_path / "killed.h5").tolist() == [1, 2]

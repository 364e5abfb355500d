"""A write that really fails inside HDF5 never ends in a flush that succeeds over lost rows.

HDF5 sees such failures only in files that are not crash-safe. tests/file/test_commits.py has the others.
"""

import sys

import numpy as np
import pytest
from support import preloading, python, read, same

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="preloads a library")

# Each fork has another write fail, and then does as a patient program would: it tries each step again.
EACH_WRITE = """
    import ctypes, errno
    fail_after, (folder, writer, options) = ctypes.CDLL(None).fail_after, sys.argv[1:]

    def patiently(step):
        try:
            step()
        except (OSError, RuntimeError) as error:  # the second is h5py's, from a flush
            assert "No space left" in str(error), error
            step()

    def write(path, passing):
        file = h5fast.File(path, "w", driver="sec2", rdcc_nbytes=1100)  # two chunks, so that writing one drops another
        x, y = (h5fast.create_dataset(file, name, (), "i8", chunk_rows=64, **eval(options)) for name in "xy")
        owner = h5fast.TableAppender({"x": x, "y": y}) if writer == "table" else file

        def assign(rows):
            for name in "xy":
                file[name].resize((rows[-1],))
                file[name][rows[0] - 1 :] = rows

        def extend(rows):
            for dataset in (x, y):
                dataset.extend(rows[len(dataset) - rows[0] + 1 :])

        add = {"table": lambda rows: owner.extend(rows, rows), "assign": assign, "extend": extend}[writer]
        add(np.arange(1, 101))
        owner.flush()
        fail_after(passing)
        try:
            for rows in np.split(np.arange(101, 601), [20, 28, 300, 330]):
                patiently(lambda: add(rows))
            patiently(owner.flush)
        except OSError as error:
            assert error.errno == errno.ENOSPC and "may be gone" in str(error), error
            return "refused"
        if fail_after(-1) >= 0:
            return "done"
        owner.close()
        file.close()
        return "whole"

    for passing in range(100):
        if not os.fork():
            try:
                outcome = write(f"{folder}/{passing}.h5", passing)
            except BaseException as error:
                outcome = repr(error)
            print(outcome, flush=True)
            os._exit(outcome == "done")  # HDF5 may crash in closing a file after a failure
        if os.wait()[1]:
            break
"""


@pytest.fixture(scope="module")
def failing():
    return preloading("append/failing_writes.c")


@pytest.mark.parametrize("options", [{}, {"compression": "gzip"}], ids=str)
@pytest.mark.parametrize("writer", ["table", "extend", "assign"])
@pytest.mark.sliced(5)
def test_whichever_write_fails_a_flush_that_returns_has_every_row(tmp_path, failing, writer, options):
    *outcomes, last = python(EACH_WRITE, tmp_path, writer, options, env=failing).stdout.splitlines()
    assert last == "done"
    # A whole chunk that could not be written drops nothing from HDF5's cache, so it may be tried again.
    assert set(outcomes) == ({"refused"} if writer == "assign" else {"refused", "whole"})
    for passing, outcome in enumerate(outcomes):
        for name in "xy" if outcome == "whole" else "":
            same(read(tmp_path / f"{passing}.h5", name), np.arange(1, 601))


def test_giving_up_leaves_no_row_of_zeros(path, failing):
    code = """
        import ctypes, pytest
        file = h5py.File(sys.argv[1], "w")
        appender = h5fast.Appender(h5fast.create_dataset(file, "x", (), "i8", chunk_rows=64, compression="gzip"))
        appender.extend(np.arange(1, 101))
        appender.flush()
        appender.extend(np.arange(101, 121))
        ctypes.CDLL(None).fail_after(0)
        for step in (appender.flush, appender.flush, appender.close):
            with pytest.raises(OSError, match="No space left"):
                step()
        appender.close(discard=True)
        assert file["x"].shape == (100,)
        os._exit(0)
    """
    python(code, path, env=failing)


def test_giving_up_keeps_the_rows_that_are_certain(path, failing):
    """One row starts in HDF5's cache, and whole chunks follow it. Only the last rows of one column are in doubt."""
    code = """
        import ctypes, pytest
        file = h5py.File(sys.argv[1], "w")
        wide = h5fast.create_dataset(file, "wide", 512, "i8", chunk_rows=1)
        narrow = h5fast.create_dataset(file, "narrow", 8, "i8", chunk_rows=64, compression="gzip")
        for dataset in (wide, narrow):
            dataset.append(np.ones(dataset.shape[1]))
        table = h5fast.TableAppender({"wide": wide, "narrow": narrow})
        table.extend(np.ones((6399, 512)), np.ones((6399, 8)))
        table.extend(np.ones((10, 512)), np.ones((10, 8)))
        ctypes.CDLL(None).fail_after(10)  # past the chunks of the wide column
        with pytest.raises(OSError, match="No space left"):
            table.flush()
        table.close(discard=True)
        assert (len(wide), len(narrow)) == (6410, 6400)
        os._exit(0)
    """
    python(code, path, env=failing)

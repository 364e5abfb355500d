"""A long run needs no more memory than a short one."""

import os

import pytest
from systems import SANITIZED, resident


@pytest.mark.sliced(6)
def test_memory_does_not_grow_with_the_run(run, path):
    resident()  # skips where it cannot tell
    code = """
        from systems import resident
        x, sizes = make(), []
        for count in (300_000, 2_700_000):
            for i in range(count):
                x.append(i)
            sizes.append(resident())
        close(x)
        print(sizes[1] - sizes[0])
    """
    growth = int(run(code).stdout)
    parts = len(os.listdir(path.parent)) - 1  # HDF5 1.10 needs this much for each as it writes a master
    assert growth < 16e6 + 0.25e6 * parts or SANITIZED

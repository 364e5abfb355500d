"""Runs a script once for each kind of writer, with and without threads."""

import pytest
from support import python

OPENERS = {
    "appender": "x = h5fast.Appender(h5fast.create_dataset(h5py.File(path, 'w'), 'x', **column), **options)",
    "recorder": "x = h5fast.Recorder(path, {'x': h5fast.Column(**column)}, **options)['x']",
    "rolling": "x = h5fast.Recorder(path, {'x': h5fast.Column(**column)}, rows_per_file=30_000, **options)['x']",
}


@pytest.fixture(params=[(opener, threads) for opener in OPENERS for threads in (0, 2)], ids=str)
def run(request, path):
    """Runs a script in which `make()` gives an appender of integers."""
    opener, threads = request.param
    prelude = f"""
        path = sys.argv[1]
        column = dict(dtype="i8", compression="gzip", chunk_rows=1000)
        def make(path=path, **options):
            options = dict(threads={threads}, buffer_bytes=200_000, **options)
            {OPENERS[opener]}
            return x
        def close(x):
            x._lease.pipeline.close()
    """
    return lambda code, **options: python(prelude + code, path, **options)

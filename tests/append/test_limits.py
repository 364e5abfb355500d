"""The stated limits of an appender's options: the last value within each works, and the next is refused."""

import threading
import tracemalloc

import pytest
from support import eventually, frames, same

import h5fast


def test_the_most_threads_store_every_row_and_end_with_the_appender(file):
    rows, before = frames(300, (40, 40)), set(threading.enumerate())
    dataset = h5fast.create_dataset(file, "x", (40, 40), "u2", chunk_rows=2, compression="gzip")
    with h5fast.Appender(dataset, threads=1024) as appender:
        appender.extend(rows)
    same(dataset[()], rows)
    eventually(lambda: set(threading.enumerate()) <= before)


def test_the_largest_buffer_takes_memory_only_as_rows_come(file):
    dataset = h5fast.create_dataset(file, "x")
    tracemalloc.start()
    try:
        with h5fast.Appender(dataset, buffer_bytes=2**40, threads=1) as appender:
            appender.extend(range(100_000))
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()
    same(dataset[()], range(100_000))


@pytest.mark.parametrize(("name", "most"), [("threads", 1024), ("buffer_bytes", 2**40)])
def test_one_more_is_refused_before_anything_is_made(file, tmp_path, name, most):
    cause = f"expected {name} from 0 to {most}, got {most + 1}"
    with pytest.raises(ValueError, match=cause):
        h5fast.Appender(h5fast.create_dataset(file, "x"), **{name: most + 1})
    with pytest.raises(ValueError, match=cause):
        h5fast.Recorder(tmp_path / "never.h5", {"x": h5fast.Column()}, **{name: most + 1})
    assert not list(tmp_path.glob("never*"))

"""What a buffer does with memory: the caller's, when it runs out, and its own, once it is closed."""

import tracemalloc

import numpy as np
import pytest
from support import python, read
from systems import MEMORY_LIMITS

import h5fast


@MEMORY_LIMITS
@pytest.mark.parametrize("call", ["append(rows[0])", "extend(rows)"])
@pytest.mark.parametrize("shape", ["rows.shape[1]", "(None,)"], ids=["fixed", "ragged"])
def test_rows_that_can_be_neither_written_nor_copied_are_not_read_later(path, call, shape):
    code = f"""
        import resource
        rows = np.ones((1, 2**26) if "append" in {call!r} else (16, 2**22), "u1")
        with h5fast.Recorder(sys.argv[1], {{"x": h5fast.Column({shape}, "u1")}}, threads=0, buffer_bytes=0) as run:
            with open("/proc/self/statm") as statm:
                mapped = int(statm.read().split()[0]) * resource.getpagesize()
            limits = {{resource.RLIMIT_FSIZE: 2**20, resource.RLIMIT_AS: mapped + 2**24}}
            before = {{kind: resource.getrlimit(kind) for kind in limits}}
            for kind, limit in limits.items():
                resource.setrlimit(kind, (limit, before[kind][1]))
            try:
                run["x"].{call}
            except MemoryError:
                print(len(run["x"]), rows.shape[1])
            for kind in limits:
                resource.setrlimit(kind, before[kind])
            rows[:] = 2
            run["x"].append(np.full(rows.shape[1], 3, "u1"))
    """
    taken, size = map(int, python(code, path).stdout.split())
    assert taken == 0
    assert np.array_equal(read(path).reshape(-1), np.full(size, 3, "u1"))
    path.unlink()


def test_a_closed_stream_lets_go_of_its_buffer(path):
    columns = {"image": h5fast.Column((64, 64), "u1"), "hits": h5fast.Column((None,)), "n": h5fast.Column()}
    with h5fast.Recorder(path, {f"s{i}": columns for i in range(20)}, threads=0) as run:
        tracemalloc.start()
        try:
            for stream in run.values():
                with stream:
                    stream.append(np.ones((64, 64)), [1], 2)
            held = tracemalloc.get_traced_memory()[0]
        finally:
            tracemalloc.stop()
        assert held < 20 * 10_000  # one block of one stream takes more than this
        assert (len(run["s0"]), run["s0"].stats.flushed, run["s0"].closed) == (1, 1, True)
        for call in (run["s0"].append, run["s0"].extend):
            with pytest.raises(ValueError, match="closed"):
                call(image=[], hits=[], n=[])

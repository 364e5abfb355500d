"""A slice of the campaigns in crashes.py, which `make soak` runs whole."""

import ast

import pytest
import systems
from support import preloading, python, small_disk

systems.require(systems.PRELOAD, whole_module=True)

from stress.crashes import EXACT, JOURNALLED, UNREADABLE, WRONG  # noqa: E402


def outcomes(call, folder, source=None, **options):
    code = f"from stress.crashes import *; folder = Path(sys.argv[1]); print(dict({call}))"
    options |= {"env": preloading(source)} if source else {}
    done = python(code, folder / "run", **options)
    return ast.literal_eval(done.stdout) if done.stdout else done.stderr


def test_kills_at_random_instants(tmp_path):
    assert outcomes("kill_at_random(folder, range(7), 2)", tmp_path)[EXACT]


def test_the_same_kills_do_ruin_the_files_of_plain_h5py(tmp_path):
    assert outcomes("kill_at_random(folder, [2, 3], 2, is_ours=False)", tmp_path).keys() & {UNREADABLE, WRONG}


def test_a_kill_at_each_system_call(tmp_path):
    found = outcomes("kill_at_each_call(folder, [0, 3, 5, 13], 37)", tmp_path, "stress/cut_short.c")
    assert found[EXACT] and found[JOURNALLED]


def test_a_limit_on_the_size_of_the_file(tmp_path):
    assert outcomes("run_out_of_room(folder, range(10), really=False)", tmp_path)["of which stopped by the error"]


def test_a_full_file_system(tmp_path):
    with small_disk(tmp_path / "small", 16) as disk:
        assert outcomes("run_out_of_room(folder, range(10, 20), really=True)", disk)["of which stopped by the error"]


def test_power_cuts(tmp_path):
    found = outcomes("cut_power(folder, [0, 3], 12)", tmp_path, "stress/cuts/logged.c")
    assert found[EXACT] and found[JOURNALLED]


def test_the_same_cuts_do_ruin_a_file_that_is_not_synced(tmp_path):
    call = "cut_power(folder, [1], 30, without_syncs=True)"
    assert "AssertionError" in outcomes(call, tmp_path, "stress/cuts/logged.c", status=1)


@pytest.mark.parametrize(
    ("dtype", "odd_bytes", "chunks"), [("f8", 0, None), ("f8", 3, None), ("i4,f8", 0, None), ("f8", 3, (300_000,))]
)
@pytest.mark.sliced(4)
def test_a_kill_in_a_large_assignment_leaves_each_value_old_or_new(tmp_path, dtype, odd_bytes, chunks):
    every = 3 if odd_bytes or "," in dtype else 1
    call = f"kill_in_large_assignments(folder, {dtype!r}, {odd_bytes}, {chunks}, {every})"
    assert outcomes(call, tmp_path, "stress/cut_short.c")["in part"]

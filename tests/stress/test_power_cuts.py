"""After a power cut at any instant, `recover` gives back every row that was promised. `make cuts` tries far more."""

import os

import pytest
import systems
from support import preloading, python

systems.require(systems.PRELOAD, whole_module=True)

from stress.cuts.cases import CASES  # noqa: E402

pytestmark = pytest.mark.timeout(0 if "H5FAST_CUT_IMAGES" in os.environ else 900)
IMAGES = int(os.environ.get("H5FAST_CUT_IMAGES", 0))
SETTINGS = [(False, 4096), (True, 512), (False, 512), (True, 4096)]  # `fsync`, and the size at which writes tear
# The Dask writer syncs each part on the host that wrote it. On one host, `stitch` then does so again.
NEEDED_ONLY_ACROSS_HOSTS = "dask.py"


@pytest.fixture(scope="module")
def logged():
    return preloading("stress/cuts/logged.c")


def trials_of(images, names=tuple(CASES)):
    """By default each case gets a few images in one of the settings. Otherwise each gets `images` in every one."""
    if not images:
        return [(name, 12, n, *SETTINGS[n % 4]) for n, name in enumerate(names)]
    counts = [min(50, images - done) for done in range(0, images, 50)]  # each recording serves for 50
    return [(name, count, seed, *each) for seed, count in enumerate(counts) for name in names for each in SETTINGS]


def cut(folder, environment, trials, prelude=""):
    code = f"""
        from pathlib import Path
        from stress.cuts.simulated import cut_at_random
        {prelude}
        for name, images, seed, fsync, unit in eval(sys.stdin.read()):
            print(name, seed, fsync, unit, file=sys.stderr)
            cut_at_random(name, Path(sys.argv[1]) / "cut", images, seed, fsync, unit)
    """
    assert trials, "H5FAST_CUT_IMAGES must not be negative"
    python(code, folder, env=environment, input=repr(trials))


@pytest.mark.parametrize("case", CASES)
@pytest.mark.sliced(11)
def test_every_image_is_sound(tmp_path, logged, case):
    cut(tmp_path, logged, [trial for trial in trials_of(IMAGES) if trial[0] == case])


def test_a_few_images_find_a_writer_that_never_syncs(tmp_path, logged):
    prelude = "from h5fast._os.durability import Durability; Durability._call = lambda *_: None"
    with pytest.raises(AssertionError, match=r"after \d+ events"):
        cut(tmp_path, logged, trials_of(20, list(CASES)[:1]), prelude)


@pytest.mark.parametrize("half", [0, 1])
@pytest.mark.long
def test_some_image_is_unsound_without_any_one_sync(tmp_path, logged, half):
    code = f"""
        from pathlib import Path
        from stress.cuts.simulated import sites_of_syncs, syncs_that_are_not_missed
        sites = [site for site in sites_of_syncs() if not site.startswith({NEEDED_ONLY_ACROSS_HOSTS!r})]
        assert len(sites) >= 20
        print(*syncs_that_are_not_missed(Path(sys.argv[1]) / "cut", [None, *sites][{half}::2]))
    """
    assert python(code, tmp_path, env=logged).stdout.split() == ["None"] * (not half)

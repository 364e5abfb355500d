"""Checks an object's header, and mends that of a dataset which a kill tore."""

from collections.abc import Iterator
from dataclasses import replace

from h5fast._format.header import Growing, as_growing, read_growing, read_header
from h5fast._format.metadata import UNDEFINED, Damage, is_sound, with_number
from h5fast._repair.plan import Plan

LONGEST_SEARCH = 2**18  # the most rows that the torn write is assumed to have added
TREE_HEAD_SIZE = 38


def check_header(plan: Plan, address: int, name: str) -> Growing | None:
    """Returns the dataset at `address`, if it is a growing one. HDF5 will judge a header of the older format."""
    what = f"the header of {name!r}"
    if (header := read_header(plan, address, what)) is None:
        return None
    torn = [at for at, block in header.blocks.items() if plan.is_torn(at, block, what)]
    for tree in header.trees():  # HDF5 crashes on these where it should report them
        if not is_sound(plan.read(tree, TREE_HEAD_SIZE, what)):
            raise Damage(f"the B-tree of the links or attributes of {name!r} has a wrong checksum")
    dataset = as_growing(header, what)
    if not torn:
        return dataset
    if dataset is None or torn != [dataset.length_at[0]]:
        raise Damage(f"{what} has a wrong checksum")
    _mend(plan, dataset)
    plan.repairs.append(f"Mended {what}, which was torn.")
    return read_growing(plan, address, name)


def _mend(plan: Plan, dataset: Growing) -> None:
    """The torn block has the new length and the old checksum, so the checksum can name the old length."""
    address, offset = dataset.length_at
    block = dataset.header.blocks[address]

    def earlier() -> Iterator[bytes]:
        yield dataset.bodies(0, UNDEFINED)[address]  # before the first write there was no index
        for length in range(dataset.length, max(-1, dataset.length - LONGEST_SEARCH), -1):
            yield with_number(block[:-4], offset, length)

    for body in earlier():
        if plan.explains(address, block, body):
            return plan.rewrite(address, body)
    raise Damage("the header of a dataset has a wrong checksum that no tear explains")


def shorten(plan: Plan, dataset: Growing, name: str, length: int, why: str) -> Growing:
    """Cut `dataset` to `length` rows in its header. Its index is cut when it is next checked."""
    if length >= dataset.length:
        return dataset
    plan.repairs.append(f"Cut {name!r} from {dataset.length} to {length} rows, {why}.")
    address = dataset.length_at[0]
    plan.rewrite(address, dataset.bodies(length, dataset.index)[address])
    return replace(dataset, length=length)

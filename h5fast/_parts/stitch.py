"""`stitch`: one file of virtual datasets over the files of several writers."""

import contextlib
import os
import warnings
from collections.abc import Iterable, Iterator

import numpy as np

from h5fast._append.exiting import finished_before_exit
from h5fast._arguments import whole_number
from h5fast._os.drafts import Draft
from h5fast._os.durability import Durability
from h5fast._os.files import StrPath, exists_error, is_present, resolve
from h5fast._os.locks import claim
from h5fast._parts.stitch_choice import streams_to_join
from h5fast._parts.stitch_parts import check_turns, closed_part, datasets_of, measure
from h5fast._parts.stitch_pytables import update_table
from h5fast._parts.stitch_ragged import makers_of_stored, store_ragged
from h5fast._parts.virtual import MANY_PARTS, master_image, warn_of_many_parts
from h5fast._read.reader import Reader
from h5fast._read.virtual_sources import missing_parts, source_files


def stitch(path: StrPath, parts: Iterable[StrPath], *, interleave: bool | int = False) -> None:
    """Write at `path` a file that shows `parts` as one, end to end or in turn.

    With `interleave=True` it takes one row from each part in turn, and with a number that many rows.
    It holds the first part's metadata, and refers to the parts by their paths from itself. Of
    existing files it replaces only one that `stitch` made. It and its parts end up on the device.
    """
    if isinstance(parts, str | bytes | os.PathLike):
        raise TypeError(f"expected a list of paths as parts, got the single path {parts!r}")
    path, files = resolve(path), [resolve(part) for part in parts]
    if not files:
        raise ValueError("expected at least one part")
    is_flag = interleave is None or isinstance(interleave, bool | np.bool_)
    block = int(bool(interleave)) if is_flag else whole_number("interleave", interleave, 0)
    with finished_before_exit():  # a call of its own, so that h5py's objects are freed in here too
        _stitch(path, files, block if len(files) > 1 else 0)


def _stitch(path: str, files: list[str], interleave: int) -> None:
    """`interleave` is the rows of one turn, or 0 for end to end."""
    needed = _files_needed(path, files)
    if len(needed) >= MANY_PARTS:
        warn_of_many_parts(path, len(needed))
    catalogue, doubts = streams_to_join(files, bool(interleave))
    relative = [os.path.relpath(file, os.path.dirname(path)) for file in files]
    with closed_part(files[0]) as first:
        model = datasets_of(first, catalogue)
        lengths = []
        for file, name in zip(files, relative, strict=True):
            rows, catalogue.parts[name] = measure(file, catalogue, model, doubts)
            lengths.append(rows)
        if interleave:
            check_turns(files, lengths, catalogue, interleave)
        for doubt in doubts.values():
            warnings.warn(doubt, RuntimeWarning, stacklevel=3)
        stored = makers_of_stored(catalogue, model, lengths, bool(interleave))
        shown = list(zip(relative, lengths, strict=True))
        image = master_image(first, path, catalogue, shown, interleave, own=stored, finish=update_table)
    with _may_replace(path) as replace:
        draft, durability = Draft(path, image, writer=False), Durability()
        with draft, draft.or_drop():
            store_ragged(draft, catalogue, files, interleave)
            _sync(durability, needed)
            draft.publish(durability, replace=replace, master=True)


def _files_needed(path: str, files: list[str]) -> list[str]:
    """Every file that a master over `files` reads."""
    identities = {}
    for file in files:
        with closed_part(file):
            sources = source_files(file)
        if missing := [source for source in sources if not is_present(source)]:
            raise missing_parts(file, missing)
        for each in [file, *sources]:
            status = os.stat(each)
            if os.path.exists(path) and os.path.samefile(path, each):
                raise ValueError(f"{path} is one of the inputs, which stitch never overwrites")
            if each == file and (status.st_dev, status.st_ino) in identities:
                raise ValueError(f"{file} is among the parts twice")
            identities[status.st_dev, status.st_ino] = each
    return list(identities.values())


@contextlib.contextmanager
def _may_replace(path: str) -> Iterator[bool]:
    """Whether an earlier master is at `path`, which then stays locked. Any other file is refused."""
    with claim(path, "w") or contextlib.nullcontext() as old:
        if old:
            with Reader(path) as reader:
                if getattr(reader.catalogue_or_none(), "kind", None) != "stitched":
                    raise exists_error(path, "the file exists, and stitch did not make it")
        yield old is not None


def _sync(durability: Durability, files: list[str]) -> None:
    """A master that outlasts a power cut needs parts that do. Those on a read-only medium cannot be synced."""
    files = [file for file in files if os.access(file, os.W_OK)]
    for file in files:
        durability.sync_path(file)
    for file in {os.path.dirname(file): file for file in files}.values():
        durability.sync_name(file)

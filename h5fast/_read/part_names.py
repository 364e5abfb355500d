"""How numbered files are named."""

import contextlib
import os
import re


def split_name(path: str) -> tuple[str, str]:
    """The stem and suffix that the parts of `path` share."""
    return os.path.splitext(os.path.basename(path))


def part_name(stem: str, suffix: str, index: int) -> str:
    return f"{stem}_{index:06d}{suffix}"


def parts_in(folder: str, stem: str, suffix: str) -> dict[int, str]:
    """The paths of the files that are named like parts, by number, in order."""
    pattern = re.compile(rf"{re.escape(stem)}_([0-9]{{6}}|[1-9][0-9]{{6,}}){re.escape(suffix)}")
    matches = filter(None, map(pattern.fullmatch, os.listdir(folder)))
    return dict(sorted((int(match[1]), os.path.join(folder, match[0])) for match in matches))


def refuse_long_name(folder: str, stem: str, suffix: str) -> None:
    """Raise now, before any row depends on it, if the file system has no room for a part's number in the name."""
    with contextlib.suppress(FileNotFoundError):
        os.lstat(os.path.join(folder, part_name(stem, suffix, 0)))

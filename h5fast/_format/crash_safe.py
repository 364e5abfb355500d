"""Starts the commits of a file that HDF5 has just opened under `adopting`."""

from h5py import h5f

from h5fast._core import Commits
from h5fast._format.file_space import without_saved_lists
from h5fast._format.metadata import Blocks
from h5fast._format.overlay import Overlay
from h5fast._format.superblock import find_superblock


def start_commits(commits: Commits, file: h5f.FileID, *, fsync: bool, has_timer: bool) -> None:
    """From here on, each flush of `file` commits. A new file is whole on the disk when this returns."""
    commits.arm(fsync=fsync, has_timer=has_timer)
    if commits.needs_commit:
        commits.commit()
    if not commits.has_extension:
        return
    creation = file.get_create_plist()
    strategy, persists, _ = creation.get_file_space_strategy()
    if strategy == h5f.FSPACE_STRATEGY_PAGE:
        commits.keep_pages_whole(creation.get_file_space_page_size())
    if persists:
        overlay = Overlay(commits.fd)
        superblock = find_superblock(overlay)
        if found := without_saved_lists(Blocks(overlay, superblock.offset), superblock):
            commits.hide_free_space(*found)

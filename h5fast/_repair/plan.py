"""Changes to a file that are decided but not yet made."""

import errno

from h5fast._core import PAGE, checksum
from h5fast._format.journal import commit
from h5fast._format.metadata import Blocks, Damage, is_sound
from h5fast._format.overlay import Overlay
from h5fast._os.durability import Durability
from h5fast._os.locks import Lock

COMPLETED = "Completed a commit that was interrupted."


def damaged(path: str, cause: object) -> OSError:
    return OSError(errno.EBADMSG, f"cannot be recovered, and was left as it is: {cause}", path)


def commit_or_fail(lock: Lock, content: Overlay, durability: Durability) -> None:
    """`commit`, for a writer that goes on. If the file is left to need `recover`, every later step raises."""
    try:
        commit(lock, content, durability)
    except OSError as error:
        if Overlay(lock.fd).is_interrupted:
            durability.fail(error, lock.path)
        raise


class Plan(Blocks):
    """`overlay` shows the file with the changes made, and `repairs` tells of them. A sound file has none."""

    def __init__(self, fd: int) -> None:
        super().__init__(Overlay(fd))
        self.may_be_torn = False
        self.end = self.overlay.size  # of the space in use, which need not all be written
        self.repairs: list[str] = []

    def page_breaks(self, address: int, size: int) -> range:
        """The offsets in a block at which a kill can have stopped its write."""
        return range(PAGE - (self.base + address) % PAGE, size, PAGE)

    def is_torn(self, address: int, block: bytes, what: str) -> bool:
        """Whether a block's checksum is wrong, which is damage unless a kill can have torn the block."""
        if is_sound(block):
            return False
        if not self.may_be_torn or not self.page_breaks(address, len(block)):
            raise Damage(f"{what} has a wrong checksum")
        return True

    def explains(self, address: int, block: bytes, body: bytes) -> bool:
        """Whether a torn `block` has the checksum of `body`, or as much of it as the tear let through."""
        last_break = self.page_breaks(address, len(block))[-1]
        expected, written = checksum(body), last_break - len(body)
        return expected == block[-4:] or (written > 0 and expected[:written] == block[-4:][:written])

    def apply(self, lock: Lock, durability: Durability) -> None:
        """Make the changes, all or none."""
        is_only_interrupted = self.overlay.is_interrupted and self.repairs == [COMPLETED]
        if self.repairs:
            commit(lock, self.overlay, durability, changes=not is_only_interrupted)

"""The settings by which HDF5 manages a file's free space, which matter in files that plain h5py has made."""

from h5fast._core import checksum
from h5fast._format.header import FILE_SPACE, Message, read_header, read_old_message
from h5fast._format.metadata import UNDEFINED, Blocks, Damage, is_sound, number, with_number
from h5fast._format.superblock import Superblock

PAGED = 1  # the strategy
_WHAT = "the extension of the superblock"


def _settings(blocks: Blocks, superblock: Superblock) -> tuple[bytes, Message] | None:
    """The message, in its version 1, and the block that holds it."""
    header = read_header(blocks, superblock.extension, _WHAT) if superblock.extension != UNDEFINED else None
    if header is None or (message := header.messages.get(FILE_SPACE)) is None or number(message.data, 0, 1) != 1:
        return None
    if not is_sound(header.blocks[message.block]):
        raise Damage(f"{_WHAT} has a wrong checksum")
    return header.blocks[message.block], message


def round_end(blocks: Blocks, superblock: Superblock, end: int) -> int:
    """The first place from `end` on where the file may end: a paged one must end with a whole page."""
    found = _settings(blocks, superblock)
    page = number(found[1].data, 11) if found and number(found[1].data, 1, 1) == PAGED else 1
    if not 0 < page <= 2**30:
        raise Damage(f"{_WHAT} is malformed")
    return end + -(end - blocks.base) % page


def stop_keeping_free_space(blocks: Blocks, superblock: Superblock) -> None:
    """Turn `fs_persist` off. HDF5 saves its list of free space only at close, so after a crash it names live rows."""
    if (found := _settings(blocks, superblock)) and number(found[1].data, 2, 1):
        block, message = found
        body = block[: message.offset + 2] + b"\0" + block[message.offset + 3 : -4]
        # This is where the file ended before the list. HDF5 1.10 would allocate from there again, list or no list.
        blocks.rewrite(message.block, with_number(body, message.offset + 21, UNDEFINED))


def without_saved_lists(blocks: Blocks, superblock: Superblock) -> tuple[int, bytes, bytes] | None:
    """For a file with `fs_persist`: where its settings are, their bytes, and those bytes with no list of free space.

    None if they name no list anyway.
    """
    if superblock.data[9:11] != b"\x08\x08":
        raise ValueError('a file with fs_persist and addresses of another size than 8 bytes needs driver="sec2"')
    if found := _settings(blocks, superblock):
        (block, message), is_checked = found, True
    elif message_in_old_header := read_old_message(blocks, superblock.extension, FILE_SPACE, _WHAT):
        block, message, is_checked = message_in_old_header.data, message_in_old_header, False
    else:
        return None
    # The end of the file before the lists, and then the addresses of twelve lists.
    start, none = message.offset + 21, UNDEFINED.to_bytes(8, "little") * 13
    if block[start : start + len(none)] == none:
        return None
    shown = block[:start] + none + block[start + len(none) :]
    return blocks.base + message.block, block, shown[:-4] + checksum(shown[:-4]) if is_checked else shown

"""Tells from its first bytes whether an input is something other than raw rows."""

import re

HEAD_BYTES = 256
_SIGNATURES = {b"\x93NUMPY": "a .npy file", b"\x89HDF\r\n\x1a\n": "an HDF5 file"}
_TEXT = re.compile(rb"[ -~\t\r\x80-\xff]*(?:\n[ -~\t\r\n]*)?")  # a heading may have a unit such as °C
_NUMBER = re.compile(rb"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|0x[\da-f]+|nan|inf)|[\d:.TZ+-]{8,}", re.IGNORECASE)
_SEPARATORS = re.compile(rb"[\s,;\[\]]+")


def other_format(head: bytes) -> str | None:
    """What an input that starts with `head` is, if it is plainly not raw numbers."""
    for signature, name in _SIGNATURES.items():
        if head.startswith(signature):
            return name
    if len(head := _narrowed(head)) < 4 or not _TEXT.fullmatch(head):
        return None
    lines = head.removeprefix(b"\xef\xbb\xbf").split(b"\n")
    # The last word may be cut short. Lines of anything but numbers may be headings.
    words = [[word for word in _SEPARATORS.split(line) if word] for line in lines]
    words[-1] = words[-1][:-1]
    is_long_line = len(words[0]) >= 4
    for line in words if len(lines) > 1 or is_long_line else ():
        if line and all(map(_NUMBER.fullmatch, line)):
            return "numbers written as text"
    return None


def may_be_other_format(head: bytes) -> bool:
    """Whether more bytes could yet show that."""
    is_signature = any(signature.startswith(head) for signature in _SIGNATURES)
    return len(head) < HEAD_BYTES and (is_signature or bool(_TEXT.fullmatch(_narrowed(head))))


def _narrowed(head: bytes) -> bytes:
    """Windows PowerShell writes text as UTF-16."""
    return head[: len(head) // 2 * 2].decode("utf-16", "replace").encode() if head.startswith(b"\xff\xfe") else head

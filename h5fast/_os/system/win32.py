"""The functions of Windows that Python does not wrap. Each raises OSError where it fails."""

import contextlib
import ctypes
import errno
import os
import struct
import sys
from collections.abc import Callable, Iterator
from ctypes import wintypes
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPCWSTR, LPDWORD, LPVOID, LPWSTR
from typing import Any

assert sys.platform == "win32"


GENERIC_READ, GENERIC_WRITE, DELETE = 0x80000000, 0x40000000, 0x10000
SHARE_READ, SHARE_WRITE, SHARE_DELETE = 1, 2, 4
SHARE_ALL = SHARE_READ | SHARE_WRITE | SHARE_DELETE
OPEN_EXISTING, OPEN_ALWAYS = 3, 4
OPEN_REPARSE_POINT, BACKUP_SEMANTICS, DELETE_ON_CLOSE = 0x200000, 0x2000000, 0x4000000
FILE_RENAME_INFO, FILE_ALLOCATION_INFO, FILE_END_OF_FILE_INFO, FILE_RENAME_INFO_EX = 3, 5, 6, 22
REPLACE_IF_EXISTS, POSIX_SEMANTICS = 1, 2
_FAIL_IMMEDIATELY, _EXCLUSIVE_LOCK = 1, 2
_RENAME_HEAD = struct.Struct("@IPI")  # flags, a folder's handle, the name's bytes

ACCESS_DENIED, SHARING_VIOLATION, LOCK_VIOLATION, HANDLE_EOF, BROKEN_PIPE, MORE_DATA = 5, 32, 33, 38, 109, 234
UNSUPPORTED = (1, 50, 87, 120)  # invalid function, not supported, invalid parameter, not implemented
# Python maps these to EINVAL, as it does every code that it does not know.
_ERRNO = {39: errno.ENOSPC, 1295: errno.ENOSPC, 1816: errno.ENOSPC, 223: errno.EFBIG, 665: errno.EFBIG}
_ERRNO |= dict.fromkeys((23, 1117), errno.EIO)


class _Overlapped(ctypes.Structure):
    _fields_ = (("internal", LPVOID * 2), ("offset", ctypes.c_uint64), ("event", HANDLE))


def _function(name: str, result: Any, *arguments: Any) -> Callable[..., Any]:
    def check(value: Any, *_: object) -> Any:
        if value in (0, None, HANDLE(-1).value):
            code = ctypes.get_last_error()
            raise OSError(_ERRNO[code], ctypes.FormatError(code)) if code in _ERRNO else ctypes.WinError(code)
        return value

    function = _kernel32[name]
    function.restype, function.argtypes, function.errcheck = result, arguments, check
    return function


_kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
_PLACE = ctypes.POINTER(_Overlapped)
_CreateFileW = _function("CreateFileW", HANDLE, LPCWSTR, DWORD, DWORD, LPVOID, DWORD, DWORD, HANDLE)
_LockFileEx = _function("LockFileEx", BOOL, HANDLE, DWORD, DWORD, DWORD, DWORD, _PLACE)
_UnlockFileEx = _function("UnlockFileEx", BOOL, HANDLE, DWORD, DWORD, DWORD, _PLACE)
_ReadFile = _function("ReadFile", BOOL, HANDLE, LPVOID, DWORD, LPDWORD, _PLACE)
_WriteFile = _function("WriteFile", BOOL, HANDLE, LPVOID, DWORD, LPDWORD, _PLACE)
_SetInformation = _function("SetFileInformationByHandle", BOOL, HANDLE, ctypes.c_int, LPVOID, DWORD)
_GetFinalPath = _function("GetFinalPathNameByHandleW", DWORD, HANDLE, LPWSTR, DWORD, DWORD)
_PeekNamedPipe = _function("PeekNamedPipe", BOOL, HANDLE, LPVOID, DWORD, LPDWORD, LPDWORD, LPDWORD)
_GetConsoleMode = _function("GetConsoleMode", BOOL, HANDLE, LPDWORD)
reopen = _function("ReOpenFile", HANDLE, HANDLE, DWORD, DWORD, DWORD)
flush = _function("FlushFileBuffers", BOOL, HANDLE)
close = _function("CloseHandle", BOOL, HANDLE)


def create(path: str, access: int, disposition: int = OPEN_EXISTING, flags: int = 0) -> int:
    """A handle that lets others read, write, rename and remove the file."""
    if "\0" in path:
        raise ValueError("embedded null character")
    try:
        return _CreateFileW(path, access, SHARE_ALL, None, disposition, flags, None)
    except OSError as error:
        error.filename = path
        raise


@contextlib.contextmanager
def opened(path: str, access: int, flags: int = 0) -> Iterator[int]:
    handle = create(path, access, flags=flags)
    try:
        yield handle
    finally:
        close(handle)


def try_lock(handle: int, start: int, length: int = 1, *, exclusive: bool) -> bool:
    """Whether the lock was granted."""
    try:
        _LockFileEx(handle, _FAIL_IMMEDIATELY | _EXCLUSIVE_LOCK * exclusive, 0, length, 0, _Overlapped(offset=start))
    except OSError as error:
        if error.winerror != LOCK_VIOLATION:
            raise
        return False
    return True


def unlock(handle: int, start: int, length: int = 1) -> None:
    """The range must be exactly that of one lock."""
    _UnlockFileEx(handle, 0, length, 0, _Overlapped(offset=start))


def read(handle: int, size: int, offset: int | None = None) -> bytes:
    """At most `size` bytes, and none at the end of a file or a pipe."""
    buffer, count = ctypes.create_string_buffer(size), DWORD()
    try:
        _ReadFile(handle, buffer, size, count, None if offset is None else _Overlapped(offset=offset))
    except OSError as error:
        if error.winerror not in (HANDLE_EOF, BROKEN_PIPE, MORE_DATA):  # the last: part of a pipe's message
            raise
    return ctypes.string_at(buffer, count.value)


def write(handle: int, data: bytes, offset: int) -> int:
    count = DWORD()
    _WriteFile(handle, data, len(data), count, _Overlapped(offset=offset))
    return count.value


def set_size(handle: int, kind: int, size: int) -> None:
    value = wintypes.LARGE_INTEGER(size)
    _SetInformation(handle, kind, ctypes.byref(value), ctypes.sizeof(value))


def rename(handle: int, target: str, kind: int, flags: int) -> None:
    """With FILE_RENAME_INFO, the only flag is REPLACE_IF_EXISTS."""
    target = os.path.abspath(target)
    name = target.encode("utf-16-le", "surrogatepass")
    request = _RENAME_HEAD.pack(flags, 0, len(name)) + name + bytes(4)  # ends in a null, and the struct's padding
    try:
        _SetInformation(handle, kind, request, len(request))
    except OSError as error:
        error.filename = target
        raise


def path_of(handle: int) -> str:
    buffer = ctypes.create_unicode_buffer(2**15)  # the longest path
    _GetFinalPath(handle, buffer, len(buffer), 0)
    return buffer.value


def bytes_in_pipe(handle: int) -> int:
    count = DWORD()
    _PeekNamedPipe(handle, None, 0, None, count, None)
    return count.value


def is_console(handle: int) -> bool:
    with contextlib.suppress(OSError):
        return bool(_GetConsoleMode(handle, DWORD()))
    return False

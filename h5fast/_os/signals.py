"""Holds signals back from work that must not stop halfway."""

import _signal  # type: ignore[import-not-found]
import contextlib
import ctypes
import itertools
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any

_SIGNALS = [int(number) for number in signal.valid_signals()]


class _Arrivals(dict[int, Any]):
    """A handler that only notes each signal, with its frame."""

    __call__ = dict.__setitem__


if sys.platform == "win32":
    _get_action = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
    _set_action = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(("PyOS_setsig", ctypes.pythonapi))
else:
    _sigaction = ctypes.PyDLL(None).sigaction
    _Action = ctypes.c_uint64 * 64  # room for any system's `struct sigaction`

    def _get_action(number: int) -> Any:
        _sigaction(number, None, action := _Action())
        return action

    def _set_action(number: int, action: Any) -> None:
        _sigaction(number, action, None)


def _set_python_handler(number: int, handler: Any) -> None:
    """`signal.signal` alone would also replace a handler that C code has put in front of Python's, and its flags."""
    action = _get_action(number)
    try:
        _signal.signal(number, handler)
    finally:
        _set_action(number, action)


def _is_deferring() -> bool:
    return isinstance(_signal.getsignal(signal.SIGINT.value), _Arrivals)


@contextlib.contextmanager
def signals_deferred() -> Iterator[None]:
    """Python's signal handlers, that of Ctrl-C among them, run after the body.

    A signal mask would not do: any thread may take a signal, and its handler then runs on the main one.
    """
    if threading.current_thread() is not threading.main_thread() or _is_deferring():
        yield
        return
    # `signal` wraps these two functions to convert to and from enums, which takes ten times as long.
    present = list(map(_signal.getsignal, _SIGNALS))
    handlers = dict(itertools.compress(zip(_SIGNALS, present, strict=True), map(callable, present)))
    arrived = _Arrivals()
    try:
        with contextlib.ExitStack() as restore:
            for number, handler in handlers.items():
                restore.callback(_set_python_handler, number, handler)
                _set_python_handler(number, arrived)
            yield
    finally:
        for number, frame in arrived.items():
            handlers[number](number, frame)

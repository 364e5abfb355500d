"""Holds signals back from work that must not stop halfway."""

import _signal  # type: ignore[import-not-found]
import contextlib
import itertools
import signal
import threading
from collections.abc import Iterator
from typing import Any

_SIGNALS = [int(number) for number in signal.valid_signals()]


class _Arrivals(dict[int, Any]):
    """A handler that only notes each signal, with its frame."""

    __call__ = dict.__setitem__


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
                restore.callback(_signal.signal, number, handler)
                _signal.signal(number, arrived)
            yield
    finally:
        for number, frame in arrived.items():
            handlers[number](number, frame)

"""What the command prints for people: sizes, errors, and a status line."""

import contextlib
import io
import os
import sys
import time
import warnings
from collections.abc import Callable

ERRORS = (OSError, ValueError, TypeError, KeyError, RuntimeError, OverflowError, MemoryError)  # h5py uses all


def prepare_streams() -> None:
    """Make it safe to print anything, whatever the command was started with."""
    for name in ("stdin", "stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is None:  # a run's file would get this descriptor, and with it whatever a library prints
            setattr(sys, name, open(os.devnull, "r" if name == "stdin" else "w", errors="ignore"))  # noqa: SIM115
        elif name != "stdin" and isinstance(stream, io.TextIOWrapper) and stream.errors == "strict":
            stream.reconfigure(errors="backslashreplace")  # names need not be valid in any encoding
    warnings.showwarning = lambda message, *_: complain(f"warning: {message}")


def size_text(count: float) -> str:
    power = min(4, (len(str(int(count))) - 1) // 3)
    return f"{count / 1000**power:.{1 if power else 0}f} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"


def error_text(error: BaseException) -> str:
    """The cause in one line, without Python's decorations and without the file."""
    if isinstance(error, OSError) and error.strerror:
        return " ".join(error.strerror.split("\n"))
    text = str(error.args[0] if isinstance(error, KeyError) and error.args else error) or type(error).__name__
    return " ".join(text.split("\n"))


def complain(text: str) -> None:
    _print_to_stderr(f"h5fast: {text}\n")


def _print_to_stderr(text: str) -> None:
    """A terminal that has hung up is no reason to stop halfway."""
    try:
        print(text, end="", file=sys.stderr, flush=True)
    except OSError:
        silence(sys.stderr.fileno())


def silence(fd: int) -> None:
    """Let writes to `fd` succeed from now on. Python flushes its streams at exit, and changes the status on failure."""
    with contextlib.suppress(OSError), open(os.devnull, "w") as nothing:
        os.dup2(nothing.fileno(), fd)


class StatusLine:
    """One line on standard error that is overwritten as work goes on. Nothing is shown unless that is a terminal."""

    def __init__(self, period: float) -> None:
        self._on_terminal, self._period = sys.stderr.isatty(), period
        self._shown = time.monotonic()

    def update(self, text: Callable[[float], str]) -> None:
        """If it is time, show `text` of the seconds since the line last changed."""
        if self._on_terminal and (elapsed := time.monotonic() - self._shown) >= self._period:
            self._shown += elapsed
            self.show(text(elapsed))

    def show(self, text: str, end: str = "") -> None:
        if self._on_terminal:
            _print_to_stderr(f"\r{text}\x1b[K{end}")

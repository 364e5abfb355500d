"""Input on Windows, where nothing can wait on a pipe with a timeout, and Ctrl-C does not end a read."""

import contextlib
import queue
import signal
import sys
import threading
from collections.abc import Iterator

from h5fast._os.system import win32
from h5fast._os.system.interface import Input, Stop

assert sys.platform == "win32"


_READ_BYTES = 2**18


class _Flag(Stop):
    requested = False


@contextlib.contextmanager
def stop_signals() -> Iterator[Stop]:
    flag = _Flag()
    numbers = (signal.SIGINT, signal.SIGBREAK, signal.SIGTERM)
    handlers = {number: signal.signal(number, lambda *_: setattr(flag, "requested", True)) for number in numbers}
    try:
        yield flag
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


class ThreadedInput(Input):
    """A thread makes each read, when it is asked to. It calls Windows itself, and so holds no lock of the C runtime."""

    def __init__(self, handle: int) -> None:
        self._handle = handle
        self._requests: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._results: queue.SimpleQueue[bytes | OSError] = queue.SimpleQueue()
        self._asked = False
        self._data: memoryview | None = None  # read but not handed out; empty at the end of the input
        threading.Thread(target=self._serve, name="h5fast input", daemon=True).start()

    def _serve(self) -> None:
        while self._requests.get():
            try:
                self._results.put(win32.read(self._handle, _READ_BYTES))
            except OSError as error:
                self._results.put(error)

    def wait(self, seconds: float | None) -> bool:
        if self._data is None:
            if not self._asked:
                self._requests.put(True)
                self._asked = True
            try:
                result = self._results.get(timeout=seconds)
            except queue.Empty:
                return False
            self._asked = False
            if isinstance(result, OSError):
                raise result
            self._data = memoryview(result)
        return True

    def read(self, view: memoryview) -> int:
        self.wait(None)
        assert self._data is not None
        count = min(len(view), len(self._data))
        view[:count] = self._data[:count]
        if count:
            self._data = self._data[count:] or None
        return count

    def pending(self) -> int:
        # A read that still waits has found the pipe empty, and a look into the pipe would wait behind it.
        if not self.wait(0.2) or not self._data:
            return 0
        with contextlib.suppress(OSError):  # it is not a pipe, or it has ended
            return len(self._data) + win32.bytes_in_pipe(self._handle)
        return len(self._data)

    def close(self) -> None:
        self._requests.put(False)

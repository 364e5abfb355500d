"""The exception classes."""

import queue


class DatasetFullError(ValueError):
    """The rows would take a dataset past its `maxshape`."""


class BufferFullError(queue.Full):
    """The buffer had no room within `timeout`. The call took nothing."""


class FileBusyError(BlockingIOError):
    """A live writer holds the file."""


class WriterLostError(OSError):
    """The writer of a followed file died without closing it."""

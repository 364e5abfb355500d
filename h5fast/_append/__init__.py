"""Appending to datasets that are open: buffers, worker threads, closing and exit.

Imports `_description`, `_core`, `_values` and `_os`. It opens no file on disk.
"""

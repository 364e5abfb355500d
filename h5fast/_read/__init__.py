"""Reading a file or a run in any state, without a lock: `follow`, and the state of a file.

Imports `_repair` and below.
"""

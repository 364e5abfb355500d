"""Writing a run: opening, the file that takes rows, edits, syncs, recovery and `Recorder`.

Imports `_parts` and below.
"""

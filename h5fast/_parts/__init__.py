"""Many files as one: masters, the parts of a run that rolls over, and `stitch`.

Imports `_read` and below.
"""

"""The public faces of runs: `Recorder`, `follow`, `recover` and `stitch`.

Imports `_runs` and below.
"""

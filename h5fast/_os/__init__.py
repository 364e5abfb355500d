"""All that differs between systems: locks, replacing a file, syncs, signals and forks.

Imports only `_errors`.
"""

"""All that differs between systems: locks, replacing a file, syncs, signals and forks.

Only `system/` asks which system this is. Imports only `_errors`.
"""

"""A run on disk, in one file or in parts: creating, opening, editing, syncing, rolling over and reading it.

Imports `_repair`, `_format`, `_append` and below.
"""

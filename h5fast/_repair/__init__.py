"""One file: what a kill or a power cut has left of it, and the plan that mends it.

A plan is made and checked in memory, so a file that cannot be mended is not touched. Imports `_format` and below.
"""

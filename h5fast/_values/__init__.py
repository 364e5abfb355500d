"""What a dataset can hold, and the checked cast of a Python value into that.

Imports only `_errors` and `_arguments`. `_core` calls it for whatever its fast path declines.
"""

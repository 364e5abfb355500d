"""The bytes of HDF5's structures, and of h5fast's own. It reads and builds them, and decides nothing.

The layouts are those of HDF5's File Format Specification 3.0, and of docs/format.md. Imports `_core` and `_os`.
"""

"""Mends what a kill leaves of one file. The layouts are those of HDF5's File Format Specification 3.0.

All changes are first planned and checked in memory, so a file that cannot be mended is not touched.
They are then written in an order that a second kill can interrupt anywhere.
"""

"""Measures h5fast beside its peers. Run `python -m benchmarks --help`."""

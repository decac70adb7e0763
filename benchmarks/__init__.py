"""Benchmarks of dfcm and other libraries. Run `python -m benchmarks --help`."""

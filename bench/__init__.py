"""Benchmarks of tessreduce against the memory floor and its peers: `python -m bench --help`."""

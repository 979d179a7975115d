"""The tests, by subject.

This folder must stay off `sys.path`, where its `torch` and `jax` would pass for the real packages.
So helpers are imported as `tests.support`, and scripts are run from the root with `python -m`.
"""

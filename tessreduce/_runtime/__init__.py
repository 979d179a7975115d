"""Runs any operation's problems: the cache of calls, the choice of a backend, and CUDA."""

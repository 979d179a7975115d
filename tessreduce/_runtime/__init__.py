"""Runs any operation's problems: the cache of calls, templates, the choice of a backend, and CUDA."""

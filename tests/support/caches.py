"""The library's caches of calls."""

import sys


def frameworks_in_use():
    """With the one that serves PyTorch's operators."""
    names = ("numpy", "cupy", "jax", "torch")
    modules = [sys.modules.get(f"tessreduce._frameworks.{name}") for name in names]
    operators = sys.modules.get("tessreduce._frameworks.torch.operators")
    return [each.FRAMEWORK for each in modules if each] + ([operators._PLAIN] if operators else [])


def forget_calls():
    for framework in frameworks_in_use():
        framework.cached_entry.cache_clear()

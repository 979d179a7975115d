"""The library's caches of calls."""

import sys

from tessreduce._backends.budget import BUDGET


def forget_calls():
    BUDGET.clear()
    if lowering := sys.modules.get("tessreduce._backends.xla.lowering"):
        lowering.tessreduce.clear_cache()

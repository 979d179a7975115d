"""The library's caches of calls."""

import sys

from tessreduce._runtime.cache import BUDGET


def forget_calls():
    BUDGET.clear()
    if lowering := sys.modules.get("tessreduce._ops.tessellate.xla.lowering"):
        lowering.tessreduce.clear_cache()

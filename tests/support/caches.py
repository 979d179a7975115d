"""The library's caches of calls."""

import sys

from tessreduce._runtime import cache


def forget_calls():
    cache.clear()
    if lowering := sys.modules.get("tessreduce._ops.tessellate.xla.lowering"):
        lowering.tessreduce.clear_cache()
    if primitive := sys.modules.get("tessreduce._ops.interpolate.array_api.primitive"):
        primitive._resize.clear_cache()

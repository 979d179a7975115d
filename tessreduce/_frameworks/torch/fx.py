"""Runs pickled FX graphs of format 2, which import their calls' target from this module."""

from collections.abc import Sequence
from typing import Any

from torch.compiler import is_dynamo_compiling

from tessreduce._runtime.table import FUNCTIONS

from .. import framework_of
from .proxies import add_node, tracer_of


def tessreduce_call(name: str, arrays: Sequence[Any], options: Sequence[Any]) -> Any:
    # Unpickling traces a graph again, and the upgrade has to wait for real shapes.
    if not is_dynamo_compiling() and (tracer := tracer_of(arrays, options)):
        return add_node(tracer, tessreduce_call, name, arrays, options)
    function = FUNCTIONS[name]
    if function.upgrade:
        options = function.upgrade([getattr(array, "shape", ()) for array in arrays], *options)
    first = function.required[0]
    return framework_of(first, arrays[function.arrays.index(first)]).call(function, arrays, options)

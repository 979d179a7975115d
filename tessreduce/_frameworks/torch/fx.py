"""A call as `torch.fx.symbolic_trace` sees it: one node, which makes the call when it runs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch.fx import Proxy
from torch.fx.node import map_aggregate

from ..._core.checks import Function
from ..._core.dtypes import dtype_name
from ..._core.functions import FUNCTIONS
from .. import framework_of


def tracer_of(*arguments: Any) -> Any:
    """That of a proxy among them, at any depth, or None."""
    leaves: list[Any] = []
    map_aggregate(arguments, leaves.append)
    return next((leaf.tracer for leaf in leaves if isinstance(leaf, Proxy)), None)


def record(tracer: Any, function: Function, arrays: Sequence[Any], options: Any) -> Any:
    arguments = function.name, arrays, map_aggregate(options, _as_constant)
    return tracer.create_proxy("call_function", tessreduce_call, arguments, {}, function.name)


def tessreduce_call(name: str, arrays: Sequence[Any], options: Sequence[Any]) -> Any:
    """A pickled graph imports it by this name and module."""
    function = FUNCTIONS[name]
    first = function.required[0]
    framework = framework_of(first, arrays[function.arrays.index(first)])
    return framework.call(function, arrays, options)


def _as_constant(option: Any) -> Any:
    """In a form that a graph's code can hold."""
    if isinstance(option, np.ndarray | np.generic):
        return option.tolist()
    return dtype_name(option) if isinstance(option, type | np.dtype) else option

"""A call as `torch.fx.symbolic_trace` sees it: one node, which makes the call when it runs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch.fx import Proxy
from torch.fx.node import map_aggregate

from tessreduce._core.dtypes import dtype_name


def tracer_of(*arguments: Any) -> Any:
    """Return the tracer of a proxy among the arguments, at any depth, or None."""
    leaves: list[Any] = []
    map_aggregate(arguments, leaves.append)
    return next((leaf.tracer for leaf in leaves if isinstance(leaf, Proxy)), None)


def add_node(tracer: Any, target: Any, name: str, arrays: Sequence[Any], options: Any) -> Any:
    arguments = name, arrays, map_aggregate(options, _as_constant)
    return tracer.create_proxy("call_function", target, arguments, {}, name)


def _as_constant(option: Any) -> Any:
    """Return the option in a form that a graph's code can hold."""
    if isinstance(option, np.ndarray | np.generic):
        return option.tolist()
    return dtype_name(option) if isinstance(option, type | np.dtype) else option

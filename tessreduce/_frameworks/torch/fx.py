"""A call as `torch.fx.symbolic_trace` sees it: one node, which makes the call when it runs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch.compiler import is_dynamo_compiling
from torch.fx import Proxy
from torch.fx.node import map_aggregate

from tessreduce._core.arguments import ALL
from tessreduce._core.dtypes import dtype_name
from tessreduce._core.functions import FUNCTIONS
from tessreduce._ops.tessellate.functions import LAYERS

from .. import framework_of

FORMAT = 3
"""The version of the options that a new node holds. Raise it whenever their meaning changes."""


def tracer_of(*arguments: Any) -> Any:
    """That of a proxy among them, at any depth, or None."""
    leaves: list[Any] = []
    map_aggregate(arguments, leaves.append)
    return next((leaf.tracer for leaf in leaves if isinstance(leaf, Proxy)), None)


def record(
    tracer: Any, name: str, arrays: Sequence[Any], options: Any, format: int = FORMAT
) -> Any:
    arguments = name, arrays, map_aggregate(options, _as_constant), format
    return tracer.create_proxy("call_function", tessreduce_call, arguments, {}, name)


def tessreduce_call(
    name: str, arrays: Sequence[Any], options: Sequence[Any], format: int = 2
) -> Any:
    """A pickled graph imports it by this name and module. One of format 2 passes no `format`."""
    function = FUNCTIONS[name]
    if format == 2:
        # Unpickling traces a graph again, and the upgrade has to wait for real shapes.
        if not is_dynamo_compiling() and (tracer := tracer_of(arrays, options)):
            return record(tracer, name, arrays, options, format)
        options = _upgraded(name, arrays, options)
    first = function.required[0]
    framework = framework_of(first, arrays[function.arrays.index(first)])
    return framework.call(function, arrays, options)


def _upgraded(name: str, arrays: Sequence[Any], options: Sequence[Any]) -> Sequence[Any]:
    """The options that mean what those of format 2 did.

    There, one offset or stretch moved every axis, and a layer with `tiled_axes=None` tiled every
    axis on which `x` did not broadcast.
    """
    shapes = [getattr(array, "shape", ()) for array in arrays]
    if name in ("backward", "forward"):
        dims, batch_dims, offset, mode, stretch, *rest = options
        count = len(_each(dims, 1)) if name == "backward" else len(shapes[1]) - batch_dims
        return dims, batch_dims, _each(offset, count), mode, _each(stretch, count), ALL, *rest
    if FUNCTIONS[name] not in LAYERS:
        return options
    (x, src, *_), (offset, stretch, tiled_axes, dtype) = shapes, options
    if tiled_axes is None:
        stretches = (1,) * len(x) + tuple(_each(stretch, len(src)))
        tiled_axes = [axis for axis in range(-len(x), 0) if x[axis] != 1 or stretches[axis] != 1]
    return _each(offset, len(src)), _each(stretch, len(src)), tiled_axes, dtype


def _each(value: Any, count: int) -> Any:
    is_one = not isinstance(value, tuple | list | range | None) and getattr(value, "ndim", 0) == 0
    return (value,) * count if is_one else value


def _as_constant(option: Any) -> Any:
    """In a form that a graph's code can hold."""
    if isinstance(option, np.ndarray | np.generic):
        return option.tolist()
    return dtype_name(option) if isinstance(option, type | np.dtype) else option

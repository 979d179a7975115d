"""A call as Dynamo sees it: one node in its graph.

AOTAutograd then runs the same code as an eager call, on fake tensors, and records our operators
or their decompositions. Dynamo itself could not trace a custom `jvp`, and would guard on the
contents of our caches.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from tessreduce._core.arguments import MOST_ENTRIES
from tessreduce._core.op import Function
from tessreduce._runtime.table import FUNCTIONS

from . import compat, operator_calls
from .tensors import TENSORS, TracedNumber, is_numpy_scalar


def call_in_graph(function: Function, arrays: Sequence[Any], options: Sequence[Any]) -> Any:
    """Dynamo traces this. A node's arguments are plain, so a list marks each NumPy scalar."""
    TENSORS.check_kinds(function, [0 if is_numpy_scalar(each) else each for each in arrays])
    arrays = [[torch.as_tensor(each)] if is_numpy_scalar(each) else each for each in arrays]
    return tessreduce_call(function.name, arrays, read_arrays(options))


@compat.disable_dynamo  # After a graph break, Dynamo would go on to compile it.
def _call(name: str, arrays: Sequence[Any], options: Sequence[Any]) -> Any:
    function = FUNCTIONS[name]
    arrays = [TracedNumber(*each) if isinstance(each, list) else each for each in arrays]
    arrays, options = TENSORS.convert(function, arrays, options)
    return operator_calls.call(function, arrays, options, in_graph=True)


def tessreduce_call(name: str, arrays: Sequence[Any], options: Sequence[Any]) -> Any:
    return _call(name, arrays, options)


torch.compiler.allow_in_graph(tessreduce_call)  # type: ignore[no-untyped-call]


def read_arrays(option: Any) -> Any:
    """Turn small arrays into integers. Dynamo either captures their values or breaks the graph."""
    if isinstance(option, tuple | list):
        entries = [read_arrays(each) for each in option]
        return entries if isinstance(option, list) else tuple(entries)
    if isinstance(option, dict):
        return {key: read_arrays(each) for key, each in option.items()}
    if isinstance(option, torch.Tensor | np.ndarray | np.integer):
        tensor = torch.as_tensor(option)
        if not tensor.is_floating_point() and tensor.numel() <= MOST_ENTRIES:
            return tensor[None].tolist()[0]  # For a tensor with no axes, it would do neither.
    return option

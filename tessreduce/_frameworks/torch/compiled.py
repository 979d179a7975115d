"""A call as Dynamo sees it: one node in its graph.

AOTAutograd then runs the same code as an eager call, on fake tensors, and records our operators
or their decompositions. Dynamo itself could not trace a custom `jvp`, and would guard on the
contents of our caches.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ..._core.arguments import MOST_ENTRIES
from ..._core.functions import FUNCTIONS
from . import compat
from .calls import FRAMEWORK


@compat.disable_dynamo  # After a graph break, Dynamo would go on to compile it.
def _call(name: str, arrays: Sequence[Any], options: Sequence[Any]) -> Any:
    # Nothing fuses a call on real tensors, and an exported program may be run as it is.
    will_fuse = compat.is_traced() and not torch.compiler.is_exporting()
    function = FUNCTIONS[name]
    arrays, options = FRAMEWORK.convert(function, arrays, options)
    return FRAMEWORK.call_any(function, arrays, options, may_decompose=will_fuse)


def tessreduce_call(name: str, arrays: Sequence[Any], options: Sequence[Any]) -> Any:
    return _call(name, arrays, options)


torch.compiler.allow_in_graph(tessreduce_call)  # type: ignore[no-untyped-call]


def read_arrays(option: Any) -> Any:
    """Small arrays among the options, as integers. Dynamo traces this, and so it can either
    capture their values or break the graph."""
    if isinstance(option, tuple | list):
        entries = [read_arrays(each) for each in option]
        return entries if isinstance(option, list) else tuple(entries)
    if isinstance(option, dict):
        return {key: read_arrays(each) for key, each in option.items()}
    if isinstance(option, torch.Tensor | np.ndarray | np.integer):
        tensor = torch.as_tensor(option)
        if not tensor.is_floating_point() and tensor.numel() <= MOST_ENTRIES:
            return tensor[None].tolist()[0]  # With no axes, Dynamo would do neither.
    return option

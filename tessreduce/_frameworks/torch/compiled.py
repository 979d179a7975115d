"""A call as Dynamo sees it: one node in its graph.

AOTAutograd then runs the same code as an eager call, on fake tensors, and records our operators
or their decompositions. Dynamo itself could not trace a custom `jvp`, and would guard on the
contents of our caches.
"""

from collections.abc import Sequence
from typing import Any

import torch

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

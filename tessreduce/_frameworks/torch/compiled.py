"""A call as Dynamo sees it: one node in its graph.

AOTAutograd then runs the same code as an eager call, on fake tensors, and records our operators.
Dynamo itself could not trace a custom `jvp`, and would guard on the contents of our caches.
"""

from collections.abc import Sequence
from typing import Any

import torch

from ..._core.checks import ADD, BACKWARD, FORWARD, MULTIPLY
from ..._core.resizing import PAD, REPEAT, TILE
from .calls import FRAMEWORK

_FUNCTIONS = {each.name: each for each in (BACKWARD, FORWARD, ADD, MULTIPLY, PAD, REPEAT, TILE)}


def tessreduce_call(name: str, arrays: Sequence[Any], options: Sequence[Any]) -> Any:
    return FRAMEWORK.call_any(_FUNCTIONS[name], arrays, options)


torch.compiler.allow_in_graph(tessreduce_call)  # type: ignore[no-untyped-call]

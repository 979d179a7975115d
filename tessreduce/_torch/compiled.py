"""`calls`, as Dynamo sees it: one node in its graph.

AOTAutograd then runs the same code as an eager call, on fake tensors, and records our operators.
Dynamo itself could not trace a custom `jvp`, and would guard on the contents of our caches.
"""

from typing import Any

import torch

from .._frameworks.base import Framework
from .._frameworks.torch import TORCH
from . import calls


def backward(framework: Framework, *arguments: Any) -> Any:
    return tessreduce_call("backward", *arguments)


def forward(framework: Framework, *arguments: Any) -> Any:
    return tessreduce_call("forward", *arguments)


def layer(framework: Framework, *arguments: Any) -> Any:
    return tessreduce_call("layer", *arguments)


def tessreduce_call(name: str, *arguments: Any) -> Any:
    return getattr(calls, name)(TORCH, *arguments)


torch.compiler.allow_in_graph(tessreduce_call)  # type: ignore[no-untyped-call]

"""What an operation may tell PyTorch beyond its ops. The defaults here serve any operation."""

import importlib
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from tessreduce._core.op import Problem
from tessreduce._core.program import Runner
from tessreduce._runtime.table import operation_of


class Rules(NamedTuple):
    stock_runner: Callable[[Any], Runner | None] = lambda problem: None
    """It gives a runner on PyTorch's own kernels, where those beat our backends."""
    stand_in: Callable[[Any], Runner | None] = lambda problem: None
    """It gives PyTorch's own operation on the operands, where recording that is cheaper."""
    decompose: Any = None
    """It takes a problem and its operands, and uses PyTorch's own operations. ONNX needs it."""
    suits_compiler: Callable[[Any], bool] = lambda problem: False
    """It says whether a compiler does better with `decompose` than with our operator."""
    division: str | None = None
    """It names a subclass of `dtensor.Division`, if the ops' `shardable_axes` say too little."""


def rules_for(problem: Problem) -> Rules:
    return _load(operation_of(problem).torch_rules)


@cache
def _load(module: str | None) -> Rules:
    return importlib.import_module(module).RULES if module else Rules()

"""What an operation may tell PyTorch beyond its ops. The defaults here serve any operation."""

import importlib
from functools import cache
from typing import Any

from torch import Tensor

from tessreduce._core.op import Problem
from tessreduce._core.program import Runner
from tessreduce._runtime.table import operation_of


class Rules:
    def stock_runner(self, problem: Any) -> Runner | None:
        """Returns a runner on PyTorch's own kernels, where those beat our backends."""
        return None

    def stand_in(self, problem: Any) -> Runner | None:
        """Returns PyTorch's own operation on the operands, where recording that is cheaper."""
        return None

    def suits_compiler(self, problem: Any) -> bool:
        """Returns whether a compiler does better with `decompose` than with our operator."""
        return False

    def decompose(self, problem: Any, *operands: Any) -> Tensor:
        """Computes the problem with PyTorch's own operations. ONNX needs this for every problem."""
        raise NotImplementedError(f"tessreduce can't export a {type(problem).__name__} to ONNX")

    def division_type(self) -> Any:
        """Returns a subclass of `dtensor.Division`, if the op's `shardable_axes` say too little."""
        return None


def rules_for(problem: Problem) -> Rules:
    return _load(operation_of(problem).torch_rules)


@cache
def _load(module: str | None) -> Rules:
    return importlib.import_module(module).RULES if module else Rules()

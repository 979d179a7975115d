"""Public calls on tensors that are traced, transformed or sharded, or that have an `out`."""

from collections.abc import Sequence
from typing import Any

import torch

from tessreduce._core.op import Function

from ..base import check_call
from . import compat, operators
from .execution import Hints, checked, signatures_of
from .rules import rules_for
from .tensors import TENSORS, has_tangent, is_eager_tensor, is_recorded, is_sharded, rounded


def call(function: Function, arrays: Sequence[Any], options: Any, in_graph: bool = False) -> Any:
    """`in_graph` is whether the call is a node of Dynamo's graph."""
    is_eager = all(map(is_eager_tensor, arrays)) and not compat.is_functorch_active()
    may_be_dual = in_graph or compat.is_forward_mode_active()
    if is_eager and not (is_recorded(*arrays) or (may_be_dual and has_tangent(*arrays))):
        return TENSORS.run(function, arrays, options)
    if compat.is_jit_tracing():
        raise RuntimeError(
            "torch.jit.trace can't record tessreduce; use torch.compile, torch.export, "
            "or torch.onnx.export with dynamo=True"
        )
    named, out = dict(zip(function.arrays, arrays)), arrays[-1]
    if out is not None:
        _check_out(named)
    entry = checked(check_call, function, function.parse(*options), signatures_of(arrays))
    op, problem = entry.op, entry.problem
    operands = TENSORS.cast_operands(problem, arrays[:-1])
    if any(map(is_sharded, operands)):
        from . import dtensor

        dtensor.check(function, options, op, dict(zip(named, operands)))
    # Nothing fuses a call on real tensors, and an exported program may be run as it is.
    is_compiling = in_graph and compat.is_traced() and not torch.compiler.is_exporting()
    hints = Hints(decomposes=is_compiling and rules_for(problem).suits_compiler(problem))
    result = operators.call(op, operands, hints)
    if problem.accumulate:  # The op's result is wide, so that the total is rounded once.
        result = rounded(result + out.to(result.dtype), problem.out.dtype)
    return result if out is None else out.copy_(result)


def _check_out(named: dict[str, Any]) -> None:
    for name, tensor in named.items():
        if is_recorded(tensor):
            raise ValueError(
                f"out can't be used while autograd records, and {name} requires grad; "
                "use the returned tensor, or call under torch.no_grad()"
            )
        if is_sharded(tensor):
            raise TypeError(f"out can't be used with DTensors, and {name} is one; leave out out")
    if not compat.only_functionalizes() or has_tangent(*named.values()):
        raise ValueError(
            "out can't be used in forward mode or under a torch.func transform; "
            "use the returned tensor"
        )
    TENSORS.check_out(**named)

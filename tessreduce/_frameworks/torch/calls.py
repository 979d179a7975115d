"""Sorts calls into plain ones, those that autograd records, and those that need an operator."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from ..._core.checks import Function
from ..._core.dtypes import round_to_odd
from ..._core.problem import Expand, Reduce
from ..._core.resizing import REPEAT
from ..base import Entry
from . import autograd, compat, tensors
from .operators import Request
from .recorded import record
from .tensors import is_recorded, is_sharded, is_transformed, plain_signature


class Torch(tensors.Tensors):
    def call(self, function: Function, arrays: Sequence[Any], options: Sequence[Any]) -> Any:
        a, b, out = arrays
        if out is None and compat.is_eager():
            of_a, of_b = plain_signature(a), plain_signature(b)
            if of_a is not False and of_b is not False:
                entry = self.cached_entry(function, function.parse(*options), of_a, of_b, None)
                learns = (of_a and a.requires_grad) or (of_b and b.requires_grad)
                if not (learns and torch.is_grad_enabled()):
                    return entry.run(a, b, None)
                if not entry.needs_casts:
                    return record(a, b, entry)
        self.check_kinds(function, arrays)
        if is_dynamo_compiling():
            from .compiled import tessreduce_call

            return tessreduce_call(function.name, arrays, options)
        return self.call_any(function, arrays, options)

    def call_any(self, function: Function, arrays: Sequence[Any], options: Sequence[Any]) -> Any:
        """Serves any tensors. It must not lead back to Dynamo, which compiles it after a break."""
        if all(map(tensors.is_memory, arrays)) and not (is_recorded(*arrays) or is_transformed()):
            return super().call(function, arrays, options)
        return self._call_operator(function, arrays, options)

    def _call_operator(
        self, function: Function, arrays: Sequence[Any], options: Sequence[Any]
    ) -> Any:
        """For tensors that are traced, transformed or sharded, or whose casts autograd must see."""
        a, b, out = arrays
        if compat.is_jit_tracing():
            raise RuntimeError(
                "torch.jit.trace can't record tessreduce; use torch.compile or torch.export"
            )
        if out is not None:
            self._check_traced_out(dict(zip(function.arrays, arrays)))
        key: Any = function.parse(*options), *map(tensors.traced_signature, arrays)
        entry = None
        with suppress(TypeError):  # A SymInt has no hash. An error of our own comes again below.
            entry = self.cached_entry(function, *key)
        problem = (entry or Entry(self, function, *key)).problem
        request = Request.of(problem)
        if isinstance(problem, Expand) and problem.x:
            # Within its kind, `src` is cast by the operator, so that its gradient stays wide.
            a = self.cast(a, request.dtype) if problem.casts[0] else a
            b = b if problem.src.dtype.kind == request.dtype.kind else self.cast(b, request.dtype)
        if is_sharded(a) or is_sharded(b):
            from . import dtensor

            dtensor.check(function.arrays, a, b, request)
            if function is REPEAT and options[-1] is None:
                dtensor.check_flattens(b)
        if not (isinstance(problem, Reduce) and problem.accumulate):
            result = autograd.call(request, a, b)
            return result if out is None else out.copy_(result)
        # What is added to `out` stays wide, so that it is rounded once.
        total = autograd.call(request._replace(dtype=problem.accumulator), a, b)
        total = total + out.to(total.dtype)
        if total.dtype == torch.float64 and problem.out.dtype.is_half:
            total = round_to_odd(total.view(torch.int64)).view(torch.float64)
        return out.copy_(total)

    def _check_traced_out(self, named: dict[str, Any]) -> None:
        for name, tensor in named.items():
            if is_recorded(tensor):
                raise ValueError(
                    f"out can't be used while autograd records, and {name} requires grad; "
                    "use the returned tensor, or call under torch.no_grad()"
                )
            if is_sharded(tensor):
                raise TypeError(
                    f"out can't be used with DTensors, and {name} is one; leave out out"
                )
        if is_transformed():
            raise ValueError(
                "out can't be used in forward mode or under a torch.func transform; "
                "use the returned tensor"
            )
        self.check_out(**named)


FRAMEWORK = Torch()

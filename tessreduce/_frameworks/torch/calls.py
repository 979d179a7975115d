"""Sorts calls into plain ones, those that autograd records, and those that need an operator."""

from collections.abc import Sequence
from contextlib import suppress
from operator import is_not
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from tessreduce._core.program import Runner
from tessreduce._ops.tessellate.copies import REPEAT
from tessreduce._ops.tessellate.functions import Function
from tessreduce._ops.tessellate.problems import Expand, Problem, Reduce
from tessreduce._ops.tessellate.torch.decompositions import suits_compiler

from ..base import Entry
from . import autograd, compat, fx, tensors
from .operators import Request
from .recorded import record
from .sizes import Size
from .tensors import has_tangent, is_recorded, is_sharded, plain_signatures

_MOST_STOCK_BYTES = 2**22
"""Up to here our kernels save a sum less time than recording it in Python takes."""


class Torch(tensors.Tensors):
    def call(self, function: Function, arrays: Sequence[Any], options: Sequence[Any]) -> Any:
        if arrays[-1] is None and compat.is_eager():
            signatures, learns = plain_signatures(arrays)
            if signatures:
                try:
                    entry = self.cached_entry(function, function.parse(*options), signatures)
                except (TypeError, ValueError):
                    pass  # It comes again below, unless it is for a CPU's scalar or a proxy.
                else:
                    if not (learns and torch.is_grad_enabled()):
                        return entry.run(*arrays)
                    if entry.stock:
                        return entry.stock(arrays[0], arrays[1])
                    if not entry.needs_casts:
                        return record(entry, *arrays)
        if is_dynamo_compiling():
            from .compiled import call_in_graph

            return call_in_graph(function, arrays, options)
        try:
            return self._convert_and_call(function, arrays, options)
        except TypeError:
            if tracer := fx.tracer_of(arrays, options):
                return fx.record(tracer, function.name, arrays, options)
            raise

    def _convert_and_call(
        self, function: Function, arrays: Sequence[Any], options: Sequence[Any]
    ) -> Any:
        if not all(map(self.is_ready, arrays)):
            converted, options = self.convert(function, arrays, options)
            if any(map(is_not, converted, arrays)):  # They may now be plain.
                return self.call(function, converted, options)
        return self.call_any(function, arrays, options)

    def stock_operation(self, problem: Problem) -> Runner | None:
        """`torch.add`, for a small broadcast where it keeps our promises and our memory order."""
        assert isinstance(problem, Expand) and problem.x
        x, out = problem.x, problem.out
        if not (type(out.size * problem.src.size) is int and 0 < out.nbytes <= _MOST_STOCK_BYTES):
            return None
        sums_widely = out.on_cuda or not out.dtype.is_half
        is_dense = all(a == b for n, a, b in zip(out.shape, x.strides, out.strides) if n > 1)
        fits = is_dense and sums_widely and x.dtype == problem.src.dtype == out.dtype
        return torch.add if fits and problem.index_map.only_broadcasts else None

    def call_any(
        self,
        function: Function,
        arrays: Sequence[Any],
        options: Sequence[Any],
        in_graph: bool = False,
    ) -> Any:
        """Serves any tensors. `in_graph` is whether the call is a node of Dynamo's graph."""
        is_plain = all(map(tensors.is_memory, arrays)) and not compat.is_functorch_active()
        may_be_dual = in_graph or compat.is_forward_mode_active()
        if is_plain and not (is_recorded(*arrays) or (may_be_dual and has_tangent(*arrays))):
            return self.run(function, arrays, options)
        # Nothing fuses a call on real tensors, and an exported program may be run as it is.
        will_fuse = in_graph and compat.is_traced() and not torch.compiler.is_exporting()
        return self._call_operator(function, arrays, options, will_fuse)

    def _call_operator(
        self, function: Function, arrays: Sequence[Any], options: Sequence[Any], may_decompose: bool
    ) -> Any:
        """For tensors that are traced, transformed or sharded, or whose casts autograd must see."""
        *operands, out = arrays
        if compat.is_jit_tracing():
            raise RuntimeError(
                "torch.jit.trace can't record tessreduce; use torch.compile, torch.export, "
                "or torch.onnx.export with dynamo=True"
            )
        if out is not None:
            self._check_traced_out(dict(zip(function.arrays, arrays)))
        problem = self._traced_problem(function, arrays, options)
        request = Request.of(problem)
        request = request._replace(decomposes=may_decompose and suits_compiler(problem))
        if isinstance(problem, Expand):
            operands = self.cast_operands(problem, operands)
        if any(map(is_sharded, operands)):
            from . import dtensor

            dtensor.check(request, dict(zip(function.arrays, operands)))
            if function is REPEAT and options[-1] is None:
                dtensor.check_flattens(operands[-1])
        if isinstance(problem, Reduce) and problem.accumulate:
            # What is added to `out` stays wide, so that it is rounded once.
            total = autograd.call(request._replace(dtype=problem.accumulator), *operands)
            return out.copy_(tensors.rounded(total + out.to(total.dtype), problem.out.dtype))
        result = autograd.call(request, *operands)
        return result if out is None else out.copy_(result)

    def _traced_problem(
        self, function: Function, arrays: Sequence[Any], options: Sequence[Any]
    ) -> Problem:
        key: Any = function.parse(*options), tuple(map(tensors.traced_signature, arrays))
        with suppress(TypeError):  # A SymInt has no hash. An error of our own comes again below.
            return self.cached_entry(function, *key).problem
        return Size.apply(lambda *key: Entry(self, function, *key).problem, *key)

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
        if not compat.only_functionalizes() or has_tangent(*named.values()):
            raise ValueError(
                "out can't be used in forward mode or under a torch.func transform; "
                "use the returned tensor"
            )
        self.check_out(**named)


FRAMEWORK = Torch()

"""Chooses the route of a call on tensors."""

from collections.abc import Sequence
from operator import is_not
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from tessreduce._core.op import Function
from tessreduce._runtime.cache import cached
from tessreduce._runtime.table import FUNCTIONS

from ..base import check_call
from . import compat, operator_calls, proxies
from .recorded import record
from .tensors import TENSORS, Tensors, eager_signatures


class Torch(Tensors):
    def call(self, function: Function, arrays: Sequence[Any], options: Sequence[Any]) -> Any:
        """Eager tensors skip the dispatcher, which costs a call some 15 us each way."""
        if arrays[-1] is None and compat.is_eager():
            signatures, requires_grad = eager_signatures(arrays)
            try:
                parsed = signatures and function.parse(*options)
                entry = signatures and cached(check_call, TENSORS, function, parsed, signatures)
            except (TypeError, ValueError):
                entry = None  # The slow path raises this again, except for CPU scalars and proxies.
            if entry:
                if not (requires_grad and torch.is_grad_enabled()):
                    return entry.run(*arrays)
                if entry.stand_in:
                    return entry.stand_in(*arrays[:-1])
                if not entry.needs_casts:
                    return record(entry, *arrays)
        if is_dynamo_compiling():
            from .compiled import call_in_graph

            return call_in_graph(function, arrays, options)
        try:
            return self._convert_and_call(function, arrays, options)
        except TypeError:
            if tracer := proxies.tracer_of(arrays, options):
                return proxies.add_node(tracer, _graph_call, function.name, arrays, options)
            raise

    def _convert_and_call(self, function: Function, arrays: Sequence[Any], options: Any) -> Any:
        if not all(map(self.is_ready, arrays)):
            converted, options = self.convert(function, arrays, options)
            if any(map(is_not, converted, arrays)):  # They may now take the eager route.
                return self.call(function, converted, options)
        return operator_calls.call(function, arrays, options)


FRAMEWORK = Torch()


def _graph_call(name: str, arrays: Sequence[Any], options: Sequence[Any]) -> Any:
    """Pickled FX graphs of format 3 call this. New options need a new target."""
    return FRAMEWORK.call(FUNCTIONS[name], arrays, options)


_graph_call.__module__ = "tessreduce.torch"

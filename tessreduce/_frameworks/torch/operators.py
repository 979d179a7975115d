"""The operators that PyTorch's dispatcher knows.

Three are sums of the products `big[i] * weight[i] * tessellated source[i]`, in which the
weight broadcasts. Each takes two of the tensors and gives one shaped like the third, so the
derivatives of each are the other two:

    reduce(big, weight)        sums the copies of each source element
    expand(weight, source)     sums nothing
    unbroadcast(big, source)   sums the axes along which the weight broadcasts

`reduce` and `expand` may go without a weight. `add(weight, source)` is `expand` with a sum in place
of the product, and `affine(weight, source, bias)` adds a second source to the product. Two more
give all the gradients of `expand` and of `affine` at once, and have no derivatives themselves.

Programs saved by `torch.export` hold the names and the schemas that are registered here. Never
change one, except to add an argument that has a default.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from tessreduce._core.arguments import TILING, Backends, Formula, as_modes, dtype_of_array
from tessreduce._core.dtypes import DType, accumulator, needs_cast
from tessreduce._core.errors import BackendError
from tessreduce._core.layout import Layout, Shape, same_shape
from tessreduce._core.program import Runner
from tessreduce._ops.tessellate.functions import (
    Function,
    broadcast,
    check_one_device,
    copy_problem,
    layer_problem,
)
from tessreduce._ops.tessellate.index_map import is_plainly
from tessreduce._ops.tessellate.line_up import map_for_operator
from tessreduce._ops.tessellate.problems import (
    Expand,
    Operation,
    Problem,
    Reduce,
    Source,
    Unbroadcast,
)
from tessreduce._ops.tessellate.torch import decompositions, unbroadcast

from ..base import Entry
from . import compat
from .sizes import with_sizes
from .tensors import Tensors, empty, is_memory, layout_of

Role = Literal["big", "weight", "source", "bias"]


@dataclass(frozen=True, eq=False)
class Operator:
    registered_name: str
    operands: tuple[Role, ...]
    result: Role
    """The last, of those that give several."""


REDUCE = Operator("fold", ("big", "weight"), "source")
EXPAND = Operator("spread", ("weight", "source"), "big")
UNBROADCAST = Operator("collapse", ("big", "source"), "weight")
EXPAND_ADD = Operator("add", ("weight", "source"), "big")
AFFINE = Operator("affine", ("weight", "source", "bias"), "big")
MULTIPLY_GRADIENTS = Operator("multiply_gradients", ("big", "weight", "source"), "source")
AFFINE_GRADIENTS = Operator("affine_gradients", ("big", "weight", "source"), "bias")

_FUSIBLE = "fusible"
"""In place of "auto", it carries `Request.decomposes` through the dispatcher."""

_OPERATIONS: dict[Operator, Operation] = {EXPAND_ADD: "add", AFFINE: "affine"}
_EXPANDING = {operation: operator for operator, operation in _OPERATIONS.items()}


class Request(NamedTuple):
    """A call of an operator, less its tensors."""

    operator: Operator
    shape: Shape
    dtype: DType
    formula: Formula
    """In tuples, for the last axes. It holds for a bias too."""
    order: Shape = ()
    """Of the result's last axes in memory, counted from the end. Empty for the operator's own."""
    backends: Backends = "auto"
    placements: Any = None
    """Those of the DTensor that the result is a gradient for."""
    decomposes: bool = False
    """Whether a compiler is to get PyTorch's own operations for it, and for its derivatives."""

    @classmethod
    def of(cls, problem: Problem) -> "Request":
        """For the problem of a public function."""
        formula, out = problem.index_map.formula, problem.out
        if isinstance(problem, Reduce):
            return cls(REDUCE, out.shape, out.dtype, formula, (), problem.backends)
        assert isinstance(problem, Expand)
        operator = _EXPANDING.get(problem.operation, EXPAND)
        if problem.bias and not problem.is_regular:  # A source of extent 1 shows no stretch.
            pairs = zip(*[source.index_map.axes() for source in problem.sources])
            stretches = [b.stretch if is_plainly(a.stretch, 1) else a.stretch for a, b in pairs]
            formula = Formula(stretch=(*stretches,))
        return cls(operator, out.shape, out.dtype, formula, problem.order)

    def run(self, *tensors: Any) -> Any:
        """Records no derivative. Plain memory skips the dispatcher, which is slow."""
        if compat.is_traced():
            # ONNX has no operator of ours, so its exporter gets PyTorch's own for every call.
            must = compat.is_exporting_to_onnx()
            problem = (must or self.decomposes) and self.problem(*tensors)
            if problem and (must or decompositions.suits_compiler(problem)):
                return decompositions.run(problem, *tensors)
        elif all(map(is_memory, tensors)):
            return self.compute(*tensors)
        return self._replace(decomposes=False).redispatch(*tensors)

    def redispatch(self, *tensors: Any) -> Any:
        with compat.below_autograd():
            return self.dispatch(*tensors)

    def dispatch(self, *tensors: Any) -> Any:
        op = getattr(torch.ops.tessreduce, self.operator.registered_name).default
        shifts, modes, stretches = self.formula
        if self.operator is MULTIPLY_GRADIENTS:
            return op(*tensors, shifts, stretches, self.order)
        backends = self.backends if isinstance(self.backends, str) else ",".join(self.backends)
        backends = _FUSIBLE if self.decomposes else backends
        released = self.shape, Tensors.native_dtype(self.dtype), shifts, backends
        return op(*tensors, *released, ",".join(modes), stretches, self.order)

    def compute(self, *tensors: Any) -> Any:
        adopted = _PLAIN.adopt_all(_OPERATOR, (*tensors, None))
        return self.entry(*adopted[:-1]).run(*adopted)

    def entry(self, *tensors: Any) -> Entry:
        """On plain memory, an operator is checked, cached and lowered as a public function is."""
        return _PLAIN.entry(_OPERATOR, (self,), tensors)

    def problem(self, *tensors: Any) -> Problem:
        """The problem for these tensors, which may be fake."""
        return with_sizes(_check, _PLAIN, *map(layout_of, self.operator.operands, tensors), self)


def _check(promotion: Any, *arguments: Any) -> Problem:
    """A request's problem. The operands' layouts come first, and the request last."""
    *layouts, request = arguments
    operator, shape, dtype, formula, order, backends, *_ = request
    given = dict(zip(operator.operands, layouts))
    big, weight, source, bias = map(given.get, ("big", "weight", "source", "bias"))
    check_one_device(**given)
    _check_kinds(request, *filter(None, layouts))
    if order and sorted(order) != [*range(-min(len(order), len(shape)), 0)]:
        raise ValueError(f"order {order} does not permute the last axes of shape {shape}")
    if operator is AFFINE_GRADIENTS and any(formula):
        raise ValueError("affine_gradients takes no shifts, modes or stretches")
    if operator is AFFINE and formula.mode:
        raise ValueError("affine takes no modes")
    extents = big.shape if big else shape
    index_map = map_for_operator(extents, source.shape if source else shape, formula)

    def result(default: Layout | None = None) -> Layout:
        device = (big or source or weight).device  # type: ignore[union-attr]
        return Layout.ordered(shape, dtype, device, order) if order or not default else default

    if big and operator is not UNBROADCAST:
        factor = weight and broadcast("weight", weight, "big", extents)
        problem = Reduce(index_map, big, factor, result(), False, backends)
        if not (source and weight):
            return problem
        out, grad_x, grad_bias = problem.out, weight.dense_like(weight.dtype), None
        if operator is AFFINE_GRADIENTS:
            out = source.dense_like(source.dtype)
            grad_bias = Source(map_for_operator(extents, shape, TILING), problem.out)
        return problem._replace(out=out, src=source, grad_x=grad_x, grad_bias=grad_bias)
    assert source
    if big and not same_shape(shape, extents):
        out = result(big.dense_like(dtype, shape))
        broadcast("the result", out, "big", extents)
        return Unbroadcast(index_map, big, source, out)
    if (x := big or weight) is None:
        return copy_problem(index_map, source, order, dtype)
    added = bias and Source(map_for_operator(extents, bias.shape, formula), bias)
    operation = _OPERATIONS.get(operator, "multiply")
    layer = layer_problem(operation, x, dtype, Source(index_map, source), added)
    return layer._replace(out=result(layer.out))


def _check_kinds(request: Request, *operands: Layout) -> None:
    """A factor may be of a lower kind than the result, but the terms of a sum may not."""
    dtype, dtypes = request.dtype, [each.dtype for each in operands]
    expands, wide = request.operator.result == "big", accumulator(dtype)
    if expands and dtypes == [dtype]:
        return
    fits = accumulator(dtype, *dtypes).kind == wide.kind and not dtype.is_float8
    if not expands:
        fits &= dtypes[0].kind == dtype.kind and dtypes[0].can_be_summed
        fits &= all(each.kind == dtype.kind or not needs_cast(each, dtype) for each in dtypes)
    if not fits or any(each.kind == "opaque" for each in (dtype, *dtypes)):
        raise TypeError(f"dtype is {dtype} but the operands have {', '.join(map(str, dtypes))}")


class _Plain(Tensors):
    def lower(self, problem: Problem) -> Runner:
        if isinstance(problem, Unbroadcast):
            return unbroadcast.lower(problem, super().lower)
        try:
            return super().lower(problem)
        except BackendError:
            if isinstance(problem, Reduce) and problem.grad_x:
                return unbroadcast.lower_gradients(problem, super().lower)
            raise


_PLAIN = _Plain()
"""Holds the operators' own cache of entries."""
_OPERATOR = Function("operator", ("an operand",) * 4, (), tuple, _check)
_LIBRARY: Any = torch.library.Library("tessreduce", "DEF")  # type: ignore[no-untyped-call]


def register(record: Callable[..., Tensor], batch: Callable[..., Any]) -> None:
    """`record` is the operators' autograd kernel, and takes a request and its tensors. `batch` is
    their batching rule, and takes the batch's size and its axis in each tensor before those."""
    rest = "SymInt[] shape, ScalarType dtype, SymInt[] shifts, str backends, "
    rest += "str modes='', SymInt[] stretches=[], int[] order=[]"
    for operator in REDUCE, EXPAND, UNBROADCAST, EXPAND_ADD, AFFINE:
        optional = "weight" if operator is not AFFINE else None
        tensors = ", ".join(
            f"Tensor{'?' * (role == optional)} {role}" for role in operator.operands
        )
        _define(operator, f"({tensors}, {rest}) -> Tensor", Autograd=record)
        rule = partial(_vmap, batch, operator)
        torch.library.register_vmap(f"tessreduce::{operator.registered_name}", rule, lib=_LIBRARY)
    tensors = "Tensor grad, Tensor x, Tensor source"
    _define(AFFINE_GRADIENTS, f"({tensors}, {rest}) -> (Tensor, Tensor, Tensor)")
    rest = "SymInt[] shifts, SymInt[] stretches=[], int[] order=[]"
    _define(MULTIPLY_GRADIENTS, f"({tensors}, {rest}) -> (Tensor, Tensor)")


def _define(operator: Operator, schema: str, **kernels: Callable[..., Any]) -> None:
    count = len(operator.operands)

    def from_schema(function: Callable[..., Any]) -> Callable[..., Any]:
        def kernel(*arguments: Any) -> Any:
            return function(_request(operator, *arguments[count:]), *arguments[:count])

        def gradients(grad: Any, x: Any, src: Any, shifts: Any, *rest: Any) -> Any:
            return kernel(grad, x, src, src.shape, src.dtype, shifts, "kernel", "", *rest)

        return gradients if operator is MULTIPLY_GRADIENTS else kernel

    # Our results take their memory order from the operands, so a compiler must not change theirs.
    tags = torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides
    name = _LIBRARY.define(operator.registered_name + schema, tags=tags)
    for key, function in {"CompositeExplicitAutograd": Request.compute, **kernels}.items():
        _LIBRARY.impl(name, compat.disable_dynamo(from_schema(function)), key)
    torch.library.register_fake(f"tessreduce::{name}", from_schema(_fake), lib=_LIBRARY)


def _vmap(batch: Any, operator: Operator, info: Any, in_dims: Any, *arguments: Any) -> Any:
    count = len(operator.operands)
    return batch(
        info.batch_size, in_dims, _request(operator, *arguments[count:]), *arguments[:count]
    )


def _request(
    operator: Operator,
    shape: Any,
    dtype: torch.dtype,
    shifts: Any,
    backends: str,
    modes: str = "",
    stretches: Any = (),
    order: Any = (),
) -> Request:
    """From a schema's arguments. The dispatcher leaves out the last ones if they are defaults."""
    formula = Formula((*shifts,), as_modes(modes.split(",")) if modes else (), (*stretches,))
    names = "auto" if backends in ("auto", _FUSIBLE) else tuple(backends.split(","))
    result, decomposes = dtype_of_array("the result", dtype), backends == _FUSIBLE
    return Request(operator, (*shape,), result, formula, (*order,), names, decomposes=decomposes)


def _fake(request: Request, *tensors: Any) -> Any:
    problem = request.problem(*tensors)
    if isinstance(problem, Reduce) and problem.grad_x:
        return tuple(map(empty, problem.results.values()))
    return empty(problem.out)

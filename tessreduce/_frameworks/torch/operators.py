"""The operators that PyTorch's dispatcher knows.

Three are sums of the products `big[i] * weight[i] * tessellated source[i]`, in which the
weight broadcasts. Each takes two of the tensors and gives one shaped like the third, so the
derivatives of each are the other two:

    reduce(big, weight)        sums the copies of each source element
    expand(weight, source)     sums nothing
    unbroadcast(big, source)   sums the axes along which the weight broadcasts

`reduce` and `expand` may go without a weight. `add(weight, source)` is `expand` with a sum in place
of the product. The fused operator gives both gradients of `expand`, and has no derivative itself.

Programs saved by `torch.export` hold the names and the schemas that are registered here. Never
change one, except to add an argument that has a default.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from ..._core.arguments import Backends, Formula, as_dtype, as_modes
from ..._core.checks import (
    BACKWARD,
    Function,
    binary_problem,
    broadcast,
    check_one_device,
    copy_problem,
)
from ..._core.dtypes import DType, common_dtype
from ..._core.layout import Layout, Shape, same_shape
from ..._core.line_up import map_for_forward
from ..._core.problem import Expand, Problem, Reduce, Unbroadcast
from ..._core.program import Runner
from ..base import Entry
from . import compat, unbroadcast
from .tensors import Tensors, empty, is_memory, layout_of

Role = Literal["big", "weight", "source"]


@dataclass(frozen=True, eq=False)
class Operator:
    registered_name: str
    roles: tuple[Role, Role, Role]
    """Of the two operands and the result, or of the fused operator's three operands."""


REDUCE = Operator("fold", ("big", "weight", "source"))
EXPAND = Operator("spread", ("weight", "source", "big"))
UNBROADCAST = Operator("collapse", ("big", "source", "weight"))
EXPAND_ADD = Operator("add", ("weight", "source", "big"))
FUSED = Operator("multiply_gradients", ("big", "weight", "source"))


class Request(NamedTuple):
    """A call of an operator, less its tensors."""

    operator: Operator
    shape: Shape
    dtype: DType
    formula: Formula
    """In tuples, for the source's last axes."""
    order: Shape = ()
    """Of the result of a copy or of a reduction, as `order_to_keep` gives it."""
    backends: Backends = "auto"
    placements: Any = None
    """Those of the DTensor that the result is a gradient for."""

    @classmethod
    def of(cls, problem: Problem) -> "Request":
        """For the problem of a public function."""
        formula, out = problem.index_map.formula, problem.out
        if isinstance(problem, Reduce):
            return cls(REDUCE, out.shape, out.dtype, formula, (), problem.backends)
        assert isinstance(problem, Expand)
        operator = EXPAND_ADD if problem.operation == "add" else EXPAND
        return cls(operator, out.shape, out.dtype, formula, problem.order)

    def run(self, *tensors: Any) -> Any:
        """Records no derivative. Plain memory skips the dispatcher, which is slow."""
        if all(map(is_memory, tensors)):
            return self.compute(*tensors)
        with compat.below_autograd():
            return self.dispatch(*tensors)

    def dispatch(self, *tensors: Any) -> Any:
        op = getattr(torch.ops.tessreduce, self.operator.registered_name).default
        shifts, modes, stretches = self.formula
        if self.operator is FUSED:
            return op(*tensors, shifts, stretches)
        backends = self.backends if isinstance(self.backends, str) else ",".join(self.backends)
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
        return _check(_PLAIN, *map(layout_of, self.operator.roles, tensors), self)


def _check(promotion: Any, a: Any, b: Any, *rest: Any) -> Problem:
    """A request's problem. The operands' layouts come in their roles' order, the request last."""
    operator, shape, dtype, formula, order, backends, _ = rest[-1]
    if order and sorted(order) != [*range(-min(len(order), len(shape)), 0)]:
        raise ValueError(f"order {order} does not permute the last axes of shape {shape}")
    if operator in (REDUCE, FUSED):
        problem = BACKWARD.check(promotion, a, b, None, shape, 0, formula, dtype, False, backends)
        if order:
            return problem._replace(out=Layout.ordered(shape, dtype, a.device, order))
        if operator is FUSED and isinstance(problem, Reduce) and problem.weight:
            src = rest[0]
            check_one_device(grad=a, source=src)
            return problem._replace(src=src, grad_x=problem.weight.dense_like(b.dtype))
        return problem
    index_map = map_for_forward(b.shape, a.shape if operator is UNBROADCAST else shape, 0, formula)
    if a is None:
        return copy_problem(index_map, b, order, dtype)
    if operator is not UNBROADCAST:
        return binary_problem(index_map, "multiply" if operator is EXPAND else "add", a, b, dtype)
    if same_shape(shape, a.shape) and dtype == common_dtype(a.dtype, b.dtype, dtype):
        return binary_problem(index_map, "multiply", a, b, dtype)
    check_one_device(big=a, source=b)
    result = a.dense_like(dtype, shape)
    broadcast("the result", result, "big", a.shape)
    return Unbroadcast(index_map, a, b, result)


class _Plain(Tensors):
    def lower(self, problem: Problem) -> Runner:
        if isinstance(problem, Unbroadcast):
            return unbroadcast.lower(problem, super().lower)
        return super().lower(problem)


_PLAIN = _Plain()
"""Holds the operators' own cache of entries."""
_OPERATOR = Function("operator", ("an operand",) * 4, (), tuple, _check)
_LIBRARY: Any = torch.library.Library("tessreduce", "DEF")  # type: ignore[no-untyped-call]


def register(record: Callable[..., Tensor]) -> None:
    """`record` is the operators' autograd kernel. It takes a request and its tensors."""
    for operator in REDUCE, EXPAND, UNBROADCAST, EXPAND_ADD:
        a, b = (f"Tensor{'?' * (role == 'weight')} {role}" for role in operator.roles[:2])
        rest = "SymInt[] shape, ScalarType dtype, SymInt[] shifts, str backends, "
        rest += "str modes='', SymInt[] stretches=[], int[] order=[]"
        _define(operator, f"({a}, {b}, {rest}) -> Tensor", Autograd=record)
    fused = "Tensor grad, Tensor x, Tensor source, SymInt[] shifts, SymInt[] stretches=[]"
    _define(FUSED, f"({fused}) -> (Tensor, Tensor)")


def _define(operator: Operator, schema: str, **kernels: Callable[..., Any]) -> None:
    def from_schema(function: Callable[..., Any]) -> Callable[..., Any]:
        def kernel(a: Any, b: Any, *arguments: Any) -> Any:
            return function(_request(operator, *arguments), a, b)

        def fused(grad: Any, x: Any, src: Any, shifts: Any, stretches: Any = ()) -> Any:
            request = _request(operator, src.shape, src.dtype, shifts, "kernel", "", stretches)
            return function(request, grad, x, src)

        return fused if operator is FUSED else kernel

    # Our results take their memory order from the operands, so a compiler must not change theirs.
    tags = torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides
    name = _LIBRARY.define(operator.registered_name + schema, tags=tags)
    for key, function in {"CompositeExplicitAutograd": Request.compute, **kernels}.items():
        _LIBRARY.impl(name, compat.disable_dynamo(from_schema(function)), key)
    torch.library.register_fake(f"tessreduce::{name}", from_schema(_fake), lib=_LIBRARY)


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
    names = backends if backends == "auto" else tuple(backends.split(","))
    return Request(operator, (*shape,), as_dtype("dtype", dtype), formula, (*order,), names)


def _fake(request: Request, *tensors: Any) -> Any:
    problem = request.problem(*tensors)
    if isinstance(problem, Reduce) and problem.grad_x:
        return empty(problem.grad_x), empty(problem.out)
    return empty(problem.out)

"""Tessellation's ops, with their schemas and their derivatives.

Three are sums of the products `big[i] * weight[i] * tessellated source[i]`, in which the weight
broadcasts. Each takes two of the tensors and gives one shaped like the third, so the gradients of
each are the other two. `Fold` and `Spread` may go without a weight.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from tessreduce._core.dtypes import FLOAT32, DType, accumulator, needs_cast
from tessreduce._core.layout import Layout, Shape, order_of, pad_rank, same_shape
from tessreduce._core.op import GRAD, Call, Op, tangent
from tessreduce._runtime import cuda

from .functions import broadcast, check_one_device, copy_problem, layer_problem
from .index_map import is_plainly
from .line_up import map_for_operator
from .options import TILING, Formula, as_modes
from .problems import Arithmetic, Expand, ProductGradients, Reduce, Source, Unbroadcast

_PRODUCT = "Tensor grad, Tensor x, Tensor source"
_LAST = "SymInt[] stretches=[], int[] order=[]"
_FIELDS = f"SymInt[] shape, ScalarType dtype, SymInt[] shifts, str backends, str modes='', {_LAST}"


@dataclass(frozen=True)
class Tessellation(Op):
    shape: Shape
    dtype: DType
    shifts: Shape = ()
    backends: str = "auto"
    modes: str = ""
    stretches: Shape = ()
    order: Shape = ()
    """The result's last axes in memory order, counted from the end. Empty means the op's own."""

    result: ClassVar[str] = "big"
    """It says which of big, weight and source the result is."""
    broadcasts = "weight", "source", "bias"

    @classmethod
    def giving(cls, shape: Shape, dtype: DType, formula: Any, order: Shape = ()) -> Self:
        offset, modes, stretch = formula
        return cls(shape, dtype, offset, "auto", ",".join(modes), stretch, order)

    @classmethod
    def for_gradient(cls, operand: Layout, formula: Formula, order: Shape = ()) -> Self:
        """No arithmetic gives float8, so autograd rounds such a gradient itself."""
        dtype = FLOAT32 if operand.dtype.is_float8 else operand.dtype
        return cls.giving(operand.shape, dtype, formula, order)

    @property
    def formula(self) -> Formula:
        """Its parts are tuples for the last axes. They hold for a bias too."""
        if not (self.shifts or self.modes or self.stretches):
            return TILING
        modes = as_modes(self.modes.split(",")) if self.modes else ()
        return Formula(self.shifts, modes, self.stretches)

    def batched(self, size: int, rank: int) -> Self:
        return replace(self, shape=(size, *pad_rank(self.shape, rank)))

    def _check(self, *layouts: Layout | None) -> None:
        """Check a saved program's arguments. A factor may be of a lower kind than the result."""
        check_one_device(**dict(zip(self.operands, layouts)))
        order, shape = self.order, self.shape
        if order and sorted(order) != [*range(-min(len(order), len(shape)), 0)]:
            raise ValueError(f"order {order} does not permute the last axes of shape {shape}")
        dtype, dtypes = self.dtype, [each.dtype for each in layouts if each]
        if self.result == "big" and dtypes == [dtype]:
            return
        fits = accumulator(dtype, *dtypes).kind == accumulator(dtype).kind and not dtype.is_float8
        if self.result != "big":
            fits &= dtypes[0].kind == dtype.kind and dtypes[0].can_be_summed
            fits &= all(each.kind == dtype.kind or not needs_cast(each, dtype) for each in dtypes)
        if not fits or any(each.kind == "opaque" for each in (dtype, *dtypes)):
            raise TypeError(f"dtype is {dtype} but the operands have {', '.join(map(str, dtypes))}")

    def _out(self, device: str, default: Layout | None = None) -> Layout:
        if default and not self.order:
            return default
        return Layout.ordered(self.shape, self.dtype, device, self.order)

    def _source(self, extents: Shape, layout: Layout) -> Source:
        return Source(map_for_operator(extents, layout.shape, self.formula), layout)

    def _expand(self, operation: Arithmetic, x: Layout | None, *sources: Layout) -> Expand:
        self._check(x, *sources)
        src, *bias = [self._source(self.shape, each) for each in sources]
        if x is None:
            return copy_problem(*src, self.order, self.dtype)
        layer = layer_problem(operation, x, self.dtype, src, *bias)
        return layer._replace(out=self._out(x.device, layer.out), order=self.order)

    def _sum_of_grad(self, operand: Layout, formula: Formula, order: Shape = ()) -> Call:
        """Return the gradient of an operand that is added."""
        if same_shape(operand.shape, self.shape) and not any(formula):
            return Call(None, (GRAD,))
        return Fold.for_gradient(operand, formula, order)(GRAD, None)


class Fold(Tessellation):
    """Sums `big * weight` over the copies of each source element."""

    schema, result = f"fold(Tensor big, Tensor? weight, {_FIELDS}) -> Tensor", "source"

    def problem(self, big: Layout, weight: Layout | None) -> Reduce:
        self._check(big, weight)
        index_map = map_for_operator(big.shape, self.shape, self.formula)
        weight = weight and broadcast("weight", weight, "big", big.shape)
        backends = self.backends if self.backends == "auto" else tuple(self.backends.split(","))
        return Reduce(index_map, big, weight, self._out(big.device), False, backends)

    def vjp(self, operand: str, big: Layout, weight: Any) -> Call:
        if operand == "big":
            order = () if weight else self.order
            return Spread.for_gradient(big, self.formula, order)("weight", GRAD)
        return Collapse.for_gradient(weight, self.formula)("big", GRAD)


class Collapse(Tessellation):
    """Sums `big * tessellated source` over the axes along which the result broadcasts."""

    schema, result = f"collapse(Tensor big, Tensor source, {_FIELDS}) -> Tensor", "weight"

    def problem(self, big: Layout, source: Layout) -> Unbroadcast | Expand:
        if same_shape(self.shape, big.shape):
            return self._expand("multiply", big, source)
        self._check(big, source)
        index_map, _ = self._source(big.shape, source)
        out = self._out(big.device, big.dense_like(self.dtype, self.shape))
        broadcast("the result", out, "big", big.shape)
        return Unbroadcast(index_map, big, source, out)

    def vjp(self, operand: str, big: Layout, source: Layout) -> Call:
        if operand == "big":
            return Spread.for_gradient(big, self.formula)(GRAD, "source")
        return Fold.for_gradient(source, self.formula)("big", GRAD)


class Spread(Tessellation):
    """Gives `weight * tessellated source`."""

    schema = f"spread(Tensor? weight, Tensor source, {_FIELDS}) -> Tensor"

    def problem(self, weight: Layout | None, source: Layout) -> Expand:
        return self._expand("multiply", weight, source)

    def vjp(self, operand: str, weight: Any, source: Layout) -> Call:
        if operand == "weight":
            return Collapse.for_gradient(weight, self.formula, order_of(weight))(GRAD, "source")
        return Fold.for_gradient(source, self.formula, () if weight else self.order)(GRAD, "weight")

    def fused_vjp(self, gradients: Sequence[Call | None], *layouts: Any) -> Call | None:
        return _one_pass(self, gradients, *layouts)


class Add(Tessellation):
    """Gives `weight + tessellated source`."""

    schema = f"add(Tensor? weight, Tensor source, {_FIELDS}) -> Tensor"

    def problem(self, weight: Layout | None, source: Layout) -> Expand:
        return self._expand("add", weight, source)

    def vjp(self, operand: str, weight: Any, source: Layout) -> Call:
        if operand == "weight":
            return self._sum_of_grad(weight, TILING, self.order)
        return Fold.for_gradient(source, self.formula, self.order)(GRAD, None)

    def jvp(self, has_tangent: Sequence[bool]) -> list[Call]:
        if not has_tangent[1]:
            copy = Spread.giving(self.shape, self.dtype, TILING, self.order)
            return [copy(None, tangent("weight"))]
        op = self if has_tangent[0] else Spread(**vars(self))
        return [op(tangent("weight"), tangent("source"))]


class Affine(Tessellation):
    """Gives `weight * tessellated source + tessellated bias`. Its gradients keep memory order."""

    schema = f"affine(Tensor weight, Tensor source, Tensor bias, {_FIELDS}) -> Tensor"

    def problem(self, weight: Layout, source: Layout, bias: Layout) -> Expand:
        if self.modes:
            raise ValueError("affine takes no modes")
        return self._expand("affine", weight, source, bias)

    def vjp(self, operand: str, weight: Layout, source: Layout, bias: Layout) -> Call:
        if operand == "weight":
            return Collapse.for_gradient(weight, self.formula, order_of(weight))(GRAD, "source")
        if operand == "source":
            return Fold.for_gradient(source, self.formula, order_of(source))(GRAD, "weight")
        return self._sum_of_grad(bias, self.formula, order_of(bias))

    def fused_vjp(self, gradients: Sequence[Call | None], *layouts: Any) -> Call | None:
        return _one_pass(self, gradients, *layouts[:2])

    def jvp(self, has_tangent: Sequence[bool]) -> list[Call]:
        terms = (spread := Spread(**vars(self))).jvp(has_tangent[:2])
        if has_tangent[2] and terms:
            return [self(*terms.pop().operands, tangent("bias")), *terms]
        return terms or [spread(None, tangent("bias"))]


@dataclass(frozen=True)
class MultiplyGradients(Op):
    """Gives both gradients of `Spread` in one pass."""

    shifts: Shape
    stretches: Shape = ()
    order: Shape = ()

    schema = f"multiply_gradients({_PRODUCT}, SymInt[] shifts, {_LAST}) -> (Tensor, Tensor)"

    def problem(self, grad: Layout, x: Layout, source: Layout) -> ProductGradients:
        fold = Fold(source.shape, source.dtype, **vars(self)).problem(grad, x)
        return ProductGradients(*fold)._replace(src=source, grad_x=x.dense_like(x.dtype))


class AffineGradients(Tessellation):
    """Gives all three gradients of `Affine` in one pass. Its fields describe the bias's."""

    schema = f"affine_gradients({_PRODUCT}, {_FIELDS}) -> (Tensor, Tensor, Tensor)"

    def problem(self, grad: Layout, x: Layout, source: Layout) -> ProductGradients:
        if any(self.formula):
            raise ValueError("affine_gradients takes no shifts, modes or stretches")
        product = MultiplyGradients((), (), order_of(source)).problem(grad, x, source)
        bias = Fold(**vars(self)).problem(grad, None)
        return product._replace(grad_bias=Source(bias.index_map, bias.out))


def _one_pass(op: Tessellation, gradients: Sequence[Any], x: Layout, source: Layout) -> Call | None:
    """The kernels read `grad` and `x` once for both factors' gradients, and for a tiled bias's."""
    for_x, for_source, for_bias = [each and each.op for each in (*gradients, None)[:3]]
    # In a mode other than "wrap", a sum may skip elements of `grad`, and so of the gradient of x.
    if not (for_x and for_source) or op.modes or 1 in (x.dtype.size, source.dtype.size):
        return None
    if not (math.prod(op.shape) >= 1 and _has_kernels(x)):
        return None
    if for_bias and op.formula is TILING:
        return AffineGradients(**vars(for_bias) | {"backends": "kernel"})(GRAD, "weight", "source")
    return MultiplyGradients(op.shifts, op.stretches, for_source.order)(GRAD, "weight", "source")


def _has_kernels(layout: Layout) -> bool:
    return layout.on_cuda and not cuda.why_no_kernels(layout.device_index)


def op_of(problem: Reduce | Expand) -> Tessellation:
    formula, out = problem.index_map.formula, problem.out
    if isinstance(problem, Reduce):
        dtype, named = problem.accumulator if problem.accumulate else out.dtype, problem.backends
        fold = Fold.giving(out.shape, dtype, formula)
        return fold if named == "auto" else replace(fold, backends=",".join(named))
    if problem.bias and not problem.is_regular:  # A source of extent 1 does not show the stretch.
        pairs = zip(*[source.index_map.axes() for source in problem.sources])
        stretches = [b.stretch if is_plainly(a.stretch, 1) else a.stretch for a, b in pairs]
        formula = Formula(stretch=(*stretches,))
    op_type = {"add": Add, "affine": Affine}.get(problem.operation, Spread)
    return op_type.giving(out.shape, out.dtype, formula, problem.order)


OPS = Fold, Collapse, Spread, Add, Affine, MultiplyGradients, AffineGradients

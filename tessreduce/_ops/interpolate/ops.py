"""A resize's two ops. Both are linear, and each is the gradient of the other."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from tessreduce._core.dtypes import FLOAT32, INT64
from tessreduce._core.layout import Layout, Shape
from tessreduce._core.op import GRAD, Call, Op

from .functions import resize_problem
from .options import Options, parse
from .problems import Resize

_FIELDS = "SymInt[] size, int[] axes, float[] factors, str mode, bool align_corners, bool antialias"


@dataclass(frozen=True)
class Interpolation(Op):
    """It names its axes from the end, so the same op serves any batch and any shard."""

    size: Shape
    """These are the result's extents on `axes`."""
    axes: Shape
    factors: tuple[float, ...]
    mode: str
    align_corners: bool
    antialias: bool

    is_adjoint: ClassVar[bool]

    def problem(self, x: Layout) -> Resize:
        """No arithmetic gives float8, so autograd rounds such a gradient itself."""
        dtype = x.dtype
        if self.is_adjoint:
            dtype = FLOAT32 if dtype.is_float8 else INT64 if dtype.kind == "integer" else dtype
        filter = self.mode, self.align_corners, self.antialias
        options = Options(*parse("size", None, self.factors or None, *filter, self.axes))
        return resize_problem(x, options._replace(size=self.size), dtype, self.is_adjoint)

    def vjp(self, operand: str, x: Layout) -> Call:
        transpose = Interpolate if self.is_adjoint else InterpolateBackward
        size = tuple([x.shape[axis] for axis in self.axes])
        return replace(transpose(**vars(self)), size=size)(GRAD)

    def batched(self, size: int, rank: int) -> Self:
        return self

    def shardable_axes(self, x: Any) -> set[int]:
        return set(range(-len(x.shape), 0)) - set(self.axes)


class Interpolate(Interpolation):
    schema, is_adjoint = f"interpolate(Tensor x, {_FIELDS}) -> Tensor", False


class InterpolateBackward(Interpolation):
    schema, is_adjoint = f"interpolate_backward(Tensor grad, {_FIELDS}) -> Tensor", True


def op_of(problem: Resize) -> Interpolation:
    op_type = InterpolateBackward if problem.is_adjoint else Interpolate
    size = tuple([problem.out.shape[axis] for axis in problem.axes])
    return op_type(size, problem.axes, problem.factors, *problem.filter)


OPS = Interpolate, InterpolateBackward

"""The two problems that backends solve, built from checked layouts and dtypes."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from ._dtypes import DType, accumulator, mixes_half_and_float32
from ._layout import Layout, Shape, memory_order
from ._tiling import Tiling

Operation = Literal["copy", "add", "multiply"]


class Echo(NamedTuple):
    """A second result of a fold's pass over `grad`: `out = grad * conj(tessellated factor)`.

    It makes the fold the gradient of `multiply`, so the weight is conjugated too.
    """

    factor: Layout
    out: Layout


class Fold(NamedTuple):
    """`out = the sum of grad * weight over each source element's copies`."""

    tiling: Tiling
    grad: Layout
    weight: Layout | None
    """Broadcast to `grad`'s shape."""
    out: Layout
    accumulate: bool
    echo: Echo | None = None

    @property
    def accumulator(self) -> DType:
        return accumulator(self.grad.dtype, self.out.dtype)


class Spread(NamedTuple):
    """`out = operation(x, tessellated src)`. A copy has no `x`."""

    tiling: Tiling
    operation: Operation
    src: Layout
    x: Layout | None
    """Broadcast to `out`'s shape."""
    out: Layout


def fold_problem(
    tiling: Tiling,
    grad: Layout,
    weight: Layout | None,
    dtype: DType | None,
    out: Layout | None,
    accumulate: bool,
    sum_dtype: Callable[[DType], DType],
) -> Fold:
    """`sum_dtype` is the framework's rule for widening integers."""
    check_one_device(grad=grad, weight=weight, out=out)
    if accumulate and out is None:
        raise ValueError("accumulate=True has nothing to add to; pass out as well")
    dtype = result_dtype(grad.dtype, dtype, out.dtype if out else None, sum_dtype)
    if weight:
        check_weight(weight, grad)
        weight = weight.broadcast_to(grad.shape)
    result = _checked_out(out, Layout.dense(tiling.source_shape, dtype, grad.device))
    return Fold(tiling, grad, weight, result, accumulate)


def forward_problem(tiling: Tiling, src: Layout, out: Layout | None) -> Spread:
    check_one_device(src=src, out=out)
    result = _checked_out(out, Layout.dense(tiling.extents, src.dtype, src.device))
    return Spread(tiling, "copy", src, None, result)


def layer_problem(
    tiling: Tiling, operation: Operation, x: Layout, src: Layout, dtype: DType
) -> Spread:
    check_one_device(x=x, src=src)
    x = x.broadcast_to(tiling.extents)
    return Spread(tiling, operation, src, x, dense_like(x, dtype))


def dense_like(layout: Layout, dtype: DType) -> Layout:
    """A fresh array with the shape and the memory order of `layout`."""
    order = memory_order(layout.shape, layout.strides)
    return Layout.dense(layout.shape, dtype, layout.device, order)


def result_dtype(
    grad: DType, dtype: DType | None, out: DType | None, sum_dtype: Callable[[DType], DType]
) -> DType:
    if grad.kind == "bool":
        raise TypeError("grad has dtype bool, which can't be summed; cast it to an integer type")
    if dtype and out and dtype != out:
        raise TypeError(f"dtype is {dtype} but out has dtype {out}; leave dtype out")
    result = dtype or out or (sum_dtype(grad) if grad.kind == "integer" else grad)
    if result.kind != grad.kind:
        raise TypeError(
            f"{'dtype is' if dtype else 'out has dtype'} {result} but grad has dtype {grad}; "
            f"use a {grad.kind} type, or cast grad"
        )
    return result


def check_weight(weight: Layout, grad: Layout) -> None:
    pairs = zip(reversed(weight.shape), reversed(grad.shape))
    if len(weight.shape) > len(grad.shape) or any(own not in (1, big) for own, big in pairs):
        raise ValueError(
            f"weight {weight.shape} does not broadcast to grad {grad.shape}; "
            "give each of its axes grad's extent, or 1"
        )
    if weight.dtype != grad.dtype and not mixes_half_and_float32(weight.dtype, grad.dtype):
        raise TypeError(
            f"weight has dtype {weight.dtype} but grad has {grad.dtype}; cast one to the other "
            "(only a half type and float32 may mix)"
        )


def check_one_device(**layouts: Layout | None) -> None:
    (first, device), *others = [(name, each.device) for name, each in layouts.items() if each]
    for name, other in others:
        if other != device:
            raise ValueError(
                f"{name} is on {other} but {first} is on {device}; move them to one device"
            )


def overlap_error(out: Shape, name: str) -> ValueError:
    return ValueError(f"out {out} overlaps {name} in memory; pass an out with memory of its own")


def _checked_out(out: Layout | None, fresh: Layout) -> Layout:
    """The caller's `out` if it can stand for `fresh`, and `fresh` if there is none."""
    if out is None:
        return fresh
    if out.shape != fresh.shape:
        raise ValueError(
            f"out has shape {out.shape} but the result has {fresh.shape}; pass an out of that shape"
        )
    if out.dtype != fresh.dtype:
        raise TypeError(
            f"out has dtype {out.dtype} but the result has {fresh.dtype}; pass an out of that dtype"
        )
    if out.may_overlap_itself:
        raise ValueError(
            f"out {out.shape} has element strides {out.strides}, so its elements may overlap; "
            "pass a plain array or a slice of one, not a broadcast view"
        )
    return out

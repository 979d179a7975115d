"""The public functions' rules: each turns layouts and options into a problem, or refuses them.

Plain, recorded, traced and sharded calls all come through here, so their errors and their
results' layouts are the same. Under a compiler, extents and strides may be symbolic.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from .arguments import Backends, Formula, parse_backward, parse_binary, parse_forward
from .dtypes import DType, mixes_half_and_float32
from .index_map import IndexMap
from .layout import Layout, Shape
from .line_up import map_for_backward, map_for_binary, map_for_forward
from .problem import Expand, Operation, Problem, Reduce


@dataclass(frozen=True, eq=False)
class Function:
    """Something that can be called, described once for every framework."""

    name: str
    arrays: tuple[str, ...]
    """The names of its operands, then "out"."""
    required: tuple[str, ...]
    """Those that may not be None."""
    parse: Callable[..., tuple[Any, ...]]
    """Makes its other arguments, the options, fit for a cache key. It runs on every call."""
    check: Callable[..., Problem]
    """Takes a `Promotion`, each array's layout or None, and the options. It runs on a miss."""


class Promotion(Protocol):
    """A framework's own rules for dtypes."""

    def sum_dtype(self, dtype: DType) -> DType:
        """What its `sum` widens an integer type to."""

    def promote(self, x: Layout, src: Layout) -> DType:
        """The dtype of `x * src`."""


def _check_backward(
    promotion: Promotion,
    grad: Layout,
    weight: Layout | None,
    out: Layout | None,
    src_dims: Shape,
    batch_dims: int,
    formula: Formula,
    dtype: DType | None,
    accumulate: bool,
    backends: Backends,
) -> Reduce:
    index_map = map_for_backward(grad.shape, src_dims, batch_dims, formula)
    check_one_device(grad=grad, weight=weight, out=out)
    if accumulate and out is None:
        raise ValueError("accumulate=True has nothing to add to; pass out as well")
    dtype = _dtype_of_sum(promotion, grad.dtype, dtype, out.dtype if out else None)
    if weight:
        if weight.dtype != grad.dtype and not mixes_half_and_float32(weight.dtype, grad.dtype):
            raise TypeError(
                f"weight has dtype {weight.dtype} but grad has {grad.dtype}; cast one to the other "
                "(only a half type and float32 may mix)"
            )
        weight = broadcast("weight", weight, "grad", grad.shape)
    out = _checked_out(out, Layout.dense(index_map.src_shape, dtype, grad.device))
    return Reduce(index_map, grad, weight, out, accumulate, backends)


def _check_forward(
    promotion: Promotion,
    x: None,
    src: Layout,
    out: Layout | None,
    dims: Shape,
    batch_dims: int,
    formula: Formula,
) -> Expand:
    index_map = map_for_forward(src.shape, dims, batch_dims, formula)
    check_one_device(src=src, out=out)
    problem = copy_problem(index_map, src)
    return problem._replace(out=_checked_out(out, problem.out))


def _check_binary(
    operation: Operation, promotion: Promotion, x: Layout, src: Layout, out: None, formula: Formula
) -> Expand:
    index_map = map_for_binary(x.shape, src.shape, formula)
    return binary_problem(index_map, operation, x, src, promotion.promote(x, src))


BACKWARD = Function(
    "backward", ("grad", "weight", "out"), ("grad",), parse_backward, _check_backward
)
FORWARD = Function("forward", ("x", "src", "out"), ("src",), parse_forward, _check_forward)
ADD, MULTIPLY = (
    Function(name, ("x", "src", "out"), ("x", "src"), parse_binary, partial(_check_binary, name))
    for name in ("add", "multiply")
)


def copy_problem(
    index_map: IndexMap, src: Layout, order: Shape = (), dtype: DType | None = None
) -> Expand:
    out = Layout.ordered(index_map.extents, dtype or src.dtype, src.device, order)
    return Expand(index_map, "copy", None, src, out, order=order)


def binary_problem(
    index_map: IndexMap, operation: Operation, x: Layout, src: Layout, dtype: DType
) -> Expand:
    """The problem for `add` or `multiply`, whose result keeps `x`'s memory order."""
    check_one_device(x=x, src=src)
    x = broadcast("x", x, "the result", index_map.extents)
    return Expand(index_map, operation, x, src, x.dense_like(dtype))


def broadcast(name: str, layout: Layout, big_name: str, shape: Shape) -> Layout:
    pairs = zip(reversed(layout.shape), reversed(shape))
    if len(layout.shape) > len(shape) or any(own not in (big, 1) for own, big in pairs):
        raise ValueError(
            f"{name} {layout.shape} does not broadcast to {big_name} {shape}; "
            f"give each of its axes {big_name}'s extent, or 1"
        )
    return layout.broadcast_to(shape)


def check_one_device(**layouts: Layout | None) -> None:
    (first, device), *others = [(name, each.device) for name, each in layouts.items() if each]
    for name, other in others:
        if other != device:
            raise ValueError(
                f"{name} is on {other} but {first} is on {device}; move them to one device"
            )


def _dtype_of_sum(
    promotion: Promotion, grad: DType, dtype: DType | None, out: DType | None
) -> DType:
    if grad.kind == "bool":
        raise TypeError("grad has dtype bool, which can't be summed; cast it to an integer type")
    if dtype and out and dtype != out:
        raise TypeError(f"dtype is {dtype} but out has dtype {out}; leave dtype out")
    result = dtype or out or (promotion.sum_dtype(grad) if grad.kind == "integer" else grad)
    if result.kind != grad.kind:
        raise TypeError(
            f"{'dtype is' if dtype else 'out has dtype'} {result} but grad has dtype {grad}; "
            f"use a {grad.kind} type, or cast grad"
        )
    return result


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

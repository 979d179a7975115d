"""The public functions' rules: each turns layouts and options into a problem, or refuses them.

Plain, recorded, traced and sharded calls all come through here, so their errors and their
results' layouts are the same. Under a compiler, extents and strides may be symbolic.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import eq
from typing import Any

from tessreduce._core.arguments import (
    Backends,
    Formula,
    TiledAxes,
    parse_backward,
    parse_forward,
    parse_layer,
)
from tessreduce._core.dtypes import DType
from tessreduce._core.layout import Layout, Shape
from tessreduce._core.promotion import Promotion, dtype_of_sum, dtypes_of_layer
from tessreduce._core.symbols import deferred

from .index_map import IndexMap
from .line_up import map_for_backward, map_for_forward, maps_for_layer
from .problems import Expand, Operation, Problem, Reduce, Source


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
    numbers: tuple[str, ...] = ()
    """The arrays that a Python number may stand for."""


def _check_backward(
    promotion: Promotion,
    grad: Layout,
    weight: Layout | None,
    out: Layout | None,
    src_dims: Shape,
    batch_dims: int,
    formula: Formula,
    tiled_axes: TiledAxes,
    dtype: DType | None,
    accumulate: bool,
    backends: Backends,
) -> Reduce:
    check_one_device(grad=grad, weight=weight, out=out)
    index_map = map_for_backward(grad.shape, src_dims, batch_dims, formula, tiled_axes)
    if accumulate and out is None:
        raise ValueError("accumulate=True has nothing to add to; pass out as well")
    dtype = dtype_of_sum(promotion, grad, weight, dtype, out)
    if weight:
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
    tiled_axes: TiledAxes,
) -> Expand:
    index_map = map_for_forward(src.shape, dims, batch_dims, formula, tiled_axes)
    check_one_device(src=src, out=out)
    problem = copy_problem(index_map, src)
    return problem._replace(out=_checked_out(out, problem.out))


def _check_layer(
    operation: Operation, names: tuple[str, ...], promotion: Promotion, x: Layout, *rest: Any
) -> Expand:
    """`names` are those of the sources, which come after `x`."""
    *layouts, _, formula, tiled_axes, dtype = rest
    sources = dict(zip(names, layouts))
    check_one_device(x=x, **sources)
    shapes = {name: layout.shape for name, layout in sources.items()}
    maps = maps_for_layer(x.shape, shapes, formula, tiled_axes)
    dtype, _ = dtypes_of_layer(promotion, {"x": x, **sources}, dtype)
    return layer_problem(operation, x, dtype, *map(Source, maps, layouts))


def _layer(operation: Operation, *sources: str) -> Function:
    operands, check = ("x", *sources), partial(_check_layer, operation, sources)
    return Function(operation, (*operands, "out"), operands, parse_layer, check, operands)


BACKWARD = Function(
    "backward", ("grad", "weight", "out"), ("grad",), parse_backward, _check_backward, ("weight",)
)
FORWARD = Function("forward", ("x", "src", "out"), ("src",), parse_forward, _check_forward)
ADD, MULTIPLY = _layer("add", "src"), _layer("multiply", "src")
AFFINE = _layer("affine", "scale", "shift")
LAYERS = ADD, MULTIPLY, AFFINE
"""Their operands promote together, and their last option is the result's dtype."""


def copy_problem(
    index_map: IndexMap, src: Layout, order: Shape = (), dtype: DType | None = None
) -> Expand:
    out = Layout.ordered(index_map.extents, dtype or src.dtype, src.device, order)
    return Expand(index_map, "copy", None, src, out, order=order)


def layer_problem(
    operation: Operation, x: Layout, dtype: DType, src: Source, bias: Source | None = None
) -> Expand:
    """Its result keeps `x`'s memory order."""
    x = broadcast("x", x, "the result", src.index_map.extents)
    return Expand(src.index_map, operation, x, src.layout, x.dense_like(dtype), bias=bias)


def broadcast(name: str, layout: Layout, big_name: str, shape: Shape) -> Layout:
    pairs = zip(reversed(layout.shape), reversed(shape))
    if len(layout.shape) > len(shape) or not all(
        own in (big, 1) or deferred(eq, own, big) for own, big in pairs
    ):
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


def _checked_out(out: Layout | None, fresh: Layout) -> Layout:
    """The caller's `out` if it can stand for `fresh`, and `fresh` if there is none."""
    if out is None:
        return fresh
    pairs = zip(out.shape, fresh.shape)
    if len(out.shape) != len(fresh.shape) or not all(
        a == b or deferred(eq, a, b) for a, b in pairs
    ):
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

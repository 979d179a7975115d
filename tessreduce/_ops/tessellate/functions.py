"""The public functions' rules: each turns layouts and options into a problem, or refuses them.

Plain, recorded, traced and sharded calls all come through here, so their errors and their
results' layouts are the same. Under a compiler, extents and strides may be symbolic.
"""

from functools import partial
from operator import eq
from typing import Any

from tessreduce._core import promotion
from tessreduce._core.arguments import Backends
from tessreduce._core.dtypes import FLOAT32, DType
from tessreduce._core.layout import Layout, Shape
from tessreduce._core.op import Function
from tessreduce._core.promotion import Promotion, check_arithmetic, kind_of_result, needs_dtype
from tessreduce._core.symbols import deferred

from . import format2
from .index_map import IndexMap
from .line_up import map_for_backward, map_for_forward, maps_for_layer
from .options import Formula, TiledAxes, parse_backward, parse_forward, parse_layer
from .problems import Arithmetic, Expand, Reduce, Source


def _check_backward(
    rules: Promotion,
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
    dtype = _dtype_of_sum(rules, grad, weight, dtype, out)
    if weight:
        weight = broadcast("weight", weight, "grad", grad.shape)
    out = _checked_out(out, Layout.dense(index_map.src_shape, dtype, grad.device))
    return Reduce(index_map, grad, weight, out, accumulate, backends)


def _check_forward(
    rules: Promotion,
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
    operation: Arithmetic, names: tuple[str, ...], rules: Promotion, x: Layout, *rest: Any
) -> Expand:
    """`names` are those of the sources, which come after `x`."""
    *layouts, _, formula, tiled_axes, dtype = rest
    sources = dict(zip(names, layouts))
    check_one_device(x=x, **sources)
    shapes = {name: layout.shape for name, layout in sources.items()}
    maps = maps_for_layer(x.shape, shapes, formula, tiled_axes)
    dtype, _ = promotion.promoted_dtypes(rules, {"x": x, **sources}, dtype)
    return layer_problem(operation, x, dtype, *map(Source, maps, layouts))


def _layer(operation: Arithmetic, *sources: str) -> Function:
    operands, check = ("x", *sources), partial(_check_layer, operation, sources)
    arrays = *operands, "out"
    return Function(operation, arrays, operands, parse_layer, check, operands, True, format2.layer)


BACKWARD = Function(
    "backward",
    ("grad", "weight", "out"),
    ("grad",),
    parse_backward,
    _check_backward,
    numbers=("weight",),
    upgrade=format2.backward,
)
FORWARD = Function(
    "forward", ("x", "src", "out"), ("src",), parse_forward, _check_forward, upgrade=format2.forward
)
ADD, MULTIPLY = _layer("add", "src"), _layer("multiply", "src")
AFFINE = _layer("affine", "scale", "shift")
FUNCTIONS = BACKWARD, FORWARD, ADD, MULTIPLY, AFFINE


def copy_problem(
    index_map: IndexMap, src: Layout, order: Shape = (), dtype: DType | None = None
) -> Expand:
    out = Layout.ordered(index_map.extents, dtype or src.dtype, src.device, order)
    return Expand(index_map, "copy", None, src, out, order=order)


def layer_problem(
    operation: Arithmetic, x: Layout, dtype: DType, src: Source, bias: Source | None = None
) -> Expand:
    """The problem's result keeps `x`'s memory order."""
    x = broadcast("x", x, "the result", src.index_map.extents)
    return Expand(src.index_map, operation, x, src.layout, x.dense_like(dtype), bias=bias)


def broadcast(name: str, layout: Layout, big_name: str, shape: Shape) -> Layout:
    pairs = zip(reversed(layout.shape), reversed(shape))
    fits = (own in (big, 1) or deferred(eq, own, big) for own, big in pairs)
    if len(layout.shape) > len(shape) or not all(fits):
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
    rules: Promotion, grad: Layout, weight: Layout | None, asked: DType | None, out: Layout | None
) -> DType:
    check_arithmetic(grad=grad, weight=weight, out=out)
    terms = grad.dtype
    if not terms.can_be_summed:
        raise TypeError(f"grad has dtype {terms}, which can't be summed; cast it to a wider type")
    if asked and out and asked != out.dtype:
        raise TypeError(f"dtype is {asked} but out has dtype {out.dtype}; leave dtype out")
    if weight and not _can_weigh(weight.dtype, terms):
        raise TypeError(
            f"weight has dtype {weight.dtype} but grad has {terms}; cast the narrower to the other "
            "(a half type may go with float32, and a weight of one byte with any float)"
        )
    result = asked or (out.dtype if out else None)
    if result is None:
        if terms.is_float8:
            raise needs_dtype("grad", terms)
        return rules.sum_dtype(terms) if terms.kind == "integer" else terms
    if result.kind != terms.kind or result.is_float8:
        raise TypeError(
            f"{'dtype is' if asked else 'out has dtype'} {result} but grad has dtype {terms}; "
            f"use a {kind_of_result(terms)}, or cast grad"
        )
    return result


def _can_weigh(weight: DType, grad: DType) -> bool:
    if grad.is_float8:
        return weight.size == 1 or weight.kind == "float"
    if weight.size == 1:
        return not weight.is_float8 or grad.kind == "float"
    return weight == grad or (FLOAT32 in (weight, grad) and (weight.is_half or grad.is_half))


def _checked_out(out: Layout | None, fresh: Layout) -> Layout:
    """Return the caller's `out` if it can stand for `fresh`, and `fresh` if there is none."""
    if out is None:
        return fresh
    are_equal = (a == b or deferred(eq, a, b) for a, b in zip(out.shape, fresh.shape))
    if len(out.shape) != len(fresh.shape) or not all(are_equal):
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

"""Runs calls on plain arrays. A repeated call is a look-up, an allocation and a launch."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from . import _backends
from ._arguments import (
    Backends,
    Offset,
    as_backends,
    as_dtype,
    as_flag,
    as_integer,
    as_integers,
    as_offset,
)
from ._dtypes import DType, is_read_as
from ._frameworks import check_same_kind, framework_of
from ._frameworks.base import Array, Framework, Runner, Signature
from ._frameworks.numpy import NUMPY
from ._layout import Layout, Shape
from ._planner.choose import choose
from ._planner.plan import Plan
from ._problem import (
    Echo,
    Fold,
    Operation,
    Spread,
    dense_like,
    fold_problem,
    forward_problem,
    layer_problem,
    overlap_error,
)
from ._spec import ArraySpec, layout_of_spec
from ._tiling import tiling_for_backward, tiling_for_forward, tiling_for_layer

CACHED_CALLS = 1024
"""For each function. A prepared call holds a few kilobytes of host memory and none of the GPU's."""


def backward(
    framework: Framework,
    grad: Array,
    src_dims: Any,
    batch_dims: Any,
    offset: Any,
    weight: Array | None,
    dtype: Any,
    out: Array | None,
    accumulate: Any,
    backend: Any,
) -> Array:
    if out is not None:
        _check_out(framework, out, grad=grad, weight=weight)
    grad = framework.adopt("grad", grad)
    if weight is not None:
        weight = framework.adopt("weight", weight)
    run = _prepare_backward(
        framework,
        as_backends(backend),
        framework.signature(grad),
        as_integers("src_dims", src_dims),
        as_integer("batch_dims", batch_dims),
        as_offset(offset),
        None if weight is None else framework.signature(weight),
        None if dtype is None else as_dtype("dtype", dtype),
        None if out is None else framework.signature(out),
        as_flag("accumulate", accumulate),
    )
    result = run(out, grad, weight)
    if out is not None:
        framework.mark_written(out)
    return result


def forward(
    framework: Framework, src: Array, dims: Any, batch_dims: Any, offset: Any, out: Array | None
) -> Array:
    if out is not None:
        _check_out(framework, out, src=src)
    src = framework.adopt("src", src)
    run = _prepare_forward(
        framework,
        framework.signature(src),
        as_integers("dims", dims),
        as_integer("batch_dims", batch_dims),
        as_offset(offset),
        None if out is None else framework.signature(out),
    )
    result = run(out, src, None)
    if out is not None:
        framework.mark_written(out)
    return result


def layer(framework: Framework, operation: Operation, x: Array, src: Array, offset: Any) -> Array:
    """`add` or `multiply`."""
    x, src = framework.adopt_operands(x, src)
    signatures = framework.signature(x), framework.signature(src)
    return _prepare_layer(framework, operation, *signatures, as_offset(offset))(None, src, x)


def multiply_gradients(
    framework: Framework, grad: Array, x: Array, src: Array, offset: Offset
) -> tuple[Array, Array]:
    """The gradients of `multiply(x, src)` for `x` and for `src`, in one pass over `grad`.

    Needs the kernel backend, an `x` of `grad`'s shape, and dtypes that are equal or mix one half
    type with float32. Each gradient has its operand's dtype, and `x`'s has `x`'s memory order.
    """
    arrays = [framework.adopt(*each) for each in (("grad", grad), ("x", x), ("src", src))]
    return _prepare_gradients(framework, *map(framework.signature, arrays), offset)(*arrays)


def plan(
    grad: Array,
    src_dims: Any,
    batch_dims: Any,
    offset: Any,
    weight: Array | None,
    dtype: Any,
    out: Array | None,
    accumulate: Any,
    backend: Any,
) -> Plan:
    optional = {name: each for name, each in (("weight", weight), ("out", out)) if each is not None}
    framework, layouts = _describe(grad=grad, **optional)
    tiling = tiling_for_backward(
        layouts["grad"].shape,
        as_integers("src_dims", src_dims),
        as_integer("batch_dims", batch_dims),
        as_offset(offset),
    )
    problem = fold_problem(
        tiling,
        layouts["grad"],
        layouts.get("weight"),
        None if dtype is None else as_dtype("dtype", dtype),
        layouts.get("out"),
        as_flag("accumulate", accumulate),
        framework.sum_dtype,
    )
    if isinstance(grad, ArraySpec):
        return choose(problem, as_backends(backend))
    return _backends.plan(problem, as_backends(backend))


def checked_fold(
    framework: Framework,
    grad: Signature,
    src_dims: Shape,
    batch_dims: int,
    offset: Offset,
    weight: Signature | None,
    dtype: DType | None,
    out: Signature | None,
    accumulate: bool,
) -> Fold:
    grad_layout = framework.layout("grad", grad)
    return fold_problem(
        tiling_for_backward(grad_layout.shape, src_dims, batch_dims, offset),
        grad_layout,
        framework.layout("weight", weight) if weight else None,
        dtype,
        framework.layout("out", out) if out else None,
        accumulate,
        framework.sum_dtype,
    )


def checked_forward(
    framework: Framework,
    src: Signature,
    dims: Shape,
    batch_dims: int,
    offset: Offset,
    out: Signature | None,
) -> Spread:
    src_layout = framework.layout("src", src)
    tiling = tiling_for_forward(src_layout.shape, dims, batch_dims, offset)
    return forward_problem(tiling, src_layout, framework.layout("out", out) if out else None)


@lru_cache(CACHED_CALLS)
def _prepare_backward(framework: Framework, backends: Backends, *key: Any) -> Runner:
    return _backends.prepare_fold(checked_fold(framework, *key), backends, framework)


@lru_cache(CACHED_CALLS)
def _prepare_forward(framework: Framework, *key: Any) -> Runner:
    return _backends.prepare_spread(checked_forward(framework, *key), framework)


@lru_cache(CACHED_CALLS)
def _prepare_layer(
    framework: Framework, operation: Operation, x: Signature, src: Signature, offset: Offset
) -> Runner:
    x_layout, src_layout = framework.layout("x", x), framework.layout("src", src)
    tiling = tiling_for_layer(x_layout.shape, src_layout.shape, offset)
    dtype = framework.promote(x, src)
    problem = layer_problem(tiling, operation, x_layout, src_layout, dtype)

    x_fits, src_fits = (is_read_as(each.dtype, dtype) for each in (x_layout, src_layout))
    if x_fits and src_fits:
        return _backends.prepare_spread(problem, framework)

    def cast_first(out: None, src: Array, x: Array) -> Array:
        x = x if x_fits else framework.cast(x, dtype)
        src = src if src_fits else framework.cast(src, dtype)
        return layer(framework, operation, x, src, offset)

    return cast_first


@lru_cache(CACHED_CALLS)
def _prepare_gradients(
    framework: Framework, grad: Signature, x: Signature, src: Signature, offset: Offset
) -> Callable[[Array, Array, Array], tuple[Array, Array]]:
    grad_layout = framework.layout("grad", grad)
    x_layout, src_layout = framework.layout("x", x), framework.layout("src", src)
    tiling = tiling_for_layer(x_layout.shape, src_layout.shape, offset)
    problem = fold_problem(
        tiling, grad_layout, x_layout, src_layout.dtype, None, False, framework.sum_dtype
    )
    echo = Echo(src_layout, dense_like(x_layout, x_layout.dtype))
    return _backends.prepare_echo(problem._replace(echo=echo), framework)


def _check_out(framework: Framework, out: Array, **inputs: Array | None) -> None:
    """The checks on `out` that depend on more than its layout, and so can't be cached."""
    framework.check_writable(out)
    for name, array in inputs.items():
        if array is not None and framework.may_share_memory(out, array):
            raise overlap_error(tuple(out.shape), name)


def _describe(**given: Array) -> tuple[Framework, dict[str, Layout]]:
    """The arrays' framework (NumPy if all are specs), and the layout of each array or spec."""
    specs = {name: each for name, each in given.items() if isinstance(each, ArraySpec)}
    arrays = {name: each for name, each in given.items() if name not in specs}
    framework: Framework = NUMPY
    layouts = {}
    for name, array in arrays.items():
        first = next(iter(arrays))
        framework = framework_of(first, arrays[first])
        check_same_kind(name, array, first, framework)
        framework.check_dense(name, array)
        if name == "out":
            _check_out(framework, array, grad=arrays.get("grad"), weight=arrays.get("weight"))
        layouts[name] = framework.layout(name, framework.signature(framework.adopt(name, array)))
    cuda = next((layout.device for layout in layouts.values() if layout.on_cuda), "cuda:0")
    return framework, layouts | {name: layout_of_spec(spec, cuda) for name, spec in specs.items()}

"""The counterpart of `_calls`: the same checks, then a differentiable operator."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar

import torch
from torch import Tensor

from .._arguments import (
    Backends,
    Offset,
    as_backends,
    as_dtype,
    as_flag,
    as_integer,
    as_integers,
    as_offset,
)
from .._backends.rounding import round_to_odd
from .._calls import CACHED_CALLS, checked_fold, checked_forward
from .._dtypes import DType, is_read_as
from .._frameworks.base import Framework, Signature
from .._frameworks.torch import TORCH
from .._layout import Shape, reach
from .._problem import Operation, check_one_device, overlap_error
from .._tiling import Tiling, tiling_for_layer
from .derivatives import Add, Differentiable, Fold, Spread
from .operators import Request
from .tensors import is_sharded, is_transformed, signature_of

T = TypeVar("T")


def backward(
    framework: Framework,
    grad: Tensor,
    src_dims: Any,
    batch_dims: Any,
    offset: Any,
    weight: Tensor | None,
    dtype: Any,
    out: Tensor | None,
    accumulate: Any,
    backend: Any,
) -> Tensor:
    _check_not_jit_traced()
    if out is not None:
        _check_out(out, grad=grad, weight=weight)
    request = _backward_request(
        signature_of("grad", grad),
        as_integers("src_dims", src_dims),
        as_integer("batch_dims", batch_dims),
        as_offset(offset),
        None if weight is None else signature_of("weight", weight),
        None if dtype is None else as_dtype("dtype", dtype),
        None if out is None else signature_of("out", out),
        as_flag("accumulate", accumulate),
        as_backends(backend),
    )
    result = _call(Fold, ("grad", "weight"), grad, weight, request)
    if out is None:
        return result
    if accumulate:
        result = result + out.to(result.dtype)
        if result.dtype == torch.float64 and out.dtype.itemsize == 2:
            result = round_to_odd(result.view(torch.int64)).view(torch.float64)
    return out.copy_(result)


def forward(
    framework: Framework, src: Tensor, dims: Any, batch_dims: Any, offset: Any, out: Tensor | None
) -> Tensor:
    _check_not_jit_traced()
    if out is not None:
        _check_out(out, src=src)
    request = _forward_request(
        signature_of("src", src),
        as_integers("dims", dims),
        as_integer("batch_dims", batch_dims),
        as_offset(offset),
        None if out is None else signature_of("out", out),
    )
    result = _call(Spread, ("x", "src"), None, src, request)
    return result if out is None else out.copy_(result)


def layer(
    framework: Framework, operation: Operation, x: Tensor, src: Tensor, offset: Any
) -> Tensor:
    """`add` or `multiply`."""
    _check_not_jit_traced()
    request, cast_x, cast_src = _layer_request(
        signature_of("x", x), signature_of("src", src), as_offset(offset)
    )
    x = x.to(request.dtype) if cast_x else x
    src = src.to(request.dtype) if cast_src else src
    return _call(Add if operation == "add" else Spread, ("x", "src"), x, src, request)


def _call(
    function: type[Differentiable],
    names: tuple[str, str],
    a: Tensor | None,
    b: Tensor | None,
    request: Request,
) -> Tensor:
    if is_sharded(a) or is_sharded(b):
        from . import sharded

        sharded.check(function.operator, names, a, b, request)
    return function.call(a, b, request)


def _cached_unless_symbolic(function: Callable[..., T]) -> Callable[..., T]:
    cached = lru_cache(CACHED_CALLS)(function)

    def call(*arguments: Any) -> T:
        try:
            return cached(*arguments)
        except TypeError:  # a SymInt has no hash; an error of our own comes again below
            pass
        return function(*arguments)

    return call


@_cached_unless_symbolic
def _backward_request(
    grad: Signature,
    src_dims: Shape,
    batch_dims: int,
    offset: Offset,
    weight: Signature | None,
    dtype: DType | None,
    out: Signature | None,
    accumulate: bool,
    backends: Backends,
) -> Request:
    problem = checked_fold(
        TORCH, grad, src_dims, batch_dims, offset, weight, dtype, out, accumulate
    )
    # What is added to `out` stays wide, so that it is rounded once.
    native = TORCH.native_dtype(problem.accumulator if accumulate else problem.out.dtype)
    return Request(problem.out.shape, native, _shifts(problem.tiling, offset), backends)


@_cached_unless_symbolic
def _forward_request(
    src: Signature, dims: Shape, batch_dims: int, offset: Offset, out: Signature | None
) -> Request:
    problem = checked_forward(TORCH, src, dims, batch_dims, offset, out)
    native = TORCH.native_dtype(problem.out.dtype)
    return Request(problem.tiling.extents, native, _shifts(problem.tiling, offset))


@_cached_unless_symbolic
def _layer_request(x: Signature, src: Signature, offset: Offset) -> tuple[Request, bool, bool]:
    """Also says whether to cast `x` and `src` first, where autograd can undo the cast."""
    x_layout, src_layout = TORCH.layout("x", x), TORCH.layout("src", src)
    tiling = tiling_for_layer(x_layout.shape, src_layout.shape, offset)
    dtype = TORCH.promote(x, src)
    check_one_device(x=x_layout, src=src_layout)
    request = Request(tiling.extents, TORCH.native_dtype(dtype), _shifts(tiling, offset))
    return request, not is_read_as(x_layout.dtype, dtype), src_layout.dtype.kind != dtype.kind


def _shifts(tiling: Tiling, offset: Offset) -> Shape:
    if type(offset) is int and offset == 0:
        return ()
    return tiling.shifts[len(tiling.shifts) - len(tiling.source_shape) :]


def _check_not_jit_traced() -> None:
    if torch._C._is_tracing():
        raise RuntimeError(
            "torch.jit.trace can't record tessreduce; use torch.compile or torch.export"
        )


def _check_out(out: Tensor, **inputs: Tensor | None) -> None:
    tensors = {name: each for name, each in {**inputs, "out": out}.items() if each is not None}
    for name, tensor in tensors.items():
        if tensor.requires_grad and torch.is_grad_enabled():
            raise ValueError(
                f"out can't be used while autograd records, and {name} requires grad; "
                "use the returned tensor, or call under torch.no_grad()"
            )
        if is_sharded(tensor):
            raise TypeError(f"out can't be used with DTensors, and {name} is one; leave out out")
    if is_transformed():
        raise ValueError(
            "out can't be used in forward mode or under a torch.func transform; "
            "use the returned tensor"
        )
    TORCH.check_writable(out)
    for name, tensor in tensors.items():
        if name != "out" and _overlap(out, tensor):
            raise overlap_error(tuple(out.shape), name)


def _overlap(a: Tensor, b: Tensor) -> bool:
    """Like `TORCH.may_share_memory`, but needs no addresses."""
    one_storage = torch._C._is_alias_of(a, b)  # type: ignore[attr-defined]
    if not one_storage or 0 in a.shape or 0 in b.shape:
        return False
    (a_start, a_stop), (b_start, b_stop) = _byte_range(a), _byte_range(b)
    return bool(a_start < b_stop and b_start < a_stop)


def _byte_range(tensor: Tensor) -> tuple[Any, Any]:
    first, size = tensor.storage_offset(), tensor.element_size()
    return first * size, (first + reach(tensor.shape, tensor.stride())[1] + 1) * size

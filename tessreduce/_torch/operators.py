"""The operators that PyTorch's dispatcher knows: what each computes, and its result's layout.

Three of them are sums of the products `big[i] * weight[i] * source[(i + shifts) % periods]`, in
which the weight broadcasts. Each takes two of the tensors and gives one shaped like the third, so
the derivatives of each are the other two:

    fold(big, weight)        sums the copies of each source element
    spread(weight, source)   sums nothing
    collapse(big, source)    sums the axes along which the weight broadcasts

`fold` and `spread` may go without a weight. `add(weight, source)` is `spread` with a sum in place
of the product. Arguments arrive checked.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch._compile import _disable_dynamo

from .. import _calls
from .._arguments import Backends, as_dtype
from .._cuda.availability import why_no_kernels
from .._dtypes import is_read_as
from .._frameworks.torch import TORCH
from .._layout import Layout, Shape
from .._planner.collapse import collapsed_layout
from .._problem import Operation, dense_like
from .._tiling import pad_rank
from . import broadcast
from .tensors import empty, has_plain_memory, layout_of, same_shape

Role = Literal["big", "weight", "source"]

LIBRARY = torch.library.Library("tessreduce", "DEF")  # type: ignore[no-untyped-call]


class Request(NamedTuple):
    """All that an operator needs to know besides its two tensors."""

    shape: Shape
    dtype: torch.dtype
    shifts: Shape
    """For the source's last axes."""
    backends: Backends = "auto"
    placements: Any = None
    """Those of the DTensor that the result is a gradient for."""

    @classmethod
    def from_schema(
        cls, shape: Sequence[int], dtype: torch.dtype, shifts: Sequence[int], backends: str
    ) -> "Request":
        names = backends if backends == "auto" else tuple(backends.split(","))
        return cls(tuple(shape), dtype, tuple(shifts), names)

    def widened_for(self, a: Tensor, b: Tensor) -> "Request":
        """With a dtype that holds both factors: a scaled loss's gradient may not fit a half."""
        if a.dtype == b.dtype == self.dtype:
            return self
        dtype = torch.promote_types(torch.promote_types(a.dtype, b.dtype), self.dtype)
        return self._replace(dtype=dtype)

    def for_schema(self) -> tuple[Shape, torch.dtype, Shape, str]:
        names = self.backends if isinstance(self.backends, str) else ",".join(self.backends)
        return self.shape, self.dtype, self.shifts, names


class Operator:
    """Registers `compute` as `torch.ops.tessreduce.<name>`, for real and for fake tensors."""

    def __init__(
        self,
        name: str,
        roles: tuple[Role, Role, Role],
        compute: Callable[[Any, Any, Request], Tensor],
    ) -> None:
        self.name = name
        self.roles = roles
        """Of the two operands and the result."""
        self.compute = compute
        tensors = ", ".join(f"Tensor{'?' * (role == 'weight')} {role}" for role in roles[:2])
        self.op = _define(
            f"{name}({tensors}, SymInt[] shape, ScalarType dtype, SymInt[] shifts, str backends)"
            " -> Tensor",
            _with_schema_arguments(compute),
            _with_schema_arguments(lambda a, b, request: empty(self.layout(a, b, request))),
        )

    def __call__(self, a: Any, b: Any, request: Request) -> Tensor:
        """Records no derivative. Plain memory skips the dispatcher, which is slow."""
        if has_plain_memory(a) and has_plain_memory(b):
            return self.compute(a, b, request)
        with torch._C._AutoDispatchBelowAutograd():
            result: Tensor = self.op(a, b, *request.for_schema())
        return result

    def register_autograd(self, record: Callable[[Any, Any, Request], Tensor]) -> None:
        _implement(self.name, _with_schema_arguments(record), "Autograd")

    def layout(self, a: Tensor | None, b: Tensor, request: Request) -> Layout:
        """The result's: C order for a fold or a plain copy, else the first operand's order."""
        dtype = as_dtype("dtype", request.dtype)
        if a is None or self.roles[2] == "source":
            return Layout.dense(request.shape, dtype, str((b if a is None else a).device))
        if self.roles[2] == "weight":
            return collapsed_layout(layout_of("big", a), request.shape, dtype)
        return dense_like(layout_of("weight", a).broadcast_to(request.shape), dtype)


def _define(schema: str, real: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    # Our results take their memory order from the operands, so a compiler must not change theirs.
    name = LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides))  # type: ignore[no-untyped-call]
    _implement(name, real, "CompositeExplicitAutograd")
    torch.library.register_fake(f"tessreduce::{name}", fake, lib=LIBRARY)
    return getattr(torch.ops.tessreduce, name).default


def _implement(name: str, kernel: Callable[..., Any], key: str) -> None:
    LIBRARY.impl(name, _disable_dynamo(kernel), key)  # type: ignore[no-untyped-call]


def _with_schema_arguments(
    function: Callable[[Any, Any, Request], Tensor],
) -> Callable[..., Tensor]:
    return lambda a, b, *rest: function(a, b, Request.from_schema(*rest))


def _fold(big: Tensor, weight: Tensor | None, request: Request) -> Tensor:
    shape, dtype, shifts, backends, _ = request
    result: Tensor = _calls.backward(
        TORCH, big, shape, 0, shifts or None, weight, dtype, None, False, backends
    )
    return result


def _spread(weight: Tensor | None, source: Tensor, request: Request) -> Tensor:
    if weight is not None:
        return _layer("multiply", weight, source, request)
    if source.dtype != request.dtype:
        source = source.to(request.dtype)
    result: Tensor = _calls.forward(TORCH, source, request.shape, 0, request.shifts or None, None)
    return result


def _add(weight: Tensor, source: Tensor, request: Request) -> Tensor:
    return _layer("add", weight, source, request)


def _collapse(big: Tensor, source: Tensor, request: Request) -> Tensor:
    if big.shape != request.shape:
        return broadcast.collapse(big, source, request.shape, request.dtype, request.shifts)
    return _layer("multiply", big, source, request.widened_for(big, source)).to(request.dtype)


def _layer(operation: Operation, x: Tensor, source: Tensor, request: Request) -> Tensor:
    """`_calls.layer` with the result's shape and dtype dictated, where it would infer them."""
    shape, dtype, shifts, _, _ = request
    if x.shape != shape:
        x = x.expand(shape)
    if 1 in shape:
        for axis in _axes_cropped_to_one(shape, source):
            start = pad_rank(shifts, len(shape), fill=0)[axis] % source.shape[axis]
            source = source.narrow(axis, start, 1)
    if x.dtype != dtype or source.dtype != dtype:
        if x.dtype != dtype or not is_read_as(
            *(as_dtype("dtype", d) for d in (source.dtype, dtype))
        ):
            source = source.to(dtype)
        if source.ndim == 0 < x.ndim:
            source = source[None]  # or it would have no say in the promotion
    result: Tensor = _calls.layer(TORCH, operation, x, source, shifts or None)
    return result


def _axes_cropped_to_one(shape: Shape, source: Tensor) -> list[int]:
    """Counted from the end. `_calls.layer` would broadcast along these."""
    return [axis for axis in range(-source.ndim, 0) if shape[axis] == 1 < source.shape[axis]]


FOLD = Operator("fold", ("big", "weight", "source"), _fold)
SPREAD = Operator("spread", ("weight", "source", "big"), _spread)
COLLAPSE = Operator("collapse", ("big", "source", "weight"), _collapse)
ADD = Operator("add", ("weight", "source", "big"), _add)


def can_fuse_gradients(grad: Tensor, x: Tensor, source: Tensor) -> bool:
    """Whether `multiply_gradients` takes these."""
    dtypes = {grad.dtype, x.dtype, source.dtype}
    mixed = grad.dtype == torch.float32 and len(dtypes & {torch.float16, torch.bfloat16}) == 1
    return (
        _runs_on_kernels(grad)
        and same_shape(x.shape, grad.shape)
        and grad.numel() > 0
        and not _axes_cropped_to_one(grad.shape, source)
        and grad.dtype in (x.dtype, source.dtype)
        and len(dtypes) == 1 + mixed
    )


def multiply_gradients(grad: Tensor, x: Tensor, source: Tensor, shifts: Shape) -> Any:
    """Both gradients of `spread(x, source)` from one pass over `grad`. Not differentiable."""
    if has_plain_memory(grad) and has_plain_memory(x) and has_plain_memory(source):
        return _multiply_gradients(grad, x, source, shifts)
    return _MULTIPLY_GRADIENTS(grad, x, source, shifts)


def _runs_on_kernels(tensor: Tensor) -> bool:
    return tensor.is_cuda and why_no_kernels() is None


def _multiply_gradients(grad: Tensor, x: Tensor, source: Tensor, shifts: Sequence[int]) -> Any:
    return _calls.multiply_gradients(TORCH, grad, x, source, tuple(shifts))


def _fake_gradients(grad: Tensor, x: Tensor, source: Tensor, shifts: Sequence[int]) -> Any:
    layout = layout_of("x", x)
    return empty(dense_like(layout, layout.dtype)), source.new_empty(source.shape)


_MULTIPLY_GRADIENTS = _define(
    "multiply_gradients(Tensor grad, Tensor x, Tensor source, SymInt[] shifts) -> (Tensor, Tensor)",
    _multiply_gradients,
    _fake_gradients,
)

"""The public functions."""

from functools import cache
from types import ModuleType
from typing import Any

from . import _calls
from ._arguments import Backends, Integers
from ._frameworks import check_same_kind, framework_of
from ._frameworks.base import Array, Framework
from ._planner.plan import Plan
from ._problem import Operation


def backward(
    grad: Array,
    src_dims: Integers,
    *,
    batch_dims: int = 0,
    offset: Integers | None = None,
    weight: Array | None = None,
    dtype: Any = None,
    out: Array | None = None,
    accumulate: bool = False,
    backend: Backends = "auto",
) -> Array:
    """The gradient of `forward`: sums `grad` over the copies of each source element.

    Args:
        grad: A NumPy, CuPy, PyTorch or JAX array, with any strides.
        src_dims: The source's extents. They need not divide `grad`'s, and may exceed them.
        batch_dims: How many leading axes pass through untouched, and are left out of `src_dims`.
        offset: Element `i` goes to `(i + offset) % src_dims`. One integer for all source axes, or
            a tuple for the last of them.
        weight: An array that broadcasts to `grad`. The sum is then of `grad * weight`.
        dtype: The result's dtype. By default `out`'s, else `grad`'s, with integers widened.
        out: Where to write the result.
        accumulate: Add to `out`, rounding once.
        backend: "auto", "cutensor", "kernel", "array-api", or a tuple of the last three in order
            of preference.

    Returns:
        An array of `grad`'s kind and device, of shape `grad.shape[:batch_dims] + src_dims`.

    Raises:
        BackendError: No named backend accepts the problem.
    """
    framework = framework_of("grad", grad)
    plain = framework.is_plain(grad)
    if weight is not None or out is not None:
        plain &= _others_are_plain("grad", framework, weight=weight, out=out)
    return (_calls if plain else _torch_calls()).backward(
        framework, grad, src_dims, batch_dims, offset, weight, dtype, out, accumulate, backend
    )


def forward(
    src: Array,
    dims: Integers,
    *,
    batch_dims: int = 0,
    offset: Integers | None = None,
    out: Array | None = None,
) -> Array:
    """Tessellates `src`: `result[i] = src[(i + offset) % src.shape]`.

    `dims` holds final extents, not repeat counts: the result has shape
    `src.shape[:batch_dims] + dims`. The other arguments are as in `backward`.
    """
    framework = framework_of("src", src)
    plain = _others_are_plain("src", framework, out=out) and framework.is_plain(src)
    calls = _calls if plain else _torch_calls()
    return calls.forward(framework, src, dims, batch_dims, offset, out)


def add(x: Array, src: Array, *, offset: Integers | None = None) -> Array:
    """`x + src`, with `src` tessellated to `x`'s shape but never materialised.

    It extends broadcasting: an extent of 1 in `x`, or a missing leading axis, broadcasts against
    `src`. The result keeps `x`'s memory order.
    """
    return _layer("add", x, src, offset)


def multiply(x: Array, src: Array, *, offset: Integers | None = None) -> Array:
    """`x * src`, with `src` tessellated to `x`'s shape but never materialised. See `add`."""
    return _layer("multiply", x, src, offset)


def plan(
    grad: Array,
    src_dims: Integers,
    *,
    batch_dims: int = 0,
    offset: Integers | None = None,
    weight: Array | None = None,
    dtype: Any = None,
    out: Array | None = None,
    accumulate: bool = False,
    backend: Backends = "auto",
) -> Plan:
    """What `backward` would do with these arguments, without doing it.

    An `ArraySpec` may stand for any array. With one for `grad`, no GPU or CUDA package is needed:
    the plan is then for an H200 that has cuTENSOR.
    """
    return _calls.plan(grad, src_dims, batch_dims, offset, weight, dtype, out, accumulate, backend)


def _layer(operation: Operation, x: Array, src: Array, offset: Integers | None) -> Array:
    framework = framework_of("x", x)
    check_same_kind("src", src, "x", framework)
    calls = _calls if framework.is_plain(x) and framework.is_plain(src) else _torch_calls()
    return calls.layer(framework, operation, x, src, offset)


def _others_are_plain(first: str, framework: Framework, **others: Array | None) -> bool:
    plain = True
    for name, array in others.items():
        if array is not None:
            check_same_kind(name, array, first, framework)
            plain &= framework.is_plain(array)
    return plain


def _torch_calls() -> ModuleType:
    """The counterpart of `_calls` for tensors that PyTorch records, traces or shards."""
    import torch

    if not torch.compiler.is_dynamo_compiling():
        return _eager_torch_calls()
    from ._torch import compiled

    return compiled


@cache  # an import statement takes over a microsecond each time
def _eager_torch_calls() -> ModuleType:
    from ._torch import calls

    return calls

"""The public functions."""

from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from ._core.arguments import Backends, Integers
from ._core.checks import ADD, BACKWARD, FORWARD, MULTIPLY
from ._frameworks import framework_of
from ._plan import Plan, plan_backward


class _Shaped(Protocol):
    @property
    def shape(self) -> Any: ...


ArrayT = TypeVar("ArrayT", bound=_Shaped)
HostArray: TypeAlias = NDArray[Any] | np.generic | Sequence[Any] | complex
"""All that counts as a NumPy array, and gives one."""


# fmt: off
@overload
def backward(
    grad: HostArray, src_dims: Integers, *, batch_dims: int = 0, offset: Integers | None = None,
    weight: HostArray | None = None, dtype: Any = None, out: NDArray[Any] | None = None,
    accumulate: bool = False, backend: Backends = "auto",
) -> NDArray[Any]: ...
@overload
def backward(
    grad: ArrayT, src_dims: Integers, *, batch_dims: int = 0, offset: Integers | None = None,
    weight: ArrayT | None = None, dtype: Any = None, out: ArrayT | None = None,
    accumulate: bool = False, backend: Backends = "auto",
) -> ArrayT: ...
# fmt: on
def backward(
    grad: Any,
    src_dims: Integers,
    *,
    batch_dims: int = 0,
    offset: Integers | None = None,
    weight: Any = None,
    dtype: Any = None,
    out: Any = None,
    accumulate: bool = False,
    backend: Backends = "auto",
) -> Any:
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
    options = src_dims, batch_dims, offset, dtype, accumulate, backend
    return framework_of("grad", grad).call(BACKWARD, (grad, weight, out), options)


# fmt: off
@overload
def forward(
    src: HostArray, dims: Integers, *, batch_dims: int = 0, offset: Integers | None = None,
    out: NDArray[Any] | None = None,
) -> NDArray[Any]: ...
@overload
def forward(
    src: ArrayT, dims: Integers, *, batch_dims: int = 0, offset: Integers | None = None,
    out: ArrayT | None = None,
) -> ArrayT: ...
# fmt: on
def forward(
    src: Any,
    dims: Integers,
    *,
    batch_dims: int = 0,
    offset: Integers | None = None,
    out: Any = None,
) -> Any:
    """Tessellates `src`: `result[i] = src[(i + offset) % src.shape]`.

    `dims` holds final extents, not repeat counts: the result has shape
    `src.shape[:batch_dims] + dims`. The other arguments are as in `backward`.
    """
    return framework_of("src", src).call(FORWARD, (None, src, out), (dims, batch_dims, offset))


@overload
def add(x: HostArray, src: HostArray, *, offset: Integers | None = None) -> NDArray[Any]: ...
@overload
def add(x: ArrayT, src: ArrayT, *, offset: Integers | None = None) -> ArrayT: ...
def add(x: Any, src: Any, *, offset: Integers | None = None) -> Any:
    """`x + src`, with `src` tessellated to `x`'s shape but never materialised.

    It extends broadcasting: an extent of 1 in `x`, or a missing leading axis, broadcasts against
    `src`. The result keeps `x`'s memory order.
    """
    return framework_of("x", x).call(ADD, (x, src, None), (offset,))


@overload
def multiply(x: HostArray, src: HostArray, *, offset: Integers | None = None) -> NDArray[Any]: ...
@overload
def multiply(x: ArrayT, src: ArrayT, *, offset: Integers | None = None) -> ArrayT: ...
def multiply(x: Any, src: Any, *, offset: Integers | None = None) -> Any:
    """`x * src`, with `src` tessellated to `x`'s shape but never materialised. See `add`."""
    return framework_of("x", x).call(MULTIPLY, (x, src, None), (offset,))


def plan(
    grad: HostArray | _Shaped,
    src_dims: Integers,
    *,
    batch_dims: int = 0,
    offset: Integers | None = None,
    weight: HostArray | _Shaped | None = None,
    dtype: Any = None,
    out: _Shaped | None = None,
    accumulate: bool = False,
    backend: Backends = "auto",
) -> Plan:
    """What `backward` would do with these arguments, without doing it.

    An `ArraySpec` may stand for any array. With one for `grad`, no GPU or CUDA package is needed:
    the plan is then for an H200 that has cuTENSOR.
    """
    options = src_dims, batch_dims, offset, dtype, accumulate, backend
    return plan_backward((grad, weight, out), options)

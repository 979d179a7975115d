"""What a checked call has to compute: an index map, and the layout of every array.

A problem's `operands` and `results` name its arrays, in the order that a runner takes and gives
them. Operands that broadcast are described at the big tensor's shape.
"""

from typing import Literal, NamedTuple, TypeAlias

from .arguments import Backends
from .axes import Axes, axes_of, simplify
from .dtypes import DType, accumulator, is_read_as
from .index_map import IndexMap
from .layout import Layout, Shape

Operation = Literal["copy", "add", "multiply"]


class Reduce(NamedTuple):
    """`out = the sum of grad * weight over each source element's copies`.

    With a `src`, it gives both gradients of `multiply(weight, src)` in one pass over `grad`: the
    weight is then conjugated, and `grad_x = grad * conj(tessellated src)` is a second result.
    """

    index_map: IndexMap
    grad: Layout
    weight: Layout | None
    out: Layout
    accumulate: bool = False
    backends: Backends = "auto"
    src: Layout | None = None
    grad_x: Layout | None = None

    @property
    def operands(self) -> tuple[str, ...]:
        return ("grad", "weight", "src") if self.src else ("grad", "weight")

    @property
    def results(self) -> dict[str, Layout]:
        return {"grad_x": self.grad_x, "out": self.out} if self.grad_x else {"out": self.out}

    @property
    def accumulator(self) -> DType:
        return accumulator(self.grad.dtype, self.out.dtype)

    def axes(self) -> Axes:
        """Simplified as far as `grad` and `out` allow."""
        return simplify(axes_of(self.index_map, self.out, self.grad))


class Expand(NamedTuple):
    """`out = operation(x, tessellated src)`. A copy has no `x`."""

    index_map: IndexMap
    operation: Operation
    x: Layout | None
    src: Layout
    out: Layout
    backends: Backends = "auto"
    order: Shape = ()
    """Of a copy's `out` and of its gradient, as `order_to_keep` gives it."""

    @property
    def operands(self) -> tuple[str, ...]:
        return "x", "src"

    @property
    def results(self) -> dict[str, Layout]:
        return {"out": self.out}

    @property
    def casts(self) -> tuple[bool, bool]:
        """Whether `x` and `src` must be cast to the result's dtype before a backend reads them."""
        dtype = self.out.dtype
        if self.x is None:
            return False, self.src.dtype != dtype
        return not is_read_as(self.x.dtype, dtype), not is_read_as(self.src.dtype, dtype)


class Unbroadcast(NamedTuple):
    """`out = the sum of grad * tessellated src` over the axes along which `out` broadcasts.

    It is the gradient of a broadcast `x` or `weight`, and runs as a few of the other two problems.
    """

    index_map: IndexMap
    grad: Layout
    src: Layout
    out: Layout


Problem: TypeAlias = Reduce | Expand | Unbroadcast

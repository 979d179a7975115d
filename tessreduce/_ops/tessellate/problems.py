"""What a checked call has to compute: an index map, and the layout of every array.

Operands that broadcast are described at the big tensor's shape.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from tessreduce._core.arguments import Backends
from tessreduce._core.dtypes import DType, accumulator, needs_cast
from tessreduce._core.layout import Layout, Shape
from tessreduce._core.op import Problem

from .axes import Axes, axes_of, simplify
from .index_map import IndexMap

Arithmetic = Literal["copy", "add", "multiply", "affine"]


class Source(NamedTuple):
    """A small array, or its gradient, and how it lines up with the big tensor."""

    index_map: IndexMap
    layout: Layout


class Reduce(NamedTuple):
    """`out = the sum of grad * weight over each source element's copies`.

    With a `src`, it gives the gradients of `weight * src + bias` together. The weight is then
    conjugated, and `grad_x` is `grad * conj(tessellated src)`, summed where the weight broadcasts.
    `grad_bias`, if there is one, is a sum of `grad` alone.
    """

    index_map: IndexMap
    grad: Layout
    weight: Layout | None
    out: Layout
    accumulate: bool = False
    backends: Backends = "auto"
    src: Layout | None = None
    grad_x: Layout | None = None
    grad_bias: Source | None = None

    @property
    def casts(self) -> tuple[()]:
        return ()

    @property
    def operands(self) -> tuple[str, ...]:
        return ("grad", "weight", "src") if self.src else ("grad", "weight")

    @property
    def results(self) -> dict[str, Layout]:
        results = {"grad_x": self.grad_x, "out": self.out} if self.grad_x else {"out": self.out}
        return results | {"grad_bias": self.grad_bias.layout} if self.grad_bias else results

    @property
    def accumulator(self) -> DType:
        bias = self.grad_bias and self.grad_bias.layout
        return accumulator(*[a.dtype for a in (self.grad, self.out, self.weight, bias) if a])

    @property
    def is_regular(self) -> bool:
        return self.index_map.is_regular

    def axes(self) -> Axes:
        """Return the axes, merged as far as the strides of `grad` and `out` allow."""
        return simplify(axes_of(self.index_map, self.out, self.grad))


class ProductGradients(Reduce):
    """A `Reduce` that has a `src`, and so gives several gradients. Fewer backends take it."""


class Expand(NamedTuple):
    """`out = operation(x, tessellated src)`. A copy has no `x`.

    "affine" is `x * tessellated src + tessellated bias`, and both of its maps only wrap.
    """

    index_map: IndexMap
    operation: Arithmetic
    x: Layout | None
    src: Layout
    out: Layout
    order: Shape = ()
    """The memory order of a copy's `out` and of its gradient, as `order_to_keep` gives it."""
    bias: Source | None = None

    @property
    def backends(self) -> Backends:
        return "auto"

    @property
    def accumulate(self) -> bool:
        return False

    @property
    def operands(self) -> tuple[str, ...]:
        return ("x", "src", "bias") if self.bias else ("x", "src")

    @property
    def results(self) -> dict[str, Layout]:
        return {"out": self.out}

    @property
    def sources(self) -> tuple[Source, ...]:
        src = Source(self.index_map, self.src)
        return (src, self.bias) if self.bias else (src,)

    @property
    def is_regular(self) -> bool:
        return all(source.index_map.is_regular for source in self.sources)

    @property
    def dtypes(self) -> list[DType]:
        return [each.dtype for each in (self.x, self.src, self.bias and self.bias.layout) if each]

    @property
    def accumulator(self) -> DType:
        return accumulator(self.out.dtype, *self.dtypes)

    @property
    def casts(self) -> list[DType | None]:
        result = self.out.dtype
        if self.x is None:
            return [None, None if self.src.dtype == result else result]
        return [self.accumulator if needs_cast(each, result) else None for each in self.dtypes]


@dataclass(frozen=True)
class Unbroadcast(Problem):
    """`out = the sum of grad * tessellated src` over the axes along which `out` broadcasts.

    It is the gradient of a broadcast `x` or `weight`, and runs as a few of the other two problems.
    """

    index_map: IndexMap
    grad: Layout
    src: Layout
    out: Layout

    operands = "grad", "src"

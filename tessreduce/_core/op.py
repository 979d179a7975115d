"""What an operation gives the generic layers: public functions, ops and problems.

A `Function` checks a caller's arguments, and gives a `Problem`, which a backend runs. PyTorch also
needs the `Op` of that problem, which knows its derivatives, its batching and its sharding.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

from .arguments import Backends
from .dtypes import DType
from .layout import Layout

GRAD = "incoming_gradient"
"""The name by which a `Call` refers to the gradient of the result."""


def tangent(operand: str) -> str:
    """Return the name by which a `Call` refers to an operand's tangent."""
    return f"tangent_of_{operand}"


class Problem(Protocol):
    """What a checked call has to compute, with the `Layout` of each array as an attribute."""

    if TYPE_CHECKING:

        @property
        def out(self) -> Layout: ...

    @property
    def operands(self) -> tuple[str, ...]:
        """The attributes that describe the operands, in the order that a runner takes them."""
        return ("x",)

    @property
    def results(self) -> Mapping[str, Layout]:
        return {"out": self.out}

    @property
    def backends(self) -> Backends:
        return "auto"

    @property
    def casts(self) -> Sequence[DType | None]:
        """The dtype that each operand must be cast to before a backend reads it, if any."""
        return ()

    @property
    def accumulate(self) -> bool:
        """Whether the result is added to the caller's `out`."""
        return False


@dataclass(frozen=True, eq=False)
class Function:
    """A public function, described once for every framework."""

    name: str
    arrays: tuple[str, ...]
    """The names of its operands, in the order of its problem's, and then "out"."""
    required: tuple[str, ...]
    """The names of the arrays that may not be None."""
    parse: Callable[..., tuple[Any, ...]]
    """It makes the other arguments, the options, hashable. It runs on every call."""
    check: Callable[..., Problem]
    """It takes a `Promotion`, a layout or None for each of `arrays`, and the parsed options."""
    numbers: tuple[str, ...] = ()
    """The names of the arrays that a Python number may stand for."""
    promotes: bool = False
    """Whether its operands promote together. Its last option is then the result's dtype."""
    upgrade: Callable[..., Sequence[Any]] | None = None
    """It takes the shapes and the options in an FX graph of format 2, and gives today's options."""


class Call(NamedTuple):
    """A term of a derivative: an op of named tensors. With no op, it is its one tensor itself."""

    op: "Op | None"
    operands: tuple[str | None, ...]


@dataclass(frozen=True)
class Op:
    """A call of a PyTorch operator, less its tensors. A subclass's fields are the other arguments.

    The fields come in the order of `schema`, with tuples for lists. Saved programs hold the schema,
    so it may only ever gain arguments that have defaults. Extents may be symbolic.
    """

    schema: ClassVar[str]
    operands: ClassVar[tuple[str, ...]]
    """The names of the schema's tensors, which come first in it."""
    result_count: ClassVar[int]
    """An op with several results is a `fused_vjp`, and has no derivatives of its own."""
    broadcasts: ClassVar[tuple[str, ...]] = ()
    """The operands that may have an extent of 1 on the batch axis of `batched`."""

    def __init_subclass__(cls) -> None:
        arguments, _, results = getattr(cls, "schema", "").partition("->")
        cls.operands = tuple(re.findall(r"Tensor\?? (\w+)", arguments))
        cls.result_count = results.count("Tensor")

    def __call__(self, *operands: str | None) -> Call:
        return Call(self, operands)

    def problem(self, *layouts: Any) -> Problem:
        """Return the problem for operands of these layouts. An absent operand's is None."""
        raise NotImplementedError

    def vjp(self, operand: str, *layouts: Any) -> Call:
        """Return an operand's gradient. Any complex operands that it names are conjugated."""
        raise NotImplementedError

    def fused_vjp(self, gradients: Sequence[Call | None], *layouts: Any) -> Call | None:
        """Return one call that gives the first few of these gradients. It conjugates by itself."""
        return None

    def jvp(self, has_tangent: Sequence[bool]) -> list[Call]:
        """Return the terms of the tangent. By default the op is linear in each operand."""
        varied = compress(self.operands, has_tangent)
        return [self(*[tangent(n) if n == each else n for n in self.operands]) for each in varied]

    def batched(self, size: int, rank: int) -> "Op":
        """Return the op for tensors that have a batch axis, then 1s up to `rank` other axes."""
        raise NotImplementedError

    def shardable_axes(self, *layouts: Any) -> set[int]:
        """Return the axes, counted from the end, along which the same op serves any slice."""
        return set()

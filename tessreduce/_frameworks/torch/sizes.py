"""Extents that PyTorch traces: dynamic ones, on which it guards, and ones that depend on data."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import torch

from tessreduce._core.symbols import TYPICAL_EXTENT, Condition, Relation, Symbol

from . import compat

T = TypeVar("T")


class Size(Symbol):
    @staticmethod
    def decide(relation: Relation, a: Any, b: Any) -> bool | None:
        return compat.guard_or_none(relation(a, b))

    @staticmethod
    def defer(relation: Relation, a: Any, b: Any) -> bool:
        compat.check(relation(a, b))
        return True

    @classmethod
    def forbid(cls, condition: Condition, values: Sequence[Any], message: str) -> bool:
        """A compiler guards on the condition. An export has no guards, and reasons as if no extent
        were 0 or 1, so it would drop a check of sizes. It keeps a check of tensors."""
        holds = condition(*values)
        if compat.holds_in_example(holds):
            return True
        if torch.compiler.is_exporting() or compat.guard_or_none(holds) is None:
            as_tensor = partial(torch.scalar_tensor, dtype=torch.int64, device="cpu")
            compat.assert_async(~condition(*map(as_tensor, values)), message)
        return False

    maximum = staticmethod(torch.sym_max)

    @staticmethod
    def typical(value: Any) -> int:
        return compat.evaluate_at(value, TYPICAL_EXTENT)


def with_sizes(function: Callable[..., T], *arguments: Any) -> T:
    """Call the function with symbols for sizes, which only a traced call need pay for."""
    return Size.apply(function, *arguments) if compat.is_traced() else function(*arguments)

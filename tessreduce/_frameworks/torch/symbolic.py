"""Extents that PyTorch traces: dynamic ones, on which it guards, and ones that depend on data."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import torch

from ..._core.symbolic import TYPICAL_EXTENT, Assumption, Relation, Symbol, symbols_in
from . import compat

T = TypeVar("T")


class Size(Symbol):
    """A `torch.SymInt`."""

    @staticmethod
    def decide(relation: Relation, a: Any, b: Any) -> bool | None:
        return compat.guard_or_none(relation(a, b))

    @staticmethod
    def defer(relation: Relation, a: Any, b: Any) -> bool:
        compat.check(relation(a, b))
        return True

    @staticmethod
    def maximum(a: Any, b: Any) -> Any:
        return torch.sym_max(a, b)  # type: ignore[no-untyped-call]

    @staticmethod
    def typical(value: Any) -> int:
        return compat.evaluate_at(value, TYPICAL_EXTENT)


def with_sizes(function: Callable[..., T], *arguments: Any) -> T:
    """`Size.apply`, which only a traced call need pay for."""
    return Size.apply(function, *arguments) if compat.is_traced() else function(*arguments)


def depends_on_data(tree: Any) -> bool:
    return not all(map(compat.has_hint, symbols_in(tree)))


def check_when_run(assumption: Assumption) -> None:
    """A compiler guards on an extent of 1. An export has no guards, and reasons as if there were
    no such extent, so it would drop a check of sizes. It keeps one of tensors."""
    extent, period = assumption.extent, assumption.period
    is_guarded = not torch.compiler.is_exporting() and compat.guard_or_none(extent == 1) is False
    if not (is_guarded or compat.is_known(extent == period)):
        as_tensor = partial(torch.scalar_tensor, dtype=torch.int64, device="cpu")
        compat.assert_async(assumption.holds(as_tensor), assumption.message)

"""Extents that `jax.export` keeps symbolic."""

import operator
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import jax
import jax.numpy as jnp

from tessreduce._core.program import Array
from tessreduce._core.symbols import TYPICAL_EXTENT, Condition, Relation, Symbol


class Dimension(Symbol):
    @staticmethod
    def decide(relation: Relation, a: Any, b: Any) -> bool | None:
        with suppress(jax.errors.InconclusiveDimensionOperation):
            # Its own `==` only compares how the two are written.
            return bool(a >= b and a <= b if relation is operator.eq else relation(a, b))
        return None

    @staticmethod
    def defer(relation: Relation, a: Any, b: Any) -> bool:
        return False

    @classmethod
    def forbid(cls, condition: Condition, values: Sequence[Any], message: str) -> bool:
        if condition(*cls.wrap(values)):
            return True
        # JAX must fold the assertion to a constant, and can't fold a `~`.
        check_when_run(condition(*map(jnp.asarray, values)).astype(int) == 0, message)
        return False

    maximum: Any = staticmethod(jax.core.max_dim)

    @staticmethod
    def typical(value: Any) -> int:
        """A rough value serves, since XLA chooses the layouts."""
        return value if isinstance(value, int) else TYPICAL_EXTENT


def check_when_run(condition: Array, message: str) -> None:
    """The exported program checks it as it does its arguments' shapes. JAX has no public way."""
    from jax._src.export.shape_poly import shape_assertion

    shape_assertion(condition, error_message=message)

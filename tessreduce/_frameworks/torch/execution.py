"""Runs an op beneath autograd: on a backend, through the dispatcher, or decomposed."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch

from tessreduce._core.dtypes import DType
from tessreduce._core.op import Op, Problem
from tessreduce._core.symbols import unwrap
from tessreduce._runtime.cache import cached

from ..base import Entry, check_op
from . import compat
from .rules import rules_for
from .sizes import Size
from .tensors import TENSORS, is_eager_tensor, traced_signature


class Hints(NamedTuple):
    """What is known about a call beyond its operator's arguments."""

    decomposes: bool = False
    """Whether a compiler may get PyTorch's own operations for it, and for its derivatives."""
    placements: Any = None
    """The placements of the DTensor that the result is a gradient for."""


HINTS = ContextVar("hints", default=Hints())  # noqa: B039
"""It carries the hints past the dispatcher, whose schemas have no place for them."""


def run(op: Op, tensors: Sequence[Any]) -> Any:
    if compat.is_traced():
        must = compat.is_exporting_to_onnx()  # ONNX has no operator of ours.
        if must or HINTS.get().decomposes:
            rules = rules_for(problem := problem_of(op, tensors))
            if rules.decompose and (must or rules.suits_compiler(problem)):
                return rules.decompose(problem, *tensors)
    elif all(map(is_eager_tensor, tensors)):
        return compute(op, tensors)
    return redispatch(op, tensors)


def compute(op: Op, tensors: Sequence[Any]) -> Any:
    """Run it on a backend. The tensors must hold their values in memory."""
    adopted = [each if each is None else TENSORS.adopt("", each) for each in tensors]
    return TENSORS.op_entry(op, adopted).run(*adopted, None)


def problem_of(op: Op, tensors: Sequence[Any]) -> Problem:
    """The tensors may be fake."""
    return checked(check_op, op, signatures_of(tensors)).problem


def signatures_of(tensors: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(map(traced_signature, tensors))


def checked(check: Callable[..., Entry], *key: Any) -> Entry:
    """`check` is `check_call` or `check_op`. The key may hold symbolic sizes."""
    with suppress(TypeError):  # A SymInt has no hash. An error of our own is raised again below.
        return cached(check, TENSORS, *key)  # type: ignore[no-any-return]
    entry = check(TENSORS, *Size.wrap(key))
    entry.problem = unwrap(entry.problem)
    return entry


def redispatch(op: Op, tensors: Sequence[Any]) -> Any:
    with compat.below_autograd():
        return dispatch(op, tensors)


def dispatch(op: Op, tensors: Sequence[Any]) -> Any:
    fields = vars(op).values()
    arguments = [TENSORS.native_dtype(each) if type(each) is DType else each for each in fields]
    return getattr(torch.ops.tessreduce, op.schema.partition("(")[0]).default(*tensors, *arguments)

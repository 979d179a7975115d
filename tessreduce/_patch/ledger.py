"""Counts the calls that each patch sees, by operation, by outcome and by input."""

import math
from dataclasses import dataclass
from typing import Any

from tessreduce._core.layout import Shape

from .names import NAMES

OURS, OURS_COMPILED = "ours", "ours, in a compiled graph"
"""Any other outcome is the reason why a call stayed stock."""

TOO_SMALL = "too small to gain"

_MOST_TALLIES = 4096
"""Past this, calls on new shapes share a tally, so that a ledger can't grow without end."""

Input = tuple[Shape, Any]
"""It is a tensor's shape and its dtype."""

Key = tuple[str, str, Input | None]
"""It holds an operation's name, an outcome, and the input unless the tally is for many."""


@dataclass(slots=True, eq=False)
class Tally:
    """A shape is slow to take, so a tally keeps only that of its largest call."""

    calls: int = 0
    size: float = -math.inf
    largest: Input = (), None

    def keep(self, x: Any, size: float) -> None:
        self.largest, self.size = (tuple(x.shape), x.dtype), size

    @property
    def nbytes(self) -> int:
        shape, dtype = self.largest
        return int(math.prod(shape) * dtype.itemsize)


class Ledger:
    def __init__(self) -> None:
        self.tallies: dict[Key, Tally] = {(name, TOO_SMALL, None): Tally() for name in NAMES}

    def open(self) -> None:
        _OPEN.append(self)
        for name, tallies in SMALL_CALLS.items():
            tallies.append(self.tallies[name, TOO_SMALL, None])

    def close(self) -> None:
        _OPEN.remove(self)
        for name, tallies in SMALL_CALLS.items():
            tallies.remove(self.tallies[name, TOO_SMALL, None])

    def tally(self, key: Key) -> Tally:
        is_full = len(self.tallies) >= _MOST_TALLIES
        return self.tallies.setdefault((*key[:2], None) if is_full else key, Tally())

    def counts(self) -> dict[str, tuple[int, int]]:
        counts = {name: [0, 0] for name in NAMES}
        for (name, outcome, _), tally in self.tallies.copy().items():
            counts[name][outcome not in (OURS, OURS_COMPILED)] += tally.calls
        return {name: (ours, stock) for name, (ours, stock) in counts.items()}


_OPEN: list[Ledger] = []

SMALL_CALLS: dict[str, list[Tally]] = {name: [] for name in NAMES}
"""These are the open ledgers' tallies of small calls, which have no time to look one up."""


def count(name: str, outcome: str, x: Any, is_by_input: bool = True) -> None:
    """Count a call on the tensor `x` in every open ledger. One tally for all inputs is quicker."""
    for ledger in _OPEN:
        key = name, outcome, (x.shape, x.dtype) if is_by_input else None
        tally = ledger.tallies.get(key) or ledger.tally(key)
        if (elements := x.numel()) > tally.size:
            tally.keep(x, elements)
        tally.calls += 1

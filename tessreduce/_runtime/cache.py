"""Bounds the host memory of all the caches of calls together."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

CACHED_CALLS = 2**14
"""The most calls that one cache holds."""

MOST_BYTES = 200_000_000

ENTRY_BYTES, STEP_BYTES = 3_000, 5_000
"""Upper bounds for a checked call and for each step of its program, which double with 16 axes."""


class Budget:
    """Counts what is put in its caches, and empties them all when that passes `MOST_BYTES`.

    A hit then costs no more than in a plain `lru_cache`. Programs are planned again as they are
    needed, but no kernel is compiled again.
    """

    def __init__(self) -> None:
        self._caches: list[Any] = []
        self._spent = 0

    def cached(self, function: F) -> F:
        cache: Any = lru_cache(CACHED_CALLS)(function)
        self._caches.append(cache)
        return cache  # type: ignore[no-any-return]

    def spend(self, nbytes: int, rank: int) -> None:
        nbytes += nbytes * rank // 16
        if self._spent + nbytes > MOST_BYTES:
            self.clear()
        self._spent += nbytes

    def clear(self) -> None:
        self._spent = 0
        for cache in self._caches:
            cache.cache_clear()


BUDGET = Budget()

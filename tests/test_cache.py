"""The cache of calls holds real workloads, and no more than its bound."""

import numpy as np
from support.caches import forget_calls

import tessreduce
from tessreduce._frameworks.base import CACHED_CALLS
from tessreduce._frameworks.numpy import FRAMEWORK


def test_it_holds_16000_signatures_and_then_drops_the_oldest(monkeypatch):
    lowered, x = [], np.ones(3)
    monkeypatch.setattr(FRAMEWORK, "lower", lambda problem: lowered.append(1) or (lambda *_: None))

    def lowerings(offsets):
        lowered.clear()
        for offset in offsets:
            tessreduce.add(x, x, offset=offset)
        return len(lowered)

    forget_calls()
    try:
        assert lowerings(range(16_000)) == 16_000
        assert lowerings(range(16_000)) == 0
        assert lowerings(range(16_000, CACHED_CALLS + 1)) == CACHED_CALLS + 1 - 16_000
        assert lowerings([1, 0]) == 1
    finally:
        forget_calls()

"""Wall time on the host."""

import statistics
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext


def wall_times(
    calls: Mapping[str, Callable[[], object]],
    rounds: int,
    repeats: int = 1,
    pick: Callable[[list[float]], float] = statistics.median,
    setting: Callable[[str], AbstractContextManager] = nullcontext,
) -> dict[str, float]:
    """Microseconds per call, of the round picked. Calls take turns, so drift reaches all alike.

    Each one runs inside the `setting` for its name, which is entered and left untimed.
    """
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            with setting(name):
                start = time.perf_counter()
                for _ in range(repeats):
                    call()
                samples[name].append((time.perf_counter() - start) * 1e6 / repeats)
    return {name: pick(times) for name, times in samples.items()}

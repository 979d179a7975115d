"""Splits a profiler's device events into the calls that launched them."""

from collections.abc import Iterable
from typing import NamedTuple

MARKER = "bench_marker"


class Event(NamedTuple):
    start_ns: int
    end_ns: int
    name: str


def busy_times(events: Iterable[Event]) -> list[float]:
    """For each marker, the microseconds of device work before the next one.

    That is the sum of the events' durations, with time where two overlap counted once.
    """
    times: list[float] = []
    counted_to = 0
    for event in sorted(events):
        if event.name == MARKER:
            times.append(0.0)
        elif times and event.end_ns > counted_to:
            times[-1] += (event.end_ns - max(event.start_ns, counted_to)) / 1000
            counted_to = event.end_ns
    return times

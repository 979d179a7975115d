"""Checks and times several contenders on one problem after another."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from bench import timing
from bench.cases import Case
from bench.clock import wall_times
from bench.contender import Contender
from bench.reference import Expected
from bench.results import (
    FLOOR,
    OURS,
    TOLERANCE,
    Row,
    entry,
    is_skipped,
    progress,
    recording,
    verdict,
)
from bench.timing import Job
from bench.warming import FirstCalls

_CONTESTS_PER_SESSION = 16  # a profiler session is slow to start
_LONGEST_TO_REPEAT = 50_000  # microseconds; the wall clock does for a peer that takes longer
_LONGEST_TO_TIME_TWICE = 250_000  # microseconds
_EAGER_PEERS = "cutensor", "matmul", "torch", "torch-deterministic", "torch-repeat"


Entrant = Callable[[Case], Contender]


@dataclass(frozen=True)
class Contest:
    case: Case
    row: Row
    entrants: Mapping[str, Entrant]
    inputs: Callable[[], tuple[torch.Tensor, ...]]
    expected: Callable[..., Sequence[Expected]]  # of the inputs; one for each output
    floor_bytes: int

    def job(self, contender: Contender) -> Job:
        return Job(contender.call, lambda: tuple(contender.adopt(self.inputs())))

    def first_call(self, name: str) -> None:
        job = self.job(self.entrants[name](self.case))
        job.call(*job.inputs())

    def without(self, cold: Collection[str]) -> "Contest":
        """Leaves out the peers that were not compiled in time."""
        kept = [name for name in self.entrants if not is_skipped(self.row, name, cold)]
        return replace(self, entrants={name: self.entrants[name] for name in kept})


def first_calls_of_contests(contests: Iterable[Contest]) -> FirstCalls:
    """Lists those that compile: Inductor's, then XLA's, then ours, which are the quickest."""
    pairs = [(c, name) for c in contests for name in c.entrants if name not in _EAGER_PEERS]
    pairs.sort(key=lambda pair: ("compile" not in pair[1], "jax" not in pair[1]))
    return {entry(contest.row, name): partial(contest.first_call, name) for contest, name in pairs}


def precompile(contests: Iterable[Contest], names: Sequence[str]) -> None:
    """Makes these contenders' first calls in threads. An error will recur when it is checked.

    XLA times its candidates as it compiles, so beside other threads it may choose slower ones.
    """
    progress("compiling")
    started = set()
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        for contest in contests:
            for name in contest.entrants.keys() & names:
                with suppress(Exception):
                    job = contest.job(contest.entrants[name](contest.case))
                    first_call = threads.submit(job.call, *job.inputs())
                    if name not in started:  # let its lazy imports finish undisturbed
                        started.add(name)
                        first_call.result()


def hold(
    contests: Sequence[Contest],
    *,
    graphs: bool = False,
    memory: bool = False,
    repeats: bool = False,
) -> Iterator[Row]:
    """Yields each contest's row, with device times.

    On request it adds graph times, memory, and whether a call repeats its bits.
    """
    for first in range(0, len(contests), _CONTESTS_PER_SESSION):
        batch = contests[first : first + _CONTESTS_PER_SESSION]
        fields = [_check(contest) for contest in batch]
        jobs: dict[tuple[int, Any], Job] = {}
        for index, (contest, field) in enumerate(zip(batch, fields, strict=True)):
            jobs |= {(index, name): contest.job(each) for name, each in field.items()}
            jobs |= {(index, r): job for r, job in timing.floor_jobs(contest.floor_bytes).items()}
        times = timing.device_times(jobs)

        for index, (contest, field) in enumerate(zip(batch, fields, strict=True)):
            reads = [key for key in jobs if key[0] == index and key[1] not in field]
            with recording(contest.row, FLOOR) as result:
                best = min(reads, key=lambda key: timing.unwrap(times[key]))
                result["us"] = times[best]
                if graphs:
                    result["graph_us"] = timing.graph_time(jobs[best])
            for name, contender in field.items():
                with recording(contest.row, name) as result:
                    result["us"] = timing.unwrap(times[index, name])
                    if graphs and contender.capturable:
                        result["graph_us"] = timing.graph_time(jobs[index, name])
                    if memory:
                        result |= timing.memory_use(jobs[index, name])
                    if repeats:
                        result["same_bits"] = contender.repeats_its_bits(contest.inputs())
            yield contest.row
        progress(f"timed {first + len(batch)} of {len(contests)}")


def _check(contest: Contest) -> dict[str, Contender]:
    """Runs every entrant on one input, and gives those that are worth timing."""
    inputs = contest.inputs()
    expected = contest.expected(*inputs)
    field = {}
    held = []  # a freed answer could pass for the next contender's unwritten output
    for name, entrant in contest.entrants.items():
        with recording(contest.row, name) as result:
            contender = entrant(contest.case)
            answer = contender.call(*contender.adopt(inputs))
            held.append(answer)
            worst = contender.error(answer, expected)
            if contender.is_checked:
                result |= verdict(name, worst, TOLERANCE[contest.case.dtype])
            if "wrong" in result:
                continue
            if name not in OURS and (us := _wall_time(contender, inputs)) > _LONGEST_TO_REPEAT:
                result["us"] = us
            else:
                field[name] = contender
    return field


def _wall_time(contender: Contender, inputs: Sequence[torch.Tensor]) -> float:
    """A second call is timed only where noise could change the verdict or the figure."""
    arguments = contender.adopt(inputs)
    call = {"": lambda: (contender.call(*arguments), torch.cuda.synchronize())}
    first = wall_times(call, 1)[""]
    is_in_doubt = _LONGEST_TO_REPEAT < first < _LONGEST_TO_TIME_TWICE
    return min(first, wall_times(call, 1)[""]) if is_in_doubt else first

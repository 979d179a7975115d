"""Device time, graph replay time and memory of any callable, with its inputs out of L2.

jobs = {size: Job(torch.sum, lambda size=size: (fresh((size,), "float32"),)) for size in sizes}
microseconds = device_times(jobs | floor_jobs(nbytes))
"""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from functools import cache, partial
from typing import Any, NamedTuple, TypeVar

import cupy
import torch
from torch.profiler import ProfilerActivity, profile

from bench import floor, kernels
from bench.inputs import fresh_bytes
from bench.timeline import MARKER, Event, busy_times

Key = TypeVar("Key", bound=Hashable)

_JOBS_PER_SESSION = 500  # keeps a session well inside the profiler's buffer


class Job(NamedTuple):
    """`call(*inputs())` is timed. `inputs` runs untimed, and gives new arguments every time."""

    call: Callable[..., Any]
    inputs: Callable[[], tuple[Any, ...]] = tuple


def floor_jobs(nbytes: int) -> dict[floor.Read, Job]:
    """The fastest of these is the floor for `nbytes`."""
    return {read: Job(read, partial(fresh_bytes, nbytes)) for read in floor.READS}


def device_times(
    jobs: Mapping[Key, Job], calls: int = 12, warm_up: bool = True
) -> dict[Key, float | Exception]:
    """Each job's median microseconds in kernels, memsets and copies, or what it raised."""
    results: dict[Key, float | Exception] = {}
    for key, job in jobs.items() if warm_up else ():
        try:
            job.call(*job.inputs())
        except Exception as error:
            results[key] = error
    warm = [key for key in jobs if key not in results]
    for first in range(0, len(warm), _JOBS_PER_SESSION):
        batch = {key: jobs[key] for key in warm[first : first + _JOBS_PER_SESSION]}
        for _attempt in range(3):
            if timed := _profile(batch, calls):
                break
        results |= timed or dict.fromkeys(batch, RuntimeError("the profiler lost events"))
    return {key: results[key] for key in jobs}


def unwrap(outcome: float | Exception) -> float:
    """Raises what a job of `device_times` raised."""
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _profile(jobs: Mapping[Key, Job], calls: int) -> dict[Key, float | Exception]:
    """Times the jobs in one profiler session. Gives nothing if a marker went missing."""
    owners: list[list[float]] = []  # for each marker, the list that the time after it belongs in
    samples: defaultdict[Key, list[float]] = defaultdict(list)
    errors: dict[Key, Exception] = {}

    def mark(owner: list[float]) -> None:
        # Waiting on both sides orders the marker against work on any stream.
        torch.cuda.synchronize()
        kernels.launch(MARKER, 1, 1)
        owners.append(owner)
        torch.cuda.synchronize()

    with profile(activities=[ProfilerActivity.CUDA]) as session:
        _keep_busy()
        for key, job in jobs.items():
            try:
                rotation = [job.inputs() for _ in range(calls)]
                floor.flush_l2()
                for arguments in rotation:
                    mark(samples[key])
                    job.call(*arguments)
            except Exception as error:
                errors[key] = error
            mark([])
        _keep_busy()

    times = busy_times(
        Event(event.start_ns(), event.start_ns() + event.duration_ns(), event.name())
        for event in session.profiler.kineto_results.events()
        if event.device_type() == torch.autograd.DeviceType.CUDA and not event.is_user_annotation()
    )
    if len(times) != len(owners):
        return {}
    for owner, microseconds in zip(owners, times, strict=True):
        owner.append(microseconds)
    idle = RuntimeError("the profiler saw no device work")
    return {key: errors.get(key) or statistics.median(samples[key]) or idle for key in jobs}


def _keep_busy(seconds: float = 0.03) -> None:
    """Raises the clocks, and pads the ends of a session, where the profiler can drop events."""
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline:
        floor.flush_l2()
        torch.cuda.synchronize()


def graph_time(job: Job, calls: int = 20, replays: int = 3) -> float:
    """Median microseconds per call, launch gaps included, of a CUDA graph of `calls` calls."""
    warm_up, *rotation = (job.inputs() for _ in range(calls + 1))
    torch.cuda.synchronize()
    recorder = _recorder()
    with recorder.cupy_stream, torch.cuda.stream(recorder.torch_stream):
        job.call(*warm_up)
        try:
            graph = recorder.capture(job.call, rotation)
        except Exception:
            _recorder.cache_clear()  # a broken capture can leave its memory pool unusable
            raise
        graph.replay()
        spans = []
        for _ in range(replays):
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            floor.flush_l2()  # also hides the host's time to launch the graph
            start.record()
            graph.replay()
            end.record()
            spans.append((start, end))
    torch.cuda.synchronize()
    return statistics.median(start.elapsed_time(end) for start, end in spans) * 1000 / calls


class _Recorder:
    """One stream that torch and CuPy share, and one memory pool for all graphs captured on it."""

    def __init__(self) -> None:
        self.cupy_stream = cupy.cuda.Stream(non_blocking=True)
        self.torch_stream = torch.cuda.ExternalStream(self.cupy_stream.ptr)
        self._pool = torch.cuda.graph_pool_handle()
        self._latest: torch.cuda.CUDAGraph | None = None  # a pool lives as long as a graph of it

    def capture(
        self, call: Callable[..., Any], rotation: list[tuple[Any, ...]]
    ) -> torch.cuda.CUDAGraph:
        # `torch.cuda.graph` would empty the allocator's cache, which takes longer than the replays.
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(pool=self._pool, capture_error_mode="relaxed")
        try:
            for arguments in rotation:
                call(*arguments)
        finally:
            graph.capture_end()
        self._latest = graph
        return graph


_recorder = cache(_Recorder)


def memory_use(job: Job) -> dict[str, int]:
    """The most that one call holds from torch's allocator, and how much of it is not the result."""
    arguments = job.inputs()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_stats()["requested_bytes.all.current"]
    result = job.call(*arguments)
    stats = torch.cuda.memory_stats()
    del result
    peak, after = stats["requested_bytes.all.peak"], stats["requested_bytes.all.current"]
    return {"peak_bytes": peak - before, "scratch_bytes": peak - after}

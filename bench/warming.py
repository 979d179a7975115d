"""Fills the compilers' disk caches from worker processes, before a run is timed.

Inductor, Triton, XLA and our own kernels all keep what they compile on disk. Each worker lists the
suite's first calls, and makes those that no other worker has taken. Nothing here is timed.
"""

import multiprocessing
import os
import time
from argparse import Namespace
from collections.abc import Callable, Mapping
from enum import IntEnum
from importlib import import_module
from multiprocessing.sharedctypes import SynchronizedArray

from bench.results import Declined, progress

FirstCalls = Mapping[str, Callable[[], object]]
"""Each is named by `results.entry`. The slowest should come first."""

_WORTH_NAMING = 15  # seconds


class _State(IntEnum):
    WAITING = 0
    RUNNING = 1
    DONE = 2


def first_calls_of_suite(options: Namespace) -> FirstCalls:
    """A suite lists its own `first_calls`, or else those of its `contests` are made."""
    suite = import_module(f"bench.suites.{options.command}")
    if hasattr(suite, "first_calls"):
        return suite.first_calls(options)
    return import_module("bench.contest").first_calls_of_contests(suite.contests(options))


def warm(
    options: Namespace, list_calls: Callable[[Namespace], FirstCalls] = first_calls_of_suite
) -> list[str]:
    """Gives the names of the calls that were not done within `options.warm_seconds`."""
    deadline = time.monotonic() + options.warm_seconds
    # The workers fill the cores already, and afterwards Inductor's own pool would have no work.
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    names = [*list_calls(options)]
    if not names:
        return []
    context = multiprocessing.get_context("spawn")
    states = context.Array("b", len(names))
    workers = [
        context.Process(target=_work, args=(list_calls, options, states))
        for _ in range(min(options.jobs, len(names)))
    ]
    progress(f"making {len(names)} first calls in {len(workers)} processes")
    for worker in workers:
        worker.start()
    try:
        import_module("torch._inductor.compile_fx")  # This takes seconds, which are free now.
        for worker in workers:
            worker.join(max(deadline - time.monotonic(), 0))
    finally:
        for worker in workers:
            worker.kill()
        for worker in workers:
            worker.join()

    outcomes = dict(zip(names, states.get_obj()))  # A killed worker may still hold the lock.
    for name, state in outcomes.items():
        if state == _State.RUNNING:
            progress(f"{name}: its first call did not finish")
    cold = [name for name, state in outcomes.items() if state != _State.DONE]
    progress(f"made {len(names) - len(cold)} of {len(names)} first calls")
    return cold


def _work(
    list_calls: Callable[[Namespace], FirstCalls], options: Namespace, states: SynchronizedArray
) -> None:
    os.environ["XLA_PYTHON_CLIENT_ALLOCATOR"] = "platform"  # XLA then frees what it has used.
    import torch

    from bench import inputs

    calls = [*list_calls(options).items()]
    while (index := _claim(states)) is not None:
        (name, call), start = calls[index], time.monotonic()
        try:
            call()
        except Declined:
            pass
        except Exception as error:  # The timed run will meet it again, and record it.
            progress(f"{name}: {type(error).__name__}: {str(error)[:200]}")
            if "out of memory" in str(error).lower():
                # There are too many workers, so this one leaves its call to the others.
                states[index] = _State.WAITING
                return
        states[index] = _State.DONE
        if (seconds := time.monotonic() - start) > _WORTH_NAMING:
            progress(f"{name}: its first call took {seconds:.0f} s")
        inputs.release()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()  # After a fault this raises, and so ends a useless worker.
            torch.cuda.empty_cache()


def _claim(states: SynchronizedArray) -> int | None:
    with states.get_lock():
        index = next((i for i, state in enumerate(states[:]) if state == _State.WAITING), None)
        if index is not None:
            states[index] = _State.RUNNING
    return index

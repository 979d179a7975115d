"""PyTorch, eager and compiled."""

import multiprocessing
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

import torch

from bench.cases import Case
from bench.contenders.peers.formulas import pad_reshape_sum
from bench.contest import Contender
from bench.results import progress

_MOST_WORKERS = 14
_RECOMPILE_LIMIT = 4096


def eager(case: Case) -> Contender:
    src = case.src
    return Contender(lambda grad: pad_reshape_sum(grad, src, _pad))


def compiled(case: Case) -> Contender:
    return Contender(compile_static(eager(case).call))


def _pad(x: torch.Tensor, widths: list[tuple[int, int]]) -> torch.Tensor:
    return torch.nn.functional.pad(x, [width for pair in reversed(widths) for width in pair])


def compile_static(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compiles anew for each shape. With `fullgraph`, falling back to eager is an error."""
    # Kernels are compiled by `compiling_ahead`; Inductor's own pool would only take time to start.
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    from torch._dynamo import config

    config.recompile_limit = config.accumulated_recompile_limit = _RECOMPILE_LIMIT
    return torch.compile(function, fullgraph=True, dynamic=False)


@contextmanager
def compiling_ahead(first_calls: Sequence[Callable[[], None]]) -> Iterator[None]:
    """Fills Inductor's disk cache from worker processes while the body runs, then waits for them.

    The calls must be picklable. Their errors are dropped, and recur when the contender is checked.
    """
    if not first_calls:
        yield
        return
    own_share, *others = first_calls
    workers = min(_MOST_WORKERS, os.cpu_count() or 1)
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as processes:
        for first_call in others:
            processes.submit(first_call)
        yield
        with suppress(Exception):
            own_share()  # loads the compiler into this process meanwhile
    progress("torch.compile's cache is warm")

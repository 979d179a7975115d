"""`backward` on the workloads or on mid-size shapes, against the floor and every peer."""

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch

from bench.cases import Case, workload_cases
from bench.contenders.gradient import BACKENDS, gradient_contest, with_backend
from bench.contenders.peers import cutensor, pytorch, xla
from bench.contest import hold, precompile
from bench.inputs import DEVICE
from bench.random_cases import model_cases
from bench.results import KERNEL, Row

_PEERS = {
    "cutensor": cutensor.direct,
    "torch": pytorch.eager,
    "torch-compile": pytorch.compiled,
    "jax": xla.padded,
}


def run(options: Namespace) -> Iterator[Row]:
    cases = workload_cases(options.workloads, options.dtypes)
    if options.drawn:
        drawn = model_cases(options.drawn, options.seed, options.dtypes[:1])
        cases = [replace(case, dtype=dtype) for case in drawn for dtype in options.dtypes]
    entrants = BACKENDS | {name: _PEERS[name] for name in options.peers}
    contests = [gradient_contest(case, entrants) for case in cases]
    first_calls = [partial(_compile, case) for case in cases if "torch-compile" in entrants]
    with pytorch.compiling_ahead(first_calls):
        precompile(contests, [KERNEL, "jax"])
    yield from map(with_backend, hold(contests, graphs=True), cases)


def _compile(case: Case) -> None:
    dtype = getattr(torch, case.dtype)
    grad = torch.empty_strided(case.grad, case.element_strides, dtype=dtype, device=DEVICE)
    pytorch.compiled(case).call(grad.normal_())

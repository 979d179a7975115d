"""What training uses: `forward`, `backward(weight=)`, the fused layers, and JAX under `jit`."""

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import torch

import tessreduce
from bench import reference
from bench.cases import Case, workload_cases
from bench.contender import Contender
from bench.contenders.arithmetic import LAYERS
from bench.contenders.fused import layer_contest
from bench.contenders.gradient import gradient_contest
from bench.contenders.interfaces import differentiated
from bench.contenders.layers import Layer
from bench.contenders.peers import xla
from bench.contenders.peers.pytorch import compile_static
from bench.contest import Contest, Entrant, first_calls_of_contests, hold, precompile
from bench.inputs import fresh, fresh_grad
from bench.reference import Expected
from bench.results import AUTO, Row, new_row
from bench.warming import FirstCalls


def run(options: Namespace) -> Iterator[Row]:
    field = [contest.without(options.skipped) for contest in contests(options)]
    precompile(_without_xla(field), [AUTO])
    yield from hold([each for each in field if each.row["part"] == "layer"], memory=True)
    yield from hold([each for each in field if each.row["part"] != "layer"])


def first_calls(options: Namespace) -> FirstCalls:
    return first_calls_of_contests(_without_xla(contests(options)))


def contests(options: Namespace) -> list[Contest]:
    cases = workload_cases(options.workloads, options.dtypes)
    layers = [(layer, dtype) for layer in LAYERS for dtype in options.dtypes]
    found = [_layer(*layer, options.peers) for layer in layers]
    found += [*map(_forward, cases), *map(_weighted, cases)]
    if "jax" in options.peers:
        entrants = {AUTO: _ours_jitted, "jax": xla.padded}
        found += [gradient_contest(c, entrants, part="jax") for c in cases if not c.strides]
    return found


def _without_xla(field: list[Contest]) -> list[Contest]:
    """XLA times its candidates as it compiles, so its two forms must each have the GPU alone."""
    return [contest for contest in field if contest.row["part"] != "jax"]


def _layer(layer: Layer, dtype: str, peers: list[str]) -> Contest:
    entrants: dict[str, Entrant] = {}
    for name, form in layer.forms().items():
        if name == AUTO or "torch" in peers:
            entrants[name] = lambda _, form=form: differentiated(form)
        if "torch-compile" in peers:
            entrants[f"compiled-{name}"] = lambda _, form=form: differentiated(compile_static(form))
    return layer_contest(layer, dtype, entrants, part="layer")


def _forward(case: Case) -> Contest:
    return Contest(
        case,
        new_row(replace(case, strides=None), part="forward"),
        {AUTO: lambda _: Contender(lambda src: tessreduce.forward(src, case.grad))},
        inputs=lambda: (fresh(case.src, case.dtype),),
        expected=lambda src: [Expected(reference.forward(src, case.grad))],
        floor_bytes=case.src_bytes + case.grad_bytes,
    )


def _weighted(case: Case) -> Contest:
    """The weight has the gradient's shape and strides."""

    def call(grad: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        return tessreduce.backward(grad, case.src, weight=weight)

    def expected(grad: torch.Tensor, weight: torch.Tensor) -> list[Expected]:
        return [Expected(reference.backward(reference.widen(grad) * weight, case.src), case.copies)]

    return Contest(
        case,
        new_row(case, part="weighted"),
        {AUTO: lambda _: Contender(call)},
        inputs=lambda: (fresh_grad(case), fresh_grad(case)),
        expected=expected,
        floor_bytes=2 * case.grad_bytes + case.src_bytes,
    )


@cache
def _ours_jitted(case: Case) -> Contender:
    return xla.on_case(case, lambda grad: tessreduce.backward(grad, case.src))

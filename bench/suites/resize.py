"""Resizes, forward plus backward, beside PyTorch's, JAX's and products with dense matrices."""

import math
from argparse import Namespace
from collections.abc import Iterator
from functools import cache, partial

import torch
from torch import Tensor

from bench.cases import ITEMSIZE, Case
from bench.contenders.fused import deterministic, differentiated
from bench.contenders.interpolation import INTERPOLATIONS, Interpolation, drawn_interpolations
from bench.contenders.layers import expected_of
from bench.contenders.peers import xla
from bench.contenders.peers.pytorch import compile_static
from bench.contest import Contender, Contest, Entrant, hold, precompile
from bench.inputs import DEVICE, fresh
from bench.reference import Expected
from bench.results import AUTO, Row, chosen, new_row


def run(options: Namespace) -> Iterator[Row]:
    field = [contest.without(options.skipped) for contest in contests(options)]
    precompile(field, [AUTO, "jax"])
    yield from hold(field, memory=True, repeats=True)


def contests(options: Namespace) -> list[Contest]:
    layers = [*chosen(options.layers, INTERPOLATIONS).values()]
    if options.drawn:
        layers = drawn_interpolations(options.drawn, options.seed)
    pairs = [(layer, dtype) for layer in layers for dtype in options.dtypes]
    found = [_contest(layer, dtype, options.peers, "1x") for layer, dtype in pairs]
    if options.tenfold:
        found += [_contest(layer.tenfold(), dtype, [], "10x") for layer, dtype in pairs]
    return found


def _contest(layer: Interpolation, dtype: str, peers: list[str], part: str) -> Contest:
    case = Case(layer.name, layer.result, layer.x, dtype)
    entrants: dict[str, Entrant] = {
        AUTO: lambda _: differentiated(layer.ours()),
        "torch": lambda _: differentiated(layer.stock()),
        "torch-deterministic": lambda _: deterministic(differentiated(layer.stock())),
        "torch-compile": lambda _: differentiated(compile_static(layer.stock())),
        "jax": partial(_in_jax, layer),
        "matmul": lambda _: differentiated(layer.dense(getattr(torch, dtype), DEVICE)),
    }
    return Contest(
        case,
        new_row(case, part=part),
        {name: entrants[name] for name in (AUTO, *peers)},
        inputs=lambda: layer.tensors(partial(fresh, dtype=dtype)),
        expected=partial(_expected, layer),
        floor_bytes=2 * (math.prod(layer.x) + math.prod(layer.result)) * ITEMSIZE[dtype],
    )


def _expected(layer: Interpolation, *tensors: Tensor) -> list[Expected]:
    return expected_of(layer.dense(torch.float64, DEVICE), *tensors)


@cache  # A new function would be compiled again.
def _in_jax(layer: Interpolation, case: Case) -> Contender:
    """JAX has no strides, so it gets a channels-last tensor with the axes in that order."""
    axis = -1 if layer.channels_last else 1
    step = xla.jitted(case, layer.step_in_jax())
    return Contender(
        lambda *arrays: tuple(torch.from_dlpack(a).movedim(axis, 1) for a in step.call(*arrays)),
        adopt=lambda tensor: step.adopt(tensor.movedim(1, axis)),
        is_checked=layer.is_the_same_in_jax,
    )

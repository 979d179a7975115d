"""Pads, upsampling and block scales, forward plus backward, beside PyTorch's own."""

import math
from argparse import Namespace
from collections.abc import Iterator
from functools import partial

from torch import Tensor

from bench import reference
from bench.cases import ITEMSIZE, Case
from bench.contenders.fused import deterministic, differentiated
from bench.contenders.peers.pytorch import compile_static
from bench.contenders.resizing import RESIZINGS, Resizing
from bench.contest import Contest, Entrant, hold, precompile
from bench.inputs import fresh
from bench.reference import Expected
from bench.results import AUTO, Row, chosen, new_row


def run(options: Namespace) -> Iterator[Row]:
    field = [contest.without(options.skipped) for contest in contests(options)]
    precompile(field, [AUTO])
    yield from hold(field, memory=True, repeats=True)


def contests(options: Namespace) -> list[Contest]:
    layers = chosen(options.layers, RESIZINGS).values()
    return [contest(layer, dtype, options.peers) for layer in layers for dtype in options.dtypes]


def contest(layer: Resizing, dtype: str, peers: list[str]) -> Contest:
    case = Case(layer.name, layer.result, layer.operands[-1], dtype)
    entrants: dict[str, Entrant] = {
        AUTO: lambda _: differentiated(layer.ours()),
        "torch": lambda _: differentiated(layer.stock()),
        "torch-deterministic": lambda _: deterministic(differentiated(layer.stock())),
        "torch-compile": lambda _: differentiated(compile_static(layer.stock())),
    }
    # Each way, everything is read or written once. A product also reads its operands again.
    passes = 3 if layer.scale else 2
    elements = passes * sum(map(math.prod, layer.operands)) + 2 * math.prod(layer.result)
    return Contest(
        case,
        new_row(case),
        {name: entrants[name] for name in (AUTO, *peers) if name == AUTO or layer.has_peers},
        inputs=lambda: layer.tensors(partial(fresh, dtype=dtype)),
        expected=partial(_expected, layer, case.copies),
        floor_bytes=elements * ITEMSIZE[dtype],
    )


def _expected(layer: Resizing, terms: int, *tensors: Tensor) -> list[Expected]:
    y, *gradients = differentiated(layer.stock()).call(*map(reference.widen, tensors))
    return [*map(Expected, (y.detach(), *gradients[:-1])), Expected(gradients[-1], terms)]

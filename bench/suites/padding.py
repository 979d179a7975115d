"""Pads, upsampling and block scales, forward plus backward, beside PyTorch's own."""

import math
from argparse import Namespace
from collections.abc import Iterator
from functools import partial

from torch import Tensor

from bench import reference
from bench.cases import ITEMSIZE, Case
from bench.contenders.fused import compile_form, deterministic, differentiated
from bench.contenders.peers.pytorch import compile_static, compiling_ahead
from bench.contenders.resizing import RESIZINGS, Resizing
from bench.contest import Contest, Entrant, hold, precompile
from bench.inputs import fresh
from bench.reference import Expected
from bench.results import AUTO, Row, chosen, new_row


def run(options: Namespace) -> Iterator[Row]:
    layers = chosen(options.layers, RESIZINGS).values()
    pairs = [(layer, dtype) for layer in layers for dtype in options.dtypes]
    contests = [contest(layer, dtype, options.peers) for layer, dtype in pairs]
    first_calls = [partial(compile_form, *pair, "torch") for pair in pairs if pair[0].has_peers]
    with compiling_ahead(first_calls if "torch-compile" in options.peers else []):
        precompile(contests, [AUTO])
    yield from hold(contests, memory=True, repeats=True)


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

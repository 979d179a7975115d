"""Contests of a whole layer, forward plus backward: `x * src`, `x + src` or `x * scale + shift`."""

import math
from collections.abc import Callable
from functools import partial

from torch import Tensor

from bench.cases import ITEMSIZE, Case
from bench.contenders.layers import Layer, expected_of, with_gradients
from bench.contenders.peers.pytorch import compile_static, deterministic_mode
from bench.contest import Contender, Contest, Entrant
from bench.inputs import fresh
from bench.results import AUTO, Declined, new_row


def layer_contest(layer: Layer, dtype: str, peers: list[str]) -> Contest:
    case = Case(layer.name, layer.result, layer.operands[1], dtype)
    entrants: dict[str, Entrant] = {}
    for name, form in layer.forms().items():
        if name == AUTO or "torch" in peers:
            entrants[name] = lambda _, form=form: differentiated(form)
        if "torch-compile" in peers:
            entrants[f"compiled-{name}"] = lambda _, form=form: differentiated(compile_static(form))
    # Each way, everything is read or written once, but an addend of full size gets the incoming
    # gradient itself. A product also reads its factors again.
    sizes, big = [*map(math.prod, layer.operands)], math.prod(layer.result)
    factors, addends = ([], sizes) if layer.function == "add" else (sizes[:2], sizes[2:])
    elements = 2 * big + 3 * sum(factors) + sum(n if n == big else 2 * n for n in addends)
    return Contest(
        case,
        new_row(case, part="layer"),
        entrants,
        inputs=lambda: layer.tensors(partial(fresh, dtype=dtype)),
        expected=partial(expected_of, layer.forms()["torch"]),
        floor_bytes=elements * ITEMSIZE[dtype],
    )


def differentiated(function: Callable[..., Tensor]) -> Contender:
    return Contender(partial(with_gradients, function))


def deterministic(contender: Contender) -> Contender:
    def in_that_mode(*tensors: Tensor) -> tuple[Tensor, ...]:
        try:
            with deterministic_mode():
                return contender.call(*tensors)
        except RuntimeError as error:
            if "deterministic" in str(error):
                raise Declined("it has no deterministic form") from error
            raise

    return Contender(in_that_mode)

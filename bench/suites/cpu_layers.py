"""Every layer on CPU tensors and one thread, forward plus backward, against its stock form."""

import math
from argparse import Namespace
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import torch

from bench.clock import wall_times
from bench.contenders.layers import LAYERS, expected_of, with_gradients
from bench.contenders.resizing import RESIZINGS
from bench.results import TOLERANCE, Row, chosen, progress, recording, verdict

_MOST_ELEMENTS = 6_000_000
"""Each layer's batch is halved until no tensor has more."""


def run(options: Namespace) -> Iterator[Row]:
    layers = chosen(options.layers, {layer.name: layer for layer in LAYERS} | RESIZINGS)
    return (row for _, row in contests(layers, options.dtypes))


def contests(
    layers: Mapping[str, Any], dtypes: list[str], allowance: float = 0
) -> Iterator[tuple[Any, Row]]:
    """Yields each layer, once it is small enough, with its row for each dtype.

    An error may exceed the dtype's tolerance by `allowance`.
    """
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        for name, layer in layers.items():
            progress(name)
            while max(map(math.prod, (layer.result, *layer.operands))) > _MOST_ELEMENTS:
                layer = layer.halved()
            yield from ((layer, _contest(layer, dtype, allowance)) for dtype in dtypes)
    finally:
        torch.set_num_threads(threads)


def _contest(layer: Any, dtype: str, allowance: float) -> Row:
    row: Row = {"name": layer.name, "dtype": dtype, "operands": layer.operands, "results": {}}
    tensors = layer.tensors(partial(torch.randn, dtype=getattr(torch, dtype)))
    forms, calls = layer.forms(), {}
    expected = expected_of(forms["torch"], *tensors)
    for name, form in forms.items():
        with recording(row, name) as result:
            call = partial(with_gradients, form, *tensors)
            errors = [each.error(found.detach()) for each, found in zip(expected, call())]
            result |= verdict(name, torch.tensor(errors).max().item(), TOLERANCE[dtype] + allowance)
            calls[name] = call
    for name, microseconds in wall_times(calls, rounds=7, pick=min).items():
        row["results"][name]["us"] = microseconds
    return row

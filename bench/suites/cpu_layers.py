"""Every layer on CPU tensors and one thread, forward plus backward, against its stock form."""

import math
from argparse import Namespace
from collections.abc import Iterator
from functools import partial

import torch

from bench.clock import wall_times
from bench.contenders.layers import LAYERS, Layer, expected_of, with_gradients
from bench.contenders.resizing import RESIZINGS, Resizing
from bench.results import TOLERANCE, Row, chosen, progress, recording, verdict

_MOST_ELEMENTS = 6_000_000
"""Of a result. Each layer's batch is halved until it has no more."""


def run(options: Namespace) -> Iterator[Row]:
    layers = chosen(options.layers, {layer.name: layer for layer in LAYERS} | RESIZINGS)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        for name, layer in layers.items():
            progress(name)
            while math.prod(layer.result) > _MOST_ELEMENTS:
                layer = layer.halved()
            yield from (_contest(layer, dtype) for dtype in options.dtypes)
    finally:
        torch.set_num_threads(threads)


def _contest(layer: Layer | Resizing, dtype: str) -> Row:
    row: Row = {"name": layer.name, "dtype": dtype, "operands": layer.operands, "results": {}}
    tensors = layer.tensors(partial(torch.randn, dtype=getattr(torch, dtype)))
    forms, calls = layer.forms(), {}
    expected = expected_of(forms["torch"], *tensors)
    for name, form in forms.items():
        with recording(row, name) as result:
            call = partial(with_gradients, form, *tensors)
            errors = [each.error(found.detach()) for each, found in zip(expected, call())]
            result |= verdict(name, torch.tensor(errors).max().item(), TOLERANCE[dtype])
            calls[name] = call
    for name, microseconds in wall_times(calls, rounds=7, pick=min).items():
        row["results"][name]["us"] = microseconds
    return row

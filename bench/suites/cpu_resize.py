"""Resizes on a CPU, forward plus backward: tensors against PyTorch, and JAX arrays against JAX."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import jax

from bench.clock import wall_times
from bench.contenders.interpolation import INTERPOLATIONS, Interpolation
from bench.results import Declined, Row, chosen
from bench.suites import cpu_layers

_POSITION_ERROR = 2**-12
"""PyTorch's kernels, which CPU tensors may run on, find positions of up to 2,048 in float32."""


def run(options: Namespace) -> Iterator[Row]:
    layers = chosen(options.layers, INTERPOLATIONS)
    for layer, row in cpu_layers.contests(layers, options.dtypes, _POSITION_ERROR):
        with suppress(Declined), jax.default_device(jax.devices("cpu")[0]):
            row["results"] |= _in_jax(layer, row["dtype"])
        yield row


def _in_jax(layer: Interpolation, dtype: str) -> dict[str, dict[str, float]]:
    shapes = map(layer.as_stored, (layer.x, layer.result))
    arrays = [jax.random.normal(jax.random.key(0), shape, dtype) for shape in shapes]
    steps = {"jax": layer.step_in_jax(), "tessreduce-jax": layer.step_in_jax(is_ours=True)}
    steps = {name: partial(jax.jit(step), *arrays) for name, step in steps.items()}
    calls = {name: lambda step=step: jax.block_until_ready(step()) for name, step in steps.items()}
    return {name: {"us": us} for name, us in wall_times(calls, rounds=7, pick=min).items()}

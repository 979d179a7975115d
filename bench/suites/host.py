"""The host's time for calls on tensors so small that the GPU's does not count."""

import random
import statistics
import time
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping

import cupy
import torch
from torch import Tensor

import tessreduce
from bench.cases import Case
from bench.clock import wall_times
from bench.inputs import DEVICE, fresh_grad
from bench.random_cases import random_cases
from bench.results import AUTO, NATIVE, Row, progress

_TINY = Case("tiny", grad=(8, 8, 16), src=(1, 8, 1))
_CHAIN, _LENGTHS, _TURN, _CHANNELS = 100, 2048, 64, 96

Layer = Callable[[Tensor, Tensor], Tensor]


def run(options: Namespace) -> Iterator[Row]:
    progress("repeated calls")
    tensor = fresh_grad(_TINY)
    array = cupy.from_dlpack(tensor).copy()
    yield _call("backward", tensor, lambda: tensor.sum((0, 2), keepdim=True))
    yield _call("backward on CuPy", array, lambda: array.sum((0, 2), keepdims=True))
    progress("layers")
    yield _layer("multiply", (1, 8, 1), tessreduce.multiply, lambda x, s: x * s)
    yield _layer(
        "multiply, tiled", (1, 4, 1), tessreduce.multiply, lambda x, s: x * s.repeat(1, 2, 1)
    )
    yield _layer("add", (1, 8, 1), tessreduce.add, lambda x, s: x + s)
    progress("new lengths")
    yield from _new_lengths()
    progress("planning")
    yield from _planning()


def _row(name: str, microseconds: Mapping[str, float]) -> Row:
    return {"name": name, "results": {key: {"us": us} for key, us in microseconds.items()}}


def _call(name: str, grad: object, theirs: Callable[[], object]) -> Row:
    src = _TINY.src
    calls = {AUTO: lambda: tessreduce.backward(grad, src), NATIVE: theirs}
    # Few enough repeats that the launch queue never fills and makes the host wait.
    return _row(name, wall_times(calls, 60, 200, between=torch.cuda.synchronize, pick=min))


def _layer(name: str, src_shape: tuple[int, ...], ours: Layer, theirs: Layer) -> Row:
    """Forward plus backward, for each layer of a chain."""
    x, cotangent = (torch.randn(_TINY.grad, device=DEVICE) for _ in range(2))
    sources = [torch.ones(src_shape, device=DEVICE, requires_grad=True) for _ in range(_CHAIN)]
    x.requires_grad_()

    def step(layer: Layer) -> tuple[Tensor, ...]:
        y = x
        for src in sources:
            y = layer(y, src)
        return torch.autograd.grad(y, [x, *sources], cotangent)

    torch.testing.assert_close(step(ours), step(theirs), rtol=1e-4, atol=1e-4)
    calls = {AUTO: lambda: step(ours), NATIVE: lambda: step(theirs)}
    times = wall_times(calls, 60, between=torch.cuda.synchronize, pick=min)
    return _row(name, {contender: us / _CHAIN for contender, us in times.items()})


def _new_lengths() -> Iterator[Row]:
    """A bias, forward plus backward, at each of many lengths in turn and then at all again.

    The median leaves out the few lengths at which a kernel compiles.
    """
    memory = torch.randn(2, 8 * _LENGTHS * _CHANNELS, device=DEVICE)
    bias = torch.ones(_CHANNELS, device=DEVICE, requires_grad=True)
    lengths = random.Random(0).sample(range(1, _LENGTHS + 1), _LENGTHS)
    layers = {AUTO: tessreduce.add, NATIVE: torch.add}

    def tensors(length: int) -> tuple[Tensor, Tensor]:
        x, cotangent = memory[:, : 8 * length * _CHANNELS].unflatten(1, (8, length, _CHANNELS))
        return x.detach().requires_grad_(), cotangent

    for name, pick in ("a new length", statistics.median), ("a length seen", statistics.mean):
        samples: dict[str, list[float]] = {contender: [] for contender in layers}
        for turn in range(0, _LENGTHS, _TURN):
            inputs = list(map(tensors, lengths[turn : turn + _TURN]))
            for contender, layer in layers.items():
                torch.cuda.synchronize()
                for x, cotangent in inputs:
                    start = time.perf_counter()
                    torch.autograd.grad(layer(x, bias), (x, bias), cotangent)
                    samples[contender].append((time.perf_counter() - start) * 1e6)
        yield _row(f"a bias at {name}", {key: pick(times) for key, times in samples.items()})


def _planning() -> Iterator[Row]:
    """Of random shapes of up to 6 axes. Plans are not cached, so each takes the least of three."""
    times = []
    for case, _ in random_cases(2000, 0, ["float32", "bfloat16"]):
        grad = tessreduce.ArraySpec(case.grad, case.dtype, element_strides=case.element_strides)
        call = {AUTO: lambda grad=grad, case=case: tessreduce.plan(grad, case.src)}
        times.append(wall_times(call, 3, pick=min)[AUTO])
    yield _row("the median plan", {AUTO: statistics.median(times)})
    yield _row("the slowest plan", {AUTO: max(times)})

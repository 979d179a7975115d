"""The host's time for calls on tensors so small that the GPU's does not count."""

import math
import random
import statistics
import time
import timeit
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from functools import partial, reduce
from itertools import chain, product

import cupy
import torch
import torch.nn.functional as F
from torch import Tensor

import tessreduce
from bench.cases import Case
from bench.clock import wall_times
from bench.inputs import DEVICE, fresh_grad
from bench.random_cases import random_cases
from bench.results import AUTO, NATIVE, Row, progress

_TINY = Case("tiny", grad=(8, 8, 16), src=(1, 8, 1))
_CHAIN, _TURN, _CHANNELS = 100, 64, 96
_LENGTHS, _LONGEST, _BATCHES = 640, 2048, (8, 7, 9)
_MARGINS = (0, 0), (0, 0), (3, 3)

_BOTH = AUTO, NATIVE

Layer = Callable[..., Tensor]


def run(options: Namespace) -> Iterator[Row]:
    progress("repeated calls")
    yield from _repeated_calls()
    progress("new lengths")
    yield from _new_lengths()
    yield _new_sizes()
    progress("planning")
    yield from _planning()


def _row(name: str, microseconds: Mapping[str, float]) -> Row:
    return {"name": name, "results": {key: {"us": us} for key, us in microseconds.items()}}


def _repeated_calls() -> Iterator[Row]:
    """All take turns for many seconds, and the least is kept: a shared host has slow spells."""
    tensor, src = fresh_grad(_TINY), _TINY.src
    array = cupy.from_dlpack(tensor).copy()
    widths = (0, 0), (0, 0), (1, 0), (0, 0)
    pads = (
        lambda x, _: tessreduce.pad(x, widths, "reflect"),
        lambda x, _: F.pad(x, (0, 0, 1, 0), "reflect"),
    )
    resizes = (
        lambda x, index: tessreduce.interpolate(x, (5 + index, 8), mode="bilinear"),
        lambda x, index: F.interpolate(x, (5 + index, 8), mode="bilinear"),
    )
    contests = {
        "backward": (
            _repeated(lambda: tessreduce.backward(tensor, src)),
            _repeated(lambda: tensor.sum((0, 2), keepdim=True)),
        ),
        "backward on CuPy": (
            _repeated(lambda: tessreduce.backward(array, src)),
            _repeated(lambda: array.sum((0, 2), keepdims=True)),
        ),
        "multiply": _chains(src, tessreduce.multiply, lambda x, s: x * s),
        "multiply, tiled": _chains(
            (1, 4, 1),
            lambda x, s: tessreduce.multiply(x, s, tiled_axes=1),
            lambda x, s: x * s.repeat(1, 2, 1),
        ),
        "add": _chains(src, tessreduce.add, lambda x, s: x + s),
        "affine": _chains(src, tessreduce.affine, lambda x, s, b: torch.addcmul(b, x, s), count=2),
        "pad": _growing(_CHAIN, *pads),
        "pad, alone": _growing(1, *pads),
        "interpolate": _growing(_CHAIN, *resizes),
        "interpolate, alone": _growing(1, *resizes),
    }
    calls = {
        f"{name}/{key}": call for name, pair in contests.items() for key, call in zip(_BOTH, pair)
    }
    times = wall_times(
        calls, 300, pick=min, setting=lambda _: nullcontext(torch.cuda.synchronize())
    )
    for name in contests:
        yield _row(name, {key: times[f"{name}/{key}"] / _CHAIN for key in _BOTH})


def _repeated(call: Callable[[], object]) -> Callable[[], object]:
    return partial(timeit.Timer(call).timeit, _CHAIN)


def _chains(
    src_shape: tuple[int, ...], ours: Layer, theirs: Layer, count: int = 1
) -> tuple[Callable, Callable]:
    """Forward plus backward through a chain of layers, each with `count` parameters of its own."""
    x, cotangent = (torch.randn(_TINY.grad, device=DEVICE) for _ in range(2))
    new = partial(torch.ones, src_shape, device=DEVICE, requires_grad=True)
    parameters = [[new() for _ in range(count)] for _ in range(_CHAIN)]
    learners = [x.requires_grad_(), *chain.from_iterable(parameters)]

    def step(layer: Layer) -> tuple[Tensor, ...]:
        y = x
        for own in parameters:
            y = layer(y, *own)
        return torch.autograd.grad(y, learners, cotangent)

    torch.testing.assert_close(step(ours), step(theirs), rtol=1e-4, atol=1e-4)
    return partial(step, ours), partial(step, theirs)


def _growing(length: int, *layers: Layer) -> tuple[Callable, Callable]:
    """Forward plus backward through chains of so many layers, which each add a row."""
    x = torch.randn(2, 2, 4, 8, device=DEVICE, requires_grad=True)
    cotangent = torch.randn(2, 2, 4 + length, 8, device=DEVICE)

    def steps(layer: Callable[[Tensor, int], Tensor]) -> tuple[Tensor, ...]:
        for _ in range(_CHAIN // length):
            gradients = torch.autograd.grad(reduce(layer, range(length), x), x, cotangent)
        return gradients

    ours, theirs = (partial(steps, layer) for layer in layers)
    torch.testing.assert_close(ours(), theirs(), rtol=1e-4, atol=1e-4)
    return ours, theirs


def _new_lengths() -> Iterator[Row]:
    """The first bias is mostly small enough to be recorded as `torch.add`. The second never is."""
    bias = torch.ones(_CHANNELS, device=DEVICE, requires_grad=True)
    column = torch.ones(_CHANNELS, 1, device=DEVICE, requires_grad=True)
    yield from _at_each_length(
        "a bias",
        lambda batch, length: (batch, length, _CHANNELS),
        (tessreduce.add, torch.add),
        bias,
    )
    yield from _at_each_length(
        "a large bias",
        _audio,
        (lambda x, b: tessreduce.add(x, b, dtype=x.dtype), lambda x, b: x + b.to(x.dtype)),
        column,
        dtype=torch.bfloat16,
    )
    yield from _at_each_length(
        "a pad",
        _audio,
        (lambda x: tessreduce.pad(x, _MARGINS, "reflect"), lambda x: F.pad(x, (3, 3), "reflect")),
        growth=6,
    )


def _audio(batch: int, length: int) -> tuple[int, ...]:
    """It has 1.4 to 3.5 million elements, which a GPU still reads sooner than the host can ask."""
    return batch, _CHANNELS, _LONGEST + length


def _at_each_length(
    name: str,
    shape_of: Callable[[int, int], tuple[int, ...]],
    layers: tuple[Layer, Layer],
    *parameters: Tensor,
    dtype: torch.dtype = torch.float32,
    growth: int = 0,
) -> Iterator[Row]:
    """A layer, forward plus backward, at each of many lengths in turn and then at all again.

    The layer adds `growth` to the last axis. The median leaves out the few lengths at which a
    kernel or a template compiles. Of three such pairs of passes, the least figures are kept.
    """
    most = math.prod(shape_of(max(_BATCHES), _LONGEST + growth))
    memory = [torch.randn(most, device=DEVICE, dtype=dtype) for _ in range(2)]
    lengths = random.Random(0).sample(range(1, _LONGEST + 1), _LENGTHS)

    def tensors(*shape: int) -> tuple[Tensor, Tensor]:
        shapes = shape, (*shape[:-1], shape[-1] + growth)
        x, cotangent = (flat[: math.prod(own)].view(own) for flat, own in zip(memory, shapes))
        return x.detach().requires_grad_(), cotangent

    def one_pass(batch: int, pick: Callable[..., float]) -> dict[str, float]:
        samples: dict[str, list[float]] = {contender: [] for contender in _BOTH}
        for turn in range(0, _LENGTHS, _TURN):
            inputs = [tensors(*shape_of(batch, length)) for length in lengths[turn : turn + _TURN]]
            for contender, layer in zip(_BOTH, layers):
                torch.cuda.synchronize()
                for x, cotangent in inputs:
                    start = time.perf_counter()
                    torch.autograd.grad(layer(x, *parameters), (x, *parameters), cotangent)
                    samples[contender].append((time.perf_counter() - start) * 1e6)
        return {contender: pick(times) for contender, times in samples.items()}

    new, seen = [], []
    for batch in _BATCHES:  # Each batch size makes every shape new again.
        new.append(one_pass(batch, statistics.median))
        seen.append(one_pass(batch, statistics.mean))
    for when, passes in ("a new length", new), ("a length seen", seen):
        yield _row(f"{name} at {when}", {key: min(each[key] for each in passes) for key in _BOTH})


def _planning() -> Iterator[Row]:
    """Of random shapes of up to 6 axes. Plans are not cached, so each takes the least of three."""
    times = []
    for case, _ in random_cases(2000, 0, ["float32", "bfloat16"]):
        grad = tessreduce.ArraySpec(case.grad, case.dtype, element_strides=case.element_strides)
        call = {AUTO: lambda grad=grad, case=case: tessreduce.plan(grad, case.src)}
        times.append(wall_times(call, 3, pick=min)[AUTO])
    yield _row("the median plan", {AUTO: statistics.median(times)})
    yield _row("the slowest plan", {AUTO: max(times)})


def _new_sizes() -> Row:
    """The first call at each of many sizes. The median leaves out those that compile a kernel."""
    x = torch.randn(2, 8, 32, 32, device=DEVICE)
    sizes = random.Random(0).sample([*product(range(33, 129), repeat=2)], 1000)
    times: dict[str, list[float]] = {AUTO: [], NATIVE: []}
    for size, (name, resize) in product(sizes, zip(_BOTH, (tessreduce.interpolate, F.interpolate))):
        times[name].append(wall_times({name: partial(resize, x, size, mode="bilinear")}, 1)[name])
    return _row("interpolate at a new size", {k: statistics.median(v) for k, v in times.items()})

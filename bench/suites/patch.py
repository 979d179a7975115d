"""What a patched call saves the GPU at each size, and what it costs the host."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product
from unittest import mock

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import tessreduce
from bench.clock import wall_times
from bench.inputs import DEVICE, channels_last, fresh
from bench.results import AUTO, NATIVE, Row, chosen, progress
from bench.timing import Job, device_times
from bench.warming import FirstCalls
from tessreduce._patch import tuning

_BATCHES = 1, 4, 16, 64, 256
_SAMPLE = 64, 32, 32
_CHAIN = 20


@dataclass(frozen=True)
class Layer:
    call: Callable[[Tensor], Tensor]
    is_channels_last: bool = False

    def lay_out(self, tensor: Tensor) -> Tensor:
        return channels_last(tensor) if self.is_channels_last else tensor

    def step(self, x: Tensor, grad: Tensor | None = None) -> None:
        """With no incoming gradient it is a forward pass alone."""
        with torch.set_grad_enabled(grad is not None):
            y = self.call(x.requires_grad_())
        if grad is not None:
            y.backward(grad)


@cache
def _convolution(dtype: torch.dtype, channels: int) -> nn.Module:
    return nn.Conv2d(channels, 2 * channels, 1, device=DEVICE, dtype=dtype)


def _in_both_orders(name: str, call: Callable[[Tensor], Tensor]) -> dict[str, Layer]:
    return {name: Layer(call), f"{name}-nhwc": Layer(call, is_channels_last=True)}


def _resize(mode: str, factor: float) -> Callable[[Tensor], Tensor]:
    return partial(F.interpolate, scale_factor=factor, mode=mode)


LAYERS = {
    "reflect": Layer(partial(F.pad, pad=(1, 1, 1, 1), mode="reflect")),
    "reflect-1d": Layer(lambda x: F.pad(x.flatten(2), (6, 0), "reflect")),
    "replicate": Layer(partial(F.pad, pad=(1, 1, 1, 1), mode="replicate")),
    "circular": Layer(partial(F.pad, pad=(1, 1, 1, 1), mode="circular")),
    **_in_both_orders("nearest", _resize("nearest", 2)),
    "nearest-1.5": Layer(_resize("nearest", 1.5)),
    "nearest-half": Layer(_resize("nearest", 0.5)),
    **_in_both_orders("bilinear", _resize("bilinear", 2)),
    **_in_both_orders("bilinear-half", _resize("bilinear", 0.5)),
    "bicubic": Layer(_resize("bicubic", 2)),
    **_in_both_orders("pool", partial(F.adaptive_avg_pool2d, output_size=6)),
    "repeat": Layer(lambda x: x.repeat(1, 4, 1, 1)),
    "interleave": Layer(lambda x: x.repeat_interleave(4, 1)),
    **_in_both_orders("bias", lambda x: _convolution(x.dtype, x.shape[1])(x)),
}


@contextmanager
def _taking_any_size() -> Iterator[None]:
    least = {name: 1 for name in vars(tuning.TUNING) if name.startswith("least_")}
    lowered = mock.patch.object(tuning, "TUNING", replace(tuning.TUNING, **least))
    with lowered, tessreduce.patch_torch():
        yield


_SETTINGS: dict[str, Callable[[], AbstractContextManager]] = {
    NATIVE: nullcontext,
    AUTO: _taking_any_size,
}


def run(options: Namespace) -> Iterator[Row]:
    layers = chosen(options.layers, LAYERS)
    progress("the host")
    yield from _host_rows(layers)
    progress("the GPU")
    cases = [*product(layers, options.dtypes, _BATCHES)]
    times = {}
    for contender, setting in _SETTINGS.items():
        with setting():
            jobs = {(case, key): job for case in cases for key, job in _jobs(*case).items()}
            times[contender] = device_times(jobs, calls=3)
    for case in cases:
        name, dtype, batch = case
        row = {"part": "gpu", "name": name, "dtype": dtype, "batch": batch, "results": {}}
        for contender, key in product(_SETTINGS, ("us", "forward_us")):
            time = times[contender][case, key]
            figure = {"failed": str(time)} if isinstance(time, Exception) else {key: time}
            row["results"].setdefault(contender, {}).update(figure)
        with tessreduce.patch_torch() as patch:
            _call(_jobs(*case)["forward_us"])
        yield row | {"is_taken": any(ours for ours, _ in patch.counts.values())}


def first_calls(options: Namespace) -> FirstCalls:
    def at_every_size(name: str, dtype: str) -> None:
        with _taking_any_size():
            for batch in _BATCHES:
                _call(_jobs(name, dtype, batch)["us"])

    pairs = product(chosen(options.layers, LAYERS), options.dtypes)
    return {f"{name} {dtype}": partial(at_every_size, name, dtype) for name, dtype in pairs}


def _call(job: Job) -> None:
    job.call(*job.inputs())


def _jobs(name: str, dtype: str, batch: int) -> dict[str, Job]:
    layer, shape = LAYERS[name], (batch, *_SAMPLE)
    with torch.no_grad():
        result = batch, *layer.call(fresh((1, *_SAMPLE), dtype)).shape[1:]

    def inputs(*shapes: tuple[int, ...]) -> tuple[Tensor, ...]:
        return tuple(layer.lay_out(fresh(each, dtype)) for each in shapes)

    return {
        "us": Job(layer.step, partial(inputs, shape, result)),
        "forward_us": Job(layer.step, partial(inputs, shape)),
    }


def _host_rows(layers: dict[str, Layer]) -> Iterator[Row]:
    """The tensors are so small that the GPU's time does not count. The least time is kept."""
    settings = _SETTINGS | {"control": nullcontext, "small": tessreduce.patch_torch}
    for name, layer in layers.items():
        x = layer.lay_out(torch.randn(2, 8, 8, 8, device=DEVICE)).requires_grad_()
        grads = [torch.ones_like(layer.call(x))] * _CHAIN

        def forward(layer: Layer = layer, x: Tensor = x) -> list[Tensor]:
            return [layer.call(x) for _ in range(_CHAIN)]

        def both(forward: Callable = forward, x: Tensor = x, grads: list = grads) -> None:
            torch.autograd.backward(forward(), grads)

        row: Row = {"part": "host", "name": name, "results": {each: {} for each in settings}}
        for key, call in {"us": both, "forward_us": torch.no_grad()(forward)}.items():
            calls = dict.fromkeys(settings, call)
            times = wall_times(calls, 40, pick=min, setting=lambda each: settings[each]())
            for contender, microseconds in times.items():
                row["results"][contender][key] = microseconds / _CHAIN
        yield row

"""What the tests of `patch_torch` share. With no GPU, the patch takes CPU tensors instead."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import tessreduce
from tessreduce._patch import choice, tuning


def convolution(kind, channels, device, dtype=torch.float32, **options):
    conv = kind(channels, 2 * channels, 2, **options)
    with torch.no_grad():
        for seed, parameter in enumerate(conv.parameters()):
            parameter.copy_(whole_numbers(parameter.shape, "cpu", seed=seed))
    return conv.to(device, dtype)


CALLS = {
    "reflect": ("pad", lambda x: F.pad(x, (1, 2, 2, 0), "reflect")),
    "replicate": ("pad", lambda x: F.pad(x, (3, 1, 0, 2), "replicate")),
    "circular": ("pad", lambda x: F.pad(x, (1, 2, 2, 1), "circular")),
    "nearest": ("interpolate", lambda x: F.interpolate(x, scale_factor=(2, 3))),
    "bilinear": (
        "interpolate",
        lambda x: F.interpolate(4 * x, scale_factor=(1, 2), mode="bilinear"),
    ),
    "pool": ("adaptive_avg_pool", lambda x: F.adaptive_avg_pool2d(x, (2, None))),
    "repeat": ("repeat", lambda x: x.repeat(1, 2, 1, 3)),
    "tile": ("tile", lambda x: torch.tile(x, (2, 1, 3))),
    "interleave": ("repeat_interleave", lambda x: x.repeat_interleave(3, dim=1)),
}
"""Calls on images, each with its operation's name. On small whole numbers, all are exact."""

NAMES_CALLED = {name for name, _ in CALLS.values()}

every_call = pytest.mark.parametrize(("name", "call"), CALLS.values(), ids=CALLS)


def call_all(x):
    return [call(x) for _, call in CALLS.values()]


class Everything(nn.Module):
    """Small whole numbers stay exact."""

    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.tensor(2.0))
        self.conv = convolution(nn.Conv2d, 3, "cpu", padding=1, padding_mode="replicate")
        self.transposed = convolution(nn.ConvTranspose2d, 3, "cpu")

    def forward(self, x):
        x = x * self.scale
        return torch.cat([y.flatten() for y in (*call_all(x), self.conv(x), self.transposed(x))])


ALL_NAMES = {*NAMES_CALLED, "conv_bias"}


def take_cpu_tensors(monkeypatch):
    monkeypatch.setattr(choice, "is_on_gpu", lambda x: x.is_cpu)


def set_least_sizes(monkeypatch, size):
    fields = {name: size for name in vars(tuning.TUNING) if name.startswith("least_")}
    monkeypatch.setattr(tuning, "TUNING", replace(tuning.TUNING, **fields))


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device_as_shipped(request, monkeypatch):
    """The one whose tensors the patch takes, from the usual sizes."""
    if request.param == "cpu":
        take_cpu_tensors(monkeypatch)
    return request.param


@pytest.fixture
def device(device_as_shipped, monkeypatch):
    """The one whose tensors the patch takes, at any size."""
    set_least_sizes(monkeypatch, 1e-3)
    return device_as_shipped


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


def counts(patch):
    """Ours and stock, for each operation that was called."""
    return {name: pair for name, pair in patch.counts.items() if any(pair)}


def ours(patch):
    return {name: count for name, (count, _) in patch.counts.items() if count}


def whole_numbers(shape, device, dtype=torch.float32, seed=0):
    """Their short sums are exact in any order, even in bfloat16."""
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(-1, 3, shape, generator=generator, device="cpu").to(device, dtype)


def image(device, dtype=torch.float32):
    return whole_numbers((2, 3, 4, 5), device, dtype).requires_grad_()


def with_gradient(call, x, lay_out=lambda grad: grad):
    """The call's parameters, if it has any, get their gradients too."""
    x = x.detach().requires_grad_(x.is_floating_point() or x.is_complex())
    y = call(x)
    if not y.requires_grad:
        return [y]
    grad = lay_out(whole_numbers(y.shape, y.device, y.dtype, seed=1))
    parameters = [each for each in getattr(call, "parameters", list)() if each.requires_grad]
    return [y, *torch.autograd.grad(y, [x, *parameters], grad)]


def _outcome(program):
    try:
        return program()
    except Exception as error:
        return type(error), str(error).partition("\n")[0]  # The rest may list kernels.


def assert_same(program, may_raise=False, tolerance=0, check_stride=True):
    """Runs `program` stock and then patched. It returns tensors. Gives the `Patch`."""
    expected = _outcome(program) if may_raise else program()
    with tessreduce.patch_torch() as patch:
        actual = _outcome(program) if may_raise else program()
    if isinstance(expected, tuple) and isinstance(expected[0], type):
        assert actual == expected
    else:
        limits = {"rtol": tolerance, "atol": tolerance, "check_stride": check_stride}
        torch.testing.assert_close(actual, expected, **limits)
    return patch


def channels_last(x):
    formats = {4: torch.channels_last, 5: torch.channels_last_3d}
    return x.clone(memory_format=formats.get(x.ndim, torch.contiguous_format))


def spaced(x):
    return torch.stack([x, x], -1)[..., 0]


def in_any_layout(x, draw):
    order = draw.sample(range(x.ndim), x.ndim)
    permuted = x.permute(order).contiguous().permute([*map(order.index, range(x.ndim))])
    expanded = x[:1].expand(x.shape) if x.ndim else x
    return draw.choice([x, x, permuted, channels_last(x), channels_last(x), spaced(x), expanded])

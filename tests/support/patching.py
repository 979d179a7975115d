"""What the tests of `patch_torch` share. With no GPU, they patch the CPU's operators instead."""

import pytest
import torch
import torch.nn.functional as F

import tessreduce
from tessreduce._patch import installation, overrides

CALLS = {
    "reflection_pad2d": lambda x: F.pad(x, (1, 2, 2, 0), "reflect"),
    "replication_pad2d": lambda x: F.pad(x, (3, 1, 0, 2), "replicate"),
    "_pad_circular": lambda x: F.pad(x, (1, 2, 2, 1), "circular"),
    "upsample_nearest2d": lambda x: F.interpolate(x, scale_factor=(2, 3)),
    "repeat": lambda x: x.tile(2, 1, 3),
    "repeat_interleave": lambda x: x.repeat_interleave(3, dim=1),
}
"""On images, by the operator that each one reaches."""

every_call = pytest.mark.parametrize("name", CALLS)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    """The one whose operators are patched, for tensors of any size."""
    monkeypatch.setattr(installation, "BACKEND_KEY", request.param.upper())
    monkeypatch.setattr(overrides, "LEAST_ELEMENTS", 0)
    return request.param


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


def counts(patch):
    """Ours and stock, as printed, for each operator that was called."""
    rows = [line.replace(",", "").split() for line in str(patch).splitlines()[1:]]
    return {name: (int(a), int(b)) for name, a, b in rows if (a, b) != ("0", "0")}


def ours(patch):
    return {name: count for name, (count, _) in counts(patch).items() if count}


def whole_numbers(shape, device, dtype=torch.float32, seed=0):
    """Their short sums are exact in any order, even in bfloat16."""
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(-1, 3, shape, generator=generator).to(device, dtype)


def image(device, dtype=torch.float32):
    return whole_numbers((2, 3, 4, 5), device, dtype).requires_grad_()


def with_gradient(call, x, lay_out=lambda grad: grad):
    x = x.detach().requires_grad_(x.is_floating_point() or x.is_complex())
    y = call(x)
    if not y.requires_grad:
        return [y]
    grad = lay_out(whole_numbers(y.shape, y.device, y.dtype, seed=1))
    return [y, *torch.autograd.grad(y, x, grad)]


def _outcome(program):
    try:
        return program()
    except Exception as error:
        return type(error), str(error).partition("\n")[0]  # The rest may list kernels.


def assert_same(program, may_raise=False):
    """Runs `program` stock and then patched. It returns tensors. Gives the `Patch`."""
    expected = _outcome(program) if may_raise else program()
    with tessreduce.patch_torch() as patch:
        actual = _outcome(program) if may_raise else program()
    if isinstance(expected, tuple) and isinstance(expected[0], type):
        assert actual == expected
    else:
        torch.testing.assert_close(actual, expected, rtol=0, atol=0, check_stride=True)
    return patch

"""What the tests of PyTorch's tensors share."""

import pytest
import torch
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode

ON_GPU = (pytest.mark.gpu, pytest.mark.needs("torch"))
every_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=ON_GPU)])


def random(shape, device="cpu", dtype=torch.float64, seed=9):
    generator = torch.Generator().manual_seed(seed)
    wide = torch.complex128 if dtype.is_complex else torch.float64
    return torch.randn(shape, dtype=wide, generator=generator).to(device, dtype)


def with_gradients(function, inputs):
    """The result, and its gradients for a fixed random cotangent."""
    result = function(*inputs)
    cotangent = random(result.shape, result.device, result.dtype)
    return result, *torch.autograd.grad(result, inputs, cotangent)


class OurOperators(TorchDispatchMode):
    """Lists the tessreduce operators that run."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "tessreduce":
            self.names.append(op.name().removeprefix("tessreduce::"))
        return op(*args, **(kwargs or {}))


class Calling(torch.nn.Module):
    """Wraps a function for export, which sees its tensors as one tuple of arguments."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *tensors):
        return self.function(*tensors)


@pytest.fixture(autouse=True)
def fresh_compiler():
    """Resets the compiler before each test of a module that imports this fixture."""
    torch.compiler.reset()


def compile_whole(function, backend="aot_eager", **options):
    return torch.compile(function, backend=backend, fullgraph=True, **options)


def reversed_in_memory(tensor):
    axes = tuple(reversed(range(tensor.ndim)))
    return tensor.permute(axes).contiguous().permute(axes)


def in_forward_mode(function):
    """The tangent of `function` for tangents of the inputs' cosines."""

    def tangent(*inputs):
        with forward_ad.dual_level():
            duals = [forward_ad.make_dual(each, each.cos()) for each in inputs]
            return forward_ad.unpack_dual(function(*duals) + duals[0].sum()).tangent

    return tangent

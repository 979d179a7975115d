"""Resizes against PyTorch's own, and under its compiler with dynamic shapes."""

import io

import pytest

pytest.importorskip("torch")

import torch
import torch.nn.functional as F
from tests.support.tensors import (
    Calling,
    compile_whole,
    every_device,
    fresh_compiler,
    random,
    with_gradients,
)
from torch._dynamo.testing import CompileCounterWithBackend
from torch.export import Dim
from torch.testing import assert_close

from tessreduce import interpolate, interpolate_backward

__all__ = ["fresh_compiler"]
pytestmark = pytest.mark.needs("torch")

MODES = "nearest", "nearest-exact", "linear", "bilinear", "bicubic", "trilinear", "area"


def op_info(name, variant=""):
    from torch.testing._internal.common_methods_invocations import op_db

    return next(op for op in op_db if (op.name, op.variant_test_name) == (name, variant))


@every_device
@pytest.mark.needs("expecttest")
@pytest.mark.parametrize("mode", MODES)
def test_pytorchs_own_samples(device, mode):
    """NumPy arrays go through them too, as CPU tensors may run on PyTorch's own kernels."""
    info = op_info("nn.functional.interpolate", mode)
    samples = [*info.reference_inputs(device, torch.float64, requires_grad=True)]
    assert samples
    for sample in samples:
        x, options = sample.input, dict(zip(["size"], sample.args), **sample.kwargs)
        expected = with_gradients(lambda x, options=options: F.interpolate(x, **options), [x])
        options["align_corners"] = bool(options["align_corners"])
        if options.pop("recompute_scale_factor", None):
            options |= {"size": expected[0].shape[2:], "scale_factor": None}
        assert_close(with_gradients(lambda x, own=options: interpolate(x, **own), [x]), expected)
        on_host = interpolate(x.numpy(force=True), **options)
        assert_close(torch.tensor(on_host), expected[0].cpu())


@every_device
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("sizes", [{"size": (5, 47)}, {"scale_factor": (0.31, 0.7)}], ids=str)
def test_antialias_as_in_pytorch(device, mode, align_corners, sizes):
    x = random((2, 3, 29, 21), device).requires_grad_()
    options = {"mode": mode, "align_corners": align_corners, "antialias": True, **sizes}
    expected = with_gradients(lambda x: F.interpolate(x, **options), [x])
    assert_close(with_gradients(lambda x: interpolate(x, **options), [x]), expected)
    assert_close(torch.tensor(interpolate(x.numpy(force=True), **options)), expected[0].cpu())


def at_many_scales(x, like):
    grown = interpolate(x, scale_factor=(1.5, 1.3), mode="bicubic")
    pooled = interpolate(grown, like.shape[2:], mode="area") + like
    repeated = interpolate(pooled, scale_factor=2, mode="nearest")
    return interpolate_backward(repeated, x.shape[2:], mode="linear", antialias=True)


def scales(device):
    for shapes in [((2, 3, 9, 11), (5, 7)), ((4, 3, 20, 8), (10, 5)), ((5, 3, 7, 30), (21, 40))]:
        x = random(shapes[0], device, torch.float32).requires_grad_()
        yield x, random((*x.shape[:2], *shapes[1]), device, torch.float32).requires_grad_()


@every_device
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_one_compiled_graph_serves_every_scale(device, backend):
    counter = CompileCounterWithBackend(backend)
    compiled = compile_whole(at_many_scales, counter, dynamic=True)
    for inputs in scales(device):
        assert_close(with_gradients(compiled, inputs), with_gradients(at_many_scales, inputs))
    assert counter.frame_count == 1


@pytest.mark.parametrize("factors", [(2, 3, 4), (1.5, 2.5, 0.5)], ids=str)
def test_a_compiled_function_takes_a_factor_that_changes(factors):
    def resize(x, factor):
        return interpolate(x, scale_factor=factor, mode="linear")

    x, compiled = random((2, 3, 6)), compile_whole(resize, dynamic=True)
    for factor in factors:
        assert_close(compiled(x, factor), resize(x, factor))


@every_device
def test_a_saved_program_serves_every_scale(device):
    dynamic, file = dict.fromkeys((0, 2, 3), Dim.DYNAMIC), io.BytesIO()
    example = tuple(each.detach() for each in next(scales(device)))
    program = torch.export.export(
        Calling(at_many_scales), example, dynamic_shapes=((dynamic,) * 2,)
    )
    torch.export.save(program, file)
    loaded = torch.export.load(file).module()
    for inputs in scales(device):
        assert_close(with_gradients(loaded, inputs), with_gradients(at_many_scales, inputs))


@every_device
def test_gradients_repeat_their_bits_in_deterministic_mode(device):
    x = random((2, 8, 19, 23), device, torch.bfloat16).requires_grad_()

    def step():
        return with_gradients(lambda x: interpolate(x, (150, 131), mode="bicubic"), [x])

    first = step()
    torch.use_deterministic_algorithms(True)
    try:
        assert_close(step(), first, rtol=0, atol=0)
    finally:
        torch.use_deterministic_algorithms(False)


@every_device
@pytest.mark.parametrize("size", [7, 8])
def test_the_gradient_of_a_float8_copy(device, size):
    x = torch.ones(1, 2, 4, device=device).to(torch.float8_e4m3fn).requires_grad_()
    (gradient,) = torch.autograd.grad(interpolate(x, size, mode="nearest").float().sum(), x)
    assert gradient.float()[0, 0].tolist() == [2, 2, 2, size - 6]

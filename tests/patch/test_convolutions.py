"""A convolution module's bias and its own padding, against the stock module's."""

import copy
from functools import partial

import pytest

pytest.importorskip("torch")

import torch
from tests.support.patching import (
    assert_same,
    channels_last,
    convolution,
    counts,
    device,
    device_as_shipped,
    image,
    ours,
    whole_numbers,
    with_gradient,
)
from torch import nn
from torch.autograd import forward_ad
from torch.nn.utils import parametrize

import tessreduce

__all__ = ["device", "device_as_shipped"]
pytestmark = pytest.mark.needs("torch")

KINDS = [getattr(nn, f"Conv{kind}{count}d") for kind in ("", "Transpose") for count in (1, 2, 3)]
both_kinds = pytest.mark.parametrize("kind", [nn.Conv2d, nn.ConvTranspose2d])
same = partial(assert_same, tolerance=1e-4)  # cuDNN may multiply in another basis.


def inputs_for(conv, dtype=torch.float32):
    shape = 2, conv.in_channels, *[5] * len(conv.stride)
    return whole_numbers(shape, conv.weight.device, dtype)


def made_channels_last(conv):
    conv.weight.data = channels_last(conv.weight.data)
    return conv


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("options", [{}, {"stride": 2, "padding": 1}, {"groups": 2, "dilation": 2}])
def test_a_bias_and_its_gradient(kind, options, device):
    conv = convolution(kind, 4, device, **options)
    for module in conv, made_channels_last(copy.deepcopy(conv)):
        for x in inputs_for(conv), channels_last(inputs_for(conv)):
            assert counts(same(partial(with_gradient, module, x))) == {"conv_bias": (1, 0)}


@both_kinds
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_floats(kind, dtype, device):
    conv = convolution(kind, 3, device, dtype)
    assert ours(same(partial(with_gradient, conv, inputs_for(conv, dtype))))


@both_kinds
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_autocast(kind, dtype, device):
    conv = convolution(kind, 3, device)
    with torch.autocast(device, torch.bfloat16, cache_enabled=False):
        assert ours(same(partial(with_gradient, conv, inputs_for(conv, dtype))))


@both_kinds
@pytest.mark.parametrize("frozen", [["weight"], ["bias"], ["weight", "bias"]])
def test_frozen_parameters(kind, frozen, device):
    conv = convolution(kind, 3, device)
    for name in frozen:
        getattr(conv, name).requires_grad_(False)
    assert ours(same(partial(with_gradient, conv, inputs_for(conv))))
    with tessreduce.patch_torch():
        assert conv(inputs_for(conv)).requires_grad == (len(frozen) < 2)


@both_kinds
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_without_autograd(kind, mode, device):
    conv = convolution(kind, 3, device)
    with mode():
        assert ours(same(partial(conv, inputs_for(conv))))


@pytest.mark.parametrize("kind", KINDS)
def test_the_result_can_be_changed_in_place(kind, device):
    conv = convolution(kind, 3, device)
    model = nn.Sequential(conv, nn.Threshold(0.5, 0, inplace=True))
    assert ours(same(partial(with_gradient, model, inputs_for(conv))))


@both_kinds
def test_higher_batched_and_forward_derivatives(kind, device):
    conv = convolution(kind, 3, device, torch.float64)

    def derivatives():
        y = conv(x := image(device, torch.float64))
        grads = torch.stack([y.detach(), -y.detach()])
        batched = torch.autograd.grad(y, conv.bias, grads, is_grads_batched=True, retain_graph=True)
        (first,) = torch.autograd.grad(y.pow(3).sum(), conv.bias, create_graph=True)
        second = torch.autograd.grad(first.square().sum(), (x, conv.bias))
        with forward_ad.dual_level():
            duals = {n: forward_ad.make_dual(p, p + 1) for n, p in conv.named_parameters()}
            tangents = [
                forward_ad.unpack_dual(torch.func.functional_call(conv, {name: dual}, x)).tangent
                for name, dual in duals.items()
            ]
        return [*batched, first, *second, *tangents, torch.func.jacrev(conv)(x[:1])]

    assert ours(same(derivatives, check_stride=False))


def test_a_transposed_convolution_is_given_its_output_size(device):
    conv = convolution(nn.ConvTranspose2d, 3, device, stride=2)
    assert ours(same(lambda: conv(input=image(device), output_size=(9, 11))))


@both_kinds
def test_a_parametrised_weight_is_computed_once(kind, device):
    class Counted(nn.Module):
        calls = 0

        def forward(self, weight):
            self.calls += 1
            return 2 * weight

    conv = convolution(kind, 3, device)
    parametrize.register_parametrization(conv, "weight", counted := Counted(), unsafe=True)
    counted.calls = 0
    assert ours(same(partial(with_gradient, conv, image(device))))
    assert counted.calls == 2


@both_kinds
def test_calls_that_stay_stock(kind, device):
    conv, x = convolution(kind, 3, device), image(device)
    for call in (
        partial(conv, x[0]),
        partial(conv, x.double()),
        partial(conv, x[:, :2]),
        partial(convolution(kind, 3, device, bias=False), x),
        partial(convolution(kind, 3, device, groups=3), x),
        partial(convolution(kind, 3, device, torch.complex64), x * 1j),
    ):
        assert not ours(same(call, may_raise=True))
    with torch.backends.cudnn.flags(enabled=False):
        assert not ours(same(partial(conv, x)))
    for wrong in conv.bias[:1], conv.bias.double(), conv.bias[None]:
        conv.bias = nn.Parameter(wrong)
        assert not ours(same(partial(conv, x), may_raise=True))


@both_kinds
@pytest.mark.parametrize("name", ["weight", "bias"])
def test_a_parameters_subclass_sees_the_whole_call(kind, name, device):
    class Thresholding(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            with torch._C.DisableTorchFunctionSubclass():
                result = function(*args, **(kwargs or {}))
            return result.clamp(min=0) if "conv" in function.__name__ else result

    conv = convolution(kind, 3, device)
    tensors = {name: getattr(conv, name).as_subclass(Thresholding)}
    assert not ours(same(partial(torch.func.functional_call, conv, tensors, image(device))))


@both_kinds
def test_an_undefined_gradient_stays_undefined(kind, device):
    class Stop(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, grad: None)

    conv, x = convolution(kind, 3, device), image(device)
    with tessreduce.patch_torch() as patch:
        Stop.apply(conv(x)).sum().backward()
    assert ours(patch)
    assert x.grad is conv.weight.grad is conv.bias.grad is None


@both_kinds
def test_a_parametrised_bias_is_computed_once(kind, device):
    def step():
        torch.manual_seed(0)
        return conv(image(device)), torch.rand(3, device=device)

    conv = convolution(kind, 3, device, groups=3)
    parametrize.register_parametrization(conv, "bias", nn.Dropout())
    same(step)


@both_kinds
@pytest.mark.filterwarnings("ignore:Using a non-full backward hook")
def test_an_old_backward_hook_gets_the_convolutions_gradients(kind, device):
    def step():
        conv, seen = convolution(kind, 3, device), []
        conv.register_backward_hook(lambda module, gradients, _: seen.extend(gradients))
        conv(image(device)).sum().backward()
        return seen

    same(step)


def test_a_channels_last_depthwise_convolution_is_taken(device):
    conv = convolution(nn.Conv2d, 8, device, groups=8)
    assert ours(same(partial(with_gradient, conv, channels_last(inputs_for(conv)))))


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
@pytest.mark.parametrize("kind", KINDS[:3])
class TestPaddingMode:
    def test_it_is_ours(self, mode, kind, device):
        conv = convolution(kind, 3, device, padding=1, padding_mode=mode)
        patch = same(partial(with_gradient, conv, inputs_for(conv)))
        assert counts(patch) == {"pad": (1, 0), "conv_bias": (1, 0)}

    def test_it_stays_channels_last_if_the_convolution_is(self, mode, kind, device, monkeypatch):
        def spy(padded, *arguments):
            formats.append(padded.is_contiguous())
            return stock(padded, *arguments)

        name, formats = kind.__name__.lower(), []
        stock = getattr(nn.functional, name)
        monkeypatch.setattr(nn.functional, name, spy)
        conv = convolution(kind, 3, device, padding=1, padding_mode=mode, bias=False)
        x = channels_last(inputs_for(conv))
        same(partial(conv, x), check_stride=x.is_cuda)  # A CPU's stock pads keep channels-last.
        same(partial(made_channels_last(conv), x))
        assert formats[1::2] == [True, kind is nn.Conv1d]
        assert ours(same(partial(with_gradient, conv, x), check_stride=False))


@pytest.mark.gpu
def test_adding_the_bias_takes_no_memory():
    conv, x = nn.Conv2d(8, 256, 1, device="cuda"), torch.ones(8, 8, 128, 128, device="cuda")

    def peak():
        torch.cuda.reset_peak_memory_stats()
        conv(x)
        return torch.tensor(torch.cuda.max_memory_allocated())

    peak()
    assert ours(assert_same(peak, tolerance=0.01))

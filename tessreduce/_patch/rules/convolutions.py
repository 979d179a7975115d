"""A convolution module's bias, and its own padding.

After cuDNN's convolution, PyTorch adds the bias in one pass and sums its gradient in another, each
at 3 to 4 times the memory floor. We run the stock method as if the module had no bias.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from tessreduce import _api
from tessreduce._core.errors import Declined
from tessreduce._frameworks.base import Signature, check_call
from tessreduce._frameworks.torch import compat
from tessreduce._frameworks.torch.tensors import TENSORS, eager_signatures, has_tangent
from tessreduce._ops.tessellate.functions import ADD
from tessreduce._runtime.cache import cached

from .. import tuning
from .formats import suggested_format
from .pads import KeepingFormat
from .rule import FLOATS, Call, Rule, check_dtype, require

Method = Callable[..., Tensor]


def forward(stock: Method, with_bias: Method) -> Method:
    """Return the replacement for `_conv_forward`."""
    with_own_padding = _with_own_padding

    def _conv_forward(self: Any, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if self.padding_mode != "zeros":
            self = with_own_padding(self, input, weight)
        return (stock if bias is None else with_bias)(self, input, weight, bias)

    return _conv_forward


def transposed_forward(stock: Method, with_bias: Method) -> Method:
    def forward(self: Any, input: Tensor, output_size: Any = None) -> Tensor:
        return with_bias(self, input, output_size)

    return forward


class _Altered:
    """It passes for a module with some other attributes, and leaves the module as it is."""

    def __init__(self, module: Any, **attributes: Any) -> None:
        vars(self).update(attributes, _module=module)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)


def _with_own_padding(conv: Any, x: Tensor, weight: Tensor) -> Any:
    """A channels-last convolution would turn its padded input back from C order."""
    if is_dynamo_compiling() or type(x) is not Tensor or compat.is_traced():
        return conv
    if x.numel() < tuning.TUNING.least_wrapped or x.ndim != weight.ndim:
        return conv
    if suggested_format(weight) == torch.contiguous_format:
        return conv
    return _Altered(conv, padding_mode=KeepingFormat(conv.padding_mode))


@dataclass(frozen=True)
class Bias(Rule):
    """A call has the module and the input. A plain convolution's ends with the weight and bias."""

    stock: Method

    name, position = "conv_bias", 1

    def worth(self, conv: Any, x: Tensor, *rest: Any) -> Any:
        elements = x.numel() * conv.out_channels / conv.in_channels / tuning.TUNING.least_biased
        steps = math.prod(conv.stride)
        return elements * steps if conv.transposed else elements / steps

    def plan(self, conv: Any, x: Tensor, *rest: Any) -> Call:
        if (bias := conv.bias if conv.transposed else rest[-1]) is None:
            raise Declined("it has no bias")
        check_dtype(x)
        require(x.ndim == len(conv.stride) + 2 and bias.ndim == 1 and bias.device == x.device)
        require(bias.dtype == x.dtype or _are_autocast(x, bias))
        is_depthwise = conv.groups == conv.in_channels > 1
        is_native = is_depthwise and suggested_format(x) != torch.channels_last
        if is_native or not compat.is_cudnn_enabled():
            raise Declined("PyTorch's own convolution adds it with no extra pass")
        if compat.is_functorch_active():
            raise Declined("it is under a torch.func transform")
        if conv.transposed:
            conv = _Altered(conv, bias=None)
        else:
            rest = *rest[:-1], None
        return Call(lambda: _add_bias(self.stock(conv, x, *rest), bias), "convolution")


def _are_autocast(x: Tensor, bias: Tensor) -> bool:
    narrow = FLOATS[:-1]
    return x.dtype in narrow and bias.dtype in narrow and torch.is_autocast_enabled(x.device.type)


def _add_bias(y: Tensor, bias: Tensor) -> Tensor:
    """Like PyTorch we add in place, so the result takes no more memory."""
    signatures, _ = eager_signatures((y, bias))
    if signatures and not (compat.is_forward_mode_active() and has_tangent(y, bias)):
        return _record_bias(cached(_BiasPasses, *signatures), y, bias)
    return y + bias.to(y.dtype).view(-1, *[1] * (y.ndim - 2))


class _BiasPasses:
    """It holds what both passes need for a result and a bias of these signatures."""

    def __init__(self, y: Signature, bias: Signature) -> None:
        (shape, _, dtype, *_), (channels, (stride,), self.dtype, *place) = y, bias
        require(channels == shape[1:2])
        self.shape = *channels, *[1] * (len(shape) - 2)
        as_channels = self.shape, (stride,) * len(self.shape), self.dtype, *place
        self.add = check_call(TENSORS, ADD, ADD.parse(None, 1, (), dtype), (y, as_channels, None))


class TessreduceBias(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, passes: _BiasPasses, y: Tensor, bias: Tensor) -> Tensor:
        ctx.passes = passes
        ctx.mark_dirty(y)
        # Each element is read and then written by one thread, so `y` can be `out` too.
        passes.add.run(y, bias.view(passes.shape), y)
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor, Tensor | None]:
        if not ctx.needs_input_grad[2]:
            return None, grad, None
        return None, grad, _api.backward(grad, ctx.passes.shape, dtype=ctx.passes.dtype).view(-1)


_record_bias = compat.direct_apply(TessreduceBias)

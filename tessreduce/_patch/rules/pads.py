"""Reflect, replicate and circular padding."""

import inspect
import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from tessreduce import _api
from tessreduce._core.errors import Declined
from tessreduce._core.layout import reach
from tessreduce._frameworks.torch import compat
from tessreduce._frameworks.torch.tensors import is_recorded

from .. import tuning
from .formats import in_format, suggested_format
from .repeats import check_not_scattered
from .rule import COMPLEX, FLOATS, Call, Rule, autocast, check_dtype, require

_MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}
_OPERATORS = {"reflect": "reflection_pad{}d", "replicate": "replication_pad{}d"}

_SLOW_IN_INDUCTOR = "replicate", "circular"
"""It keeps the atomic adds of the first one's gradient, and copies the second one's many times."""


class KeepingFormat(str):
    """This is the mode of a pad whose result nobody sees, and so may keep its input's format."""


class Pad(Rule):
    name, is_unrepeatable = "pad", True

    def worth(self, x: Tensor, widths: Any, mode: str, value: Any) -> float | str:
        if mode == "constant":
            return "constant padding has no gradient to sum"
        limits = tuning.TUNING
        return x.numel() / (limits.least_wrapped if mode == "circular" else limits.least_padded)

    def plan(self, x: Tensor, widths: Sequence[int], mode: str, value: Any) -> Call:
        """`widths` has those before and after the last axis first. Negative ones crop."""
        require(mode in _MODES and (value is None or value == 0) and _are_integers(widths))
        count = len(widths) // 2
        require(len(widths) in (2, 4, 6) and x.ndim - count in (1, 2))
        require(0 not in x.shape[-count - 1 :])
        check_dtype(x, FLOATS + COMPLEX)
        axes = [*zip(x.shape[-count:], widths[-2::-2], widths[::-2])]
        if not all(_can_pad(mode, *axis) for axis in axes):
            raise Declined("its margins reach beyond what its crops leave")
        operator = _OPERATORS.get(mode, "_pad_circular").format(count)
        if type(mode) is KeepingFormat:
            pairs = [(0, 0)] * (x.ndim - count) + [axis[1:] for axis in axes]
            pad: Any = partial(_api.pad, pad_width=pairs, mode=_MODES[mode])
        else:
            dims = *x.shape[:-count], *map(sum, axes)
            may_stay = not (compat.is_deterministic() or compat.is_traced())
            if mode == "replicate" and may_stay and _fits_stock(x, dims):
                check_not_scattered(x)
            offset, modes = tuple([-before for _, before, _ in axes]), (_MODES[mode],) * count
            pad = partial(_api.forward, dims=dims, offset=offset, mode=modes)
        beats_inductor = mode in _SLOW_IN_INDUCTOR and is_recorded(x)
        return Call(lambda: pad(autocast(x, operator)), operator, beats_inductor)

    def in_graph(self, stock: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Dynamo looks inside `F.pad`, and its graph would go on to call `stock` directly."""
        if len(args) == 4 and args[2] in _SLOW_IN_INDUCTOR:
            from .pad_node import pad

            return pad(*args)
        return stock(*args, **kwargs)


class IndexedPad(Pad):
    """In deterministic mode, PyTorch replicates by indexing."""

    def worth(self, x: Tensor, widths: Any) -> float | str:  # type: ignore[override]
        return super().worth(x, widths, "replicate", None)

    def plan(self, x: Tensor, widths: Sequence[int]) -> Call:  # type: ignore[override]
        call = super().plan(x, widths, "replicate", None)
        if compat.is_traced() or not _indexing_keeps_channels_last(x.device):
            return call
        return call._replace(run=lambda: in_format(call.run(), suggested_format(x)))

    def in_graph(self, stock: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return super().in_graph(lambda *_: stock(*args, **kwargs), *args, "replicate", None)


@cache
def _indexing_keeps_channels_last(device: torch.device) -> bool:
    """On a GPU, PyTorch 2.11's indexing keeps that format and 2.13's does not."""
    by_indexing = inspect.unwrap(compat.decompositions()._replication_pad)
    image = torch.empty((2, 2, 2, 2), device=device, memory_format=torch.channels_last)
    return not by_indexing(image, (1, 1, 1, 1)).is_contiguous()


def _fits_stock(x: Tensor, dims: Sequence[int]) -> bool:
    """The stock replicate kernels raise for a tensor that needs 64-bit offsets."""
    return max(reach(x.shape, x.stride())[1] + 1, math.prod(dims)) < 2**31 - 1


def _are_integers(widths: Any) -> bool:
    return isinstance(widths, tuple | list) and not any(type(each) is bool for each in widths)


def _can_pad(mode: str, extent: int, before: int, after: int) -> bool:
    """The margins must copy only what a crop leaves, and no more than stock kernels allow."""
    left = extent + min(before, 0) + min(after, 0)
    if mode == "circular":
        return left == extent >= max(before, after)
    return left > 0 and (mode == "replicate" or left > max(before, after))

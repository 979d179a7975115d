"""The modes of `F.interpolate` but "area", which is pooling."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from tessreduce import _api
from tessreduce._core.errors import Declined
from tessreduce._frameworks.torch import compat
from tessreduce._frameworks.torch.tensors import is_recorded

from .. import tuning
from .formats import in_format, set_gradient_format, suggested_format
from .rule import PLAIN, Plan, Rule, autocast, check_dtype, require

_NEAREST = "nearest", "nearest-exact"

_LEAST_CHANNELS = 16
"""With fewer, PyTorch's linear resize by indexing gives C order on a GPU."""


@dataclass(frozen=True)
class Resize(Rule):
    """A call has the input, a size, `align_corners` unless the mode is nearest, and factors."""

    operator: str
    mode: str
    rank: int | None
    """It resizes so many axes."""
    antialias: bool = False
    gradient_keeps_format: bool = False
    """Whether stock's gradient follows the incoming one into channels-last."""

    name, is_unrepeatable = "interpolate", True

    def worth(self, x: Tensor, size: Any, *rest: Any) -> Any:
        shape, limits = x.shape, tuning.TUNING
        planes = shape[0] * shape[1]
        elements = planes * math.prod(size) if size else x.numel() * math.prod(rest[-1])
        if self.mode in _NEAREST:
            return elements / limits.least_nearest
        if self.antialias:  # It reads all of its input.
            elements += x.numel()
        elif self.mode == "cubic" or (type(x) in PLAIN and x.is_contiguous()):
            elements += planes * limits.plane_elements
        return elements / limits.least_interpolated

    def beats_inductor(self, x: Tensor, *rest: Any) -> bool:
        """Inductor fuses a forward pass with its neighbours, unless it antialiases."""
        return self.antialias or is_recorded(x)

    def plan(self, x: Tensor, size: Any, *rest: Any) -> Plan:
        factors, align_corners = rest[-1], False if self.mode in _NEAREST else rest[0]
        require(len(rest) == (1 if self.mode in _NEAREST else 2))
        require(type(align_corners) is bool and isinstance(size or factors, tuple | list))
        require(self.rank in (None, x.ndim - 2) and 0 not in x.shape[1:])
        check_dtype(x)
        are_kept = _kept_axes(x, size, factors)
        if factors and self.mode in _NEAREST and self.rank == 2:  # These kernels copy such an axis.
            factors = [1.0 if is_kept else each for is_kept, each in zip(are_kept, factors)]
        if all(are_kept) and any(factor != 1 for factor in factors or ()):
            raise Declined("stock kernels differ on a scale_factor that changes no extent")
        if all(are_kept) and not (self.antialias or compat.is_deterministic()):
            raise Declined("it only copies")
        options: Any = {"mode": self.mode, "align_corners": align_corners}
        options |= {"scale_factor": factors, "antialias": self.antialias}

        def run() -> Tensor:
            format = self._format(x)
            source = self._source(x).contiguous(memory_format=format)
            result = _api.interpolate(source, size, **options)
            return in_format(set_gradient_format(result, self._gradient_format), format)

        return run, self.operator

    def _source(self, x: Tensor) -> Tensor:
        return autocast(x, self.operator)

    def _format(self, x: Tensor) -> torch.memory_format:
        return suggested_format(x)

    def _gradient_format(self, grad: Tensor) -> torch.memory_format:
        return suggested_format(grad) if self.gradient_keeps_format else torch.contiguous_format


class IndexedResize(Resize):
    """In deterministic mode, PyTorch resizes by indexing, where autocast does not apply."""

    def _source(self, x: Tensor) -> Tensor:
        return x

    def _format(self, x: Tensor) -> torch.memory_format:
        is_narrow = self.mode == "linear" and x.is_cuda and x.shape[1] < _LEAST_CHANNELS
        return torch.contiguous_format if is_narrow else suggested_format(x)


def _kept_axes(x: Tensor, size: Any, factors: Any) -> list[bool]:
    """Return whether each resized axis is known to keep its extent, with no guard."""
    if size:
        are_equal = [extent == new for extent, new in zip(x.shape[2:], size)]
    else:
        are_equal = [f == 1 or (1 < f < 2 and n * f < n + 1) for n, f in zip(x.shape[2:], factors)]
    return [compat.is_known(a if isinstance(a, torch.SymBool) else bool(a)) for a in are_equal]

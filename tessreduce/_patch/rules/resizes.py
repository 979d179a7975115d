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
from .rule import Call, Rule, autocast, check_dtype, require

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
        shape, elements, limits = x.shape, x.numel(), tuning.TUNING
        planes = shape[0] * shape[1]
        elements += planes * math.prod(size) if size else elements * math.prod(rest[-1])
        if len(rest) == 1:
            return elements / limits.least_nearest
        return (elements + planes * limits.plane_elements) / limits.least_interpolated

    def plan(self, x: Tensor, size: Any, *rest: Any) -> Call:
        is_nearest = self.mode.startswith("nearest")
        align_corners, factors = (False, *rest) if is_nearest else rest
        require(type(align_corners) is bool and isinstance(size or factors, tuple | list))
        require(self.rank in (None, x.ndim - 2) and 0 not in x.shape[1:])
        check_dtype(x)
        factors = factors and self._factors(x, factors)
        keeps_extents = all(map(compat.is_known, self._kept_axes(x, size, factors)))
        if keeps_extents and not (self.antialias or compat.is_deterministic()):
            raise Declined("it only copies")
        options: Any = {"mode": self.mode, "align_corners": align_corners}
        options |= {"scale_factor": factors, "antialias": self.antialias}

        def run() -> Tensor:
            format = self._format(x)
            source = self._source(x).contiguous(memory_format=format)
            result = _api.interpolate(source, size, **options)
            return in_format(set_gradient_format(result, self._gradient_format), format)

        # Inductor fuses a forward pass with its neighbours, unless it antialiases.
        return Call(run, self.operator, beats_inductor=self.antialias or is_recorded(x))

    def _factors(self, x: Tensor, factors: Any) -> Any:
        """Stock kernels differ on a factor that is too near 1 to change its axis's extent."""
        kept = self._kept_axes(x, None, factors)
        are_idle = [factor != 1 and compat.is_known(each) for factor, each in zip(factors, kept)]
        if any(are_idle) and self.mode.startswith("nearest") and self.rank == 2:
            return [1.0 if is_idle else factor for is_idle, factor in zip(are_idle, factors)]
        if any(are_idle) and all(map(compat.is_known, kept)):
            raise Declined("its scale_factor changes no extent")
        return factors

    @staticmethod
    def _kept_axes(x: Tensor, size: Any, factors: Any) -> list[Any]:
        """Return whether each resized axis keeps its extent. The answers may be symbolic."""
        if size:
            return [bool(a == b) if type(a) is int else a == b for a, b in zip(x.shape[2:], size)]
        return [f == 1 or (1 < f < 2 and n * f < n + 1) for n, f in zip(x.shape[2:], factors)]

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

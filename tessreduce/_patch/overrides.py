"""The operators that we override, and the kernels that send each call our way or to stock.

An operator with a gradient operator of its own is overridden beneath autograd, as is that one. So
autograd, autocast, `torch.func` and every tracer go on as ever. The others get their gradients
from generic operators, and so we record them ourselves, for plain tensors in eager mode.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from torch import Tensor, are_deterministic_algorithms_enabled

from tessreduce._core.errors import warn_once
from tessreduce._frameworks.base import Entry
from tessreduce._frameworks.torch import compat
from tessreduce._frameworks.torch.recorded import record
from tessreduce._frameworks.torch.tensors import TENSORS, eager_signatures, has_tangent, is_recorded
from tessreduce._ops.tessellate.axis import Mode
from tessreduce._ops.tessellate.problems import Reduce
from tessreduce._runtime.cache import ENTRY_BYTES, cached, spend
from tessreduce._runtime.cuda import why_no_kernels

from . import rules

LEAST_ELEMENTS = 2**20
"""With fewer in the big tensor we save an H200 under 20 us, and a new shape takes 1 ms to plan.
"""

_SCATTERED_BYTES = 64
"""From this far between neighbours on the last axis, as in a channels-last image, we read each
through L2 on its own. Stock's simplest copies are then up to 15% faster."""

Kernel = Callable[..., Tensor]
"""A kernel takes the dispatcher's keys, then the operator's arguments."""

Level = Literal["backend", "autograd", "inference"]
_COMPOSITE: tuple[Level, ...] = "autograd", "inference"
"""These suit an operator that is made of others. Tracers keep one with a backend's kernel whole."""


@dataclass(eq=False)
class Override:
    name: str
    arguments: str
    """The arguments' names in the schema that `rule` was written for."""
    rule: rules.Rule
    size: Callable[..., int] | None = None
    """It counts the big tensor's elements. By default the first argument is about as large."""
    is_padding: bool = False
    levels: tuple[Level, ...] = ("backend",)
    """The places in the dispatcher where the operator is overridden."""
    stock_cost: int = 1
    """The stock operator is so slow that we take tensors this many times smaller."""
    lags_if_scattered: bool = False
    """Whether a scattered source stays stock, unless taking it also gives us the gradient."""
    flattens: bool = False
    """Whether its result is flat when it is given only one more argument, and no `dim`."""
    waits_for: "Override | None" = None
    """A gradient's override is registered once that forward operator meets a tensor worth taking.

    Until then a small model's backward pass stays out of Python, which costs it 20 us a call.
    """
    wake_gradient: Callable[[], None] | None = None
    """It is set while another override waits for this one."""
    ours: int = 0
    stock: int = 0

    def kernel(self, stock: Kernel, level: Level, device_type: str) -> Kernel:
        """Every small call pays for this, so it asks as little as it can."""
        size, cost, is_padding = self.size, self.stock_cost, self.is_padding
        at_backend = level == "backend"
        comes_again = not at_backend and "backend" in self.levels

        def choose(keys: Any, x: Tensor, *rest: Any, **named: Any) -> Tensor:
            if at_backend or _is_eager(x, device_type):
                is_large = (size(x, *rest) if size else x.numel()) * cost >= LEAST_ELEMENTS
                must = is_padding and are_deterministic_algorithms_enabled()
                if is_large or must:
                    if wake := self.wake_gradient:
                        wake()
                    records = level == "autograd" and is_recorded(x)
                    lags = self.lags_if_scattered and not (records or must) and _is_scattered(x)
                    is_dual = not at_backend and has_tangent(x)  # as in a graph of Dynamo's
                    if not (lags or is_dual) and (entry := self._find(x, *rest, **named)):
                        self.ours += 1
                        return self._run(entry, x, rest, records)
            self.stock += not comes_again
            return stock(keys, x, *rest, **named)

        compat.hide_from_dynamo(choose)
        return choose

    def _find(self, x: Tensor, *rest: Any, **named: Any) -> Entry | None:
        if x.is_conj() or x.is_neg():
            return None
        entry: Entry | None = cached(_check, self, *map(_as_key, (x, *rest)), **named)
        return entry

    def _run(self, entry: Entry, x: Tensor, rest: tuple[Any, ...], records: bool) -> Tensor:
        arrays = (x, None, None) if isinstance(entry.problem, Reduce) else (None, x, None)
        result: Tensor = record(entry, *arrays) if records else entry.run(*arrays)
        return result.view(-1) if self.flattens and len(rest) == 1 else result


def _is_eager(x: Tensor, device_type: str) -> bool:
    return compat.is_eager() and bool(eager_signatures([x])[0]) and x.device.type == device_type


def _is_scattered(x: Tensor) -> bool:
    return x.dim() > 0 and x.size(-1) > 1 and x.stride(-1) * x.element_size() >= _SCATTERED_BYTES


class _Signature(tuple[Any, ...]):
    """The type tells a tensor's signature from the other arguments that are tuples."""


def _as_key(argument: Any) -> Any:
    if isinstance(argument, Tensor):
        return _Signature(TENSORS.signature(argument))
    return tuple(argument) if type(argument) is list else argument


def _check(override: Override, *keys: Any, **named: Any) -> Entry | None:
    x = problem = None
    with suppress(TypeError, ValueError):  # We lack the dtype, or it has too many axes or elements.
        x, *rest = [TENSORS.layout("", key) if type(key) is _Signature else key for key in keys]
        problem = override.rule(x, *rest, **named)
    if x and problem and not (x.dtype.is_float8 or x.dtype.kind == "opaque"):
        if not (reason := x.on_cuda and why_no_kernels(x.device_index)):
            return Entry(TENSORS, problem, (None, x))
        # Stock kernels are faster than our fallback.
        warn_once(f"tessreduce leaves PyTorch's operators stock: {reason}")
    spend(ENTRY_BYTES, x)  # The cache keeps a refusal too.
    return None


def _upsampled_size(x: Tensor, sizes: list[int], *scales: Any) -> int:
    return math.prod(x.shape[:2]) * math.prod(sizes)


def _operators() -> Iterator[Override]:
    modes: dict[str, Mode] = {"reflection": "reflect", "replication": "edge"}
    for kind, mode in modes.items():
        for count in 1, 2, 3:
            name = f"{kind}_pad{count}d"
            forward = rules.of_length(2 * count, partial(rules.pad, mode))
            backward = rules.of_length(2 * count, partial(rules.pad_gradient, mode))
            lags = mode == "edge"
            pad = Override(name, "self, padding", forward, is_padding=True, lags_if_scattered=lags)
            yield pad
            # The others can't wait. Stock's raise in deterministic mode, which may be turned on
            # after the forward pass, and Inductor calls replicate's without the forward operator.
            waits = pad if name == "reflection_pad2d" else None
            arguments = "grad_output, self, padding"
            yield Override(
                f"{name}_backward", arguments, backward, is_padding=True, waits_for=waits
            )
    yield Override(
        "_pad_circular",
        "self, pad",
        partial(rules.pad, "wrap"),
        is_padding=True,
        levels=_COMPOSITE,
        stock_cost=256,  # It slices and copies, in 400 us of the host's time for our 75.
    )
    all_scales = "scales", "scales_h, scales_w", "scales_d, scales_h, scales_w"
    for kind in "upsample_nearest", "_upsample_nearest_exact":
        for count, scales in enumerate(all_scales, 1):
            name, arguments = f"{kind}{count}d", f"self, output_size, {scales}"
            forward = rules.of_length(count, rules.upsample)
            yield (upsample := Override(name, arguments, forward, _upsampled_size))
            arguments = f"grad_output, output_size, input_size, {scales}"
            backward = rules.of_length(count, rules.upsample_gradient)
            yield Override(f"{name}_backward", arguments, backward, waits_for=upsample)
    yield Override(  # `tile` calls it.
        "repeat",
        "self, repeats",
        rules.repeat,
        lambda x, repeats: x.numel() * math.prod(repeats),
        levels=("autograd", "backend"),
        lags_if_scattered=True,
    )
    yield Override(
        "repeat_interleave.self_int",
        "self, repeats, dim, output_size",
        rules.repeat_interleave,
        lambda x, repeats, dim=None: x.numel() * repeats,
        levels=_COMPOSITE,
        lags_if_scattered=True,
        flattens=True,
    )


OPERATORS = [*_operators()]
DETERMINISTIC_REPLICATE = Override(
    compat.DETERMINISTIC_REPLICATE,
    "a, padding",
    rules.deterministic_replicate,
    is_padding=True,
    levels=("autograd",),
)
"""This one is a Python function, which `F.pad` calls in place of an operator."""

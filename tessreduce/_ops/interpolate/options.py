"""Turns a resize's sizes, factors and mode into hashable values."""

import math
from typing import Any, NamedTuple

from tessreduce._core.arguments import as_flag, as_integers, as_one_or_each, as_python
from tessreduce._core.errors import shown
from tessreduce._core.layout import MAX_RANK, MAX_SIZE, Shape
from tessreduce._core.symbols import is_symbolic

from .taps import Mode

MODES: dict[str, tuple[Mode, int | None]] = {
    "nearest": ("nearest", None),
    "nearest-exact": ("nearest-exact", None),
    "linear": ("linear", None),
    "bilinear": ("linear", 2),
    "trilinear": ("linear", 3),
    "cubic": ("cubic", None),
    "bicubic": ("cubic", 2),
    "area": ("area", None),
}
"""Each name stands for a mode, and perhaps for a number of axes."""


class Options(NamedTuple):
    """One size or factor for all axes stays a number, since it differs from a tuple of one."""

    size: int | Shape | None
    scale_factor: float | tuple[float, ...] | None
    mode: str
    align_corners: bool
    antialias: bool
    axes: Shape | None


def parse(
    size_name: str,
    size: Any,
    scale_factor: Any,
    mode: Any,
    align_corners: Any,
    antialias: Any,
    axes: Any,
) -> tuple[Any, ...]:
    """Return the fields of `Options`. Defaults are tested in line, which spares each a call."""
    if not (isinstance(mode, str) and mode in MODES):
        error = ValueError if isinstance(mode, str) else TypeError
        raise error(f"mode {shown(mode)} is unknown; pass one of {', '.join(map(repr, MODES))}")
    return (
        None if size is None else as_one_or_each(size_name, size),
        None if scale_factor is None else _as_factors(scale_factor),
        mode,
        False if align_corners is False else as_flag("align_corners", align_corners),
        False if antialias is False else as_flag("antialias", antialias),
        None if axes is None else as_integers("axes", axes),
    )


def _as_factors(value: Any) -> float | tuple[float, ...]:
    if type(value) not in (int, float):
        value = as_python("scale_factor", value)
    if isinstance(value, tuple | list) and len(value) <= MAX_RANK:
        return tuple([_as_factor(as_python("scale_factor", each)) for each in value])
    return _as_factor(value)


def _as_factor(value: Any) -> float:
    value = int(value) if is_symbolic(value) else value  # A compiler then guards on it.
    if isinstance(value, bool) or not hasattr(type(value), "__float__"):
        raise TypeError(f"scale_factor holds {shown(value)}; pass a number, or one for each axis")
    if not 0 < value <= MAX_SIZE:
        limit = f"2^{math.log2(MAX_SIZE):.0f}"
        raise ValueError(f"scale_factor holds {shown(value)}; pass one above 0, up to {limit}")
    return float(value)

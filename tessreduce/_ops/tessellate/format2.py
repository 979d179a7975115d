"""Upgrades the options that pickled FX graphs of format 2 hold, so that they mean what they did.

There, one offset or stretch moved every axis, and a layer with `tiled_axes=None` tiled every axis
on which `x` did not broadcast.
"""

from typing import Any

from .options import ALL


def backward(_: Any, dims: Any, batch: Any, shift: Any, mode: Any, stretch: Any, *rest: Any) -> Any:
    count = len(_each(dims, 1))
    return dims, batch, _each(shift, count), mode, _each(stretch, count), ALL, *rest


def forward(shapes: Any, dims: Any, batch: Any, offset: Any, mode: Any, stretch: Any) -> Any:
    count = len(shapes[1]) - batch
    return dims, batch, _each(offset, count), mode, _each(stretch, count), ALL


def layer(shapes: Any, offset: Any, stretch: Any, tiled_axes: Any, dtype: Any) -> Any:
    x, src, *_ = shapes
    if tiled_axes is None:
        stretches = (1,) * len(x) + tuple(_each(stretch, len(src)))
        tiled_axes = [axis for axis in range(-len(x), 0) if x[axis] != 1 or stretches[axis] != 1]
    return _each(offset, len(src)), _each(stretch, len(src)), tiled_axes, dtype


def _each(value: Any, count: int) -> Any:
    is_one = not isinstance(value, tuple | list | range | None) and getattr(value, "ndim", 0) == 0
    return (value,) * count if is_one else value

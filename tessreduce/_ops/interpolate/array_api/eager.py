"""Runs a resize on NumPy, CuPy or PyTorch arrays, chunk by chunk."""

import importlib
from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import product
from typing import Any

import numpy as np

from tessreduce._core.dtypes import DTYPES
from tessreduce._core.layout import memory_order
from tessreduce._core.program import Array, Gpu, Program, Runner
from tessreduce._runtime.cache import spend
from tessreduce._runtime.memory import Memory

from .. import tuning
from ..problems import Resize
from . import gathers, products


def plan(problem: Resize, gpu: Gpu) -> Program:
    return Program(problem, (), {})


def load(program: Program, memory: Memory) -> Runner:
    """The arrays are permuted to `out`'s memory order, so that whole rows move together."""
    problem: Resize = program.problem
    layout, is_adjoint, limits = problem.out, problem.is_adjoint, tuning.TUNING
    xp: Any = importlib.import_module(f"array_api_compat.{memory.library}")
    placement = {"device": layout.device} if memory.library == "torch" else {}
    allocate, convert = memory.allocator(layout), partial(xp.asarray, **placement)
    order = memory_order(layout.shape, layout.strides)
    axes = {order.index(a % len(order)) - len(order): r for a, r in problem.resamplings.items()}
    axes = gathers.in_order(axes, is_adjoint)
    value = problem.weight if layout.dtype.kind == "complex" else problem.accumulator
    is_short = sum(axis.sources + axis.samples for axis in axes.values()) <= limits.max_table_rows
    tiles = {}
    if is_short and layout.device == "cpu" and products.suits(value, axes, is_adjoint, limits):
        tiles = {a: products.tiles_of(r, is_adjoint, value.name, limits) for a, r in axes.items()}
        spend(sum(tile.matrix.nbytes for own in tiles.values() for tile in own), layout)

    def by_products(values: Array) -> Array | None:
        """NumPy multiplies for PyTorch too, whose autocast and TF32 would lose precision."""
        values = np.asarray(values.detach() if placement else values)
        for axis, own in tiles.items():
            values = products.resize_axis(np, values, axis, own, limits)
        return convert(values) if np.isfinite(values).all() else None

    def new_taps(axis: int, outputs: range) -> list[gathers.Taps]:
        return gathers.taps_in_turn(axes[axis], is_adjoint, outputs, problem.weight.name, limits)

    @cache
    def kept_taps(axis: int, outputs: range) -> list[gathers.Taps]:
        """They stay NumPy's, since a GPU's arrays would belong to one stream or graph."""
        parts = new_taps(axis, outputs)
        spend(sum(each.nbytes for each in parts), layout)
        return parts

    def taps_of(axis: int, outputs: range) -> list[gathers.Taps]:
        parts = (kept_taps if is_short else new_taps)(axis, outputs)
        return [each.converted(convert) for each in parts]

    def resized(values: Array, taps_of: Any) -> Array:
        if not problem.only_copies:
            values = xp.astype(values, memory.native_dtype(value), copy=False)
        if tiles and (result := by_products(values)) is not None:
            return result
        for axis, each in axes.items():
            slabs = gathers.slabs(each, is_adjoint, limits)
            parts = [gathers.resize_axis(xp, values, axis, taps_of(axis, own)) for own in slabs]
            values = products.joined(xp, parts, axis)
        return values

    def run(x: Array, _: None) -> Array:
        taps = cache(taps_of) if is_short else taps_of
        with memory.on_device(layout), np.errstate(invalid="ignore", over="ignore"):
            result = allocate()
            for source, target in zip(*[_parts(problem, each, memory) for each in (x, result)]):
                source, target = xp.permute_dims(source, order), xp.permute_dims(target, order)
                for chunk in chunks(problem, order):
                    target[chunk] = resized(source[chunk], taps)
        return result

    return run


def _parts(problem: Resize, array: Array, memory: Memory) -> Sequence[Array]:
    """Return views to resize one by one. A complex product would turn an inf into a NaN."""
    dtype = problem.x.dtype
    if not problem.only_copies:
        return (array.real, array.imag) if dtype.kind == "complex" else (array,)
    if memory.library == "numpy":  # It gathers any dtype, in either byte order.
        return (array,)
    return (array.view(memory.native_dtype(DTYPES.get(f"int{8 * dtype.size}", dtype))),)


def chunks(problem: Resize, order: Sequence[int]) -> Iterator[tuple[slice, ...]]:
    """Cut the axes in `order` before the first resized one, so that temporaries stay in cache."""
    x, out = problem.x, problem.out
    most = tuning.TUNING.gpu_chunk_size if out.on_cuda else tuning.TUNING.cpu_chunk_size
    size, cuts = max(x.size, out.size), []
    for axis in order:
        if size <= most or axis - len(order) in problem.axes:
            break
        extent = out.shape[axis]
        size //= extent
        step = max(most // size, 1)
        cuts.append([slice(start, start + step) for start in range(0, extent, step)])
    return product(*cuts)

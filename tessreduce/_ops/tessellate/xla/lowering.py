"""Lowers problems on JAX arrays to reshapes, slices and sums.

JAX derives their derivatives and batching rules. Half types are widened before anything repeats
them, so that the sums in those derivatives are of float32.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from tessreduce._core.dtypes import round_to_odd
from tessreduce._core.layout import Shape, pad_rank, round_up
from tessreduce._core.program import Array, Runner
from tessreduce._frameworks.jax_dimension import Dimension

from .. import tuning
from ..axis import Axis
from ..index_map import IndexMap
from ..problems import Expand, Reduce
from ..regions import Region, regions_in_order
from ..tuning import Tuning
from . import symbolic_axes
from .stages import Stage, split_for_cpu, split_for_gpu, stages_of, stands_apart
from .symbolic_axes import padded_slice

_barrier: Callable[[Array], Array] = lax.optimization_barrier


def runner(problem: Reduce | Expand) -> Runner:
    """JAX compiles the problem, so that an eager call is fused too, and caches the result."""
    _dtypes(problem)  # It refuses 64 bits without x64.
    return lambda *arrays: tessreduce(problem, *arrays[:-1])


@partial(jax.jit, static_argnums=0)
def tessreduce(problem: Reduce | Expand, *operands: Array | None) -> Array:
    lower: Any = _expand if isinstance(problem, Expand) else _reduce
    function: Any = partial(lower, problem, tuning.TUNING)
    if all(operand is not None for operand in operands):
        # The gradient of a product keeps the operands as they are, and not widened or tessellated.
        function = jax.checkpoint(function, prevent_cse=False)
    if sharding := _explicit_sharding(problem.out.shape, *operands):
        # Explicit sharding has no rule for most splits and slices of a sharded axis.
        function = jax.sharding.auto_axes(function, out_sharding=sharding)
    return function(*operands)


def _reduce(problem: Reduce, tuning: Tuning, grad: Array, weight: Array | None) -> Array:
    index_map, (dtype, wide) = problem.index_map, _dtypes(problem)
    terms = grad.astype(wide)
    if weight is not None:
        terms = terms * _with_rank(weight.astype(wide), grad.ndim)
    symbolic_axes.check_periods_when_run(index_map)
    if 0 in terms.shape or 0 in index_map.periods:
        return jnp.zeros_like(terms, dtype, shape=index_map.src_shape)
    terms = symbolic_axes.untessellate(terms, index_map)
    sums = symbolic_axes.on_known_axes(partial(_untessellate, tuning=tuning), terms, index_map)
    return _rounded(sums.reshape(index_map.src_shape), dtype).astype(dtype)


def _expand(problem: Expand, tuning: Tuning, x: Array | None, *sources: Array) -> Array:
    (dtype, wide), pairs = _dtypes(problem), zip(sources, problem.sources)
    if x is None and dtype.name == "float8_e8m0fnu":  # It has no zero, and XLA flushes 2^-127.
        return _copies(sources[0].view(jnp.uint8), problem.index_map, tuning).view(dtype)
    result, *bias = (_copies(_cast(src, wide), each.index_map, tuning) for src, each in pairs)
    if x is not None:
        combine = jnp.add if problem.operation == "add" else jnp.multiply
        result = combine(_with_rank(_cast(x, wide), result.ndim), result)
    return _rounded(reduce(jnp.add, bias, result), dtype)


def _dtypes(problem: Reduce | Expand) -> tuple[Any, Any]:
    """Return the result's dtype, and the dtype to compute in."""
    dtype = jnp.dtype(problem.out.dtype.name)
    if jax.dtypes.canonicalize_dtype(dtype) != dtype:
        raise TypeError(f"dtype is {dtype}, which JAX would narrow; turn on jax_enable_x64")
    if problem.out.dtype.kind == "opaque":
        return dtype, jnp.dtype("float32") if jnp.issubdtype(dtype, jnp.floating) else dtype
    # Integers that wrap need no more bits than their result has, and JAX may be without int64.
    wraps = problem.accumulator.kind == "integer"
    return dtype, dtype if wraps else jnp.dtype(problem.accumulator.name)


def _explicit_sharding(shape: Shape, *operands: Array | None) -> Any:
    """Return the result's sharding, if an operand has one. Axes that keep their extent keep it."""
    types = [jax.typeof(operand) for operand in operands if operand is not None]
    sharded = [each for each in types if any(each.sharding.spec)]
    if not sharded:
        return None
    spec: list[Any] = [None] * len(shape)
    used: set[str] = set()
    for operand in sorted(sharded, key=lambda each: -Dimension.wrap(each.size)):
        for axis in range(-min(len(shape), operand.ndim), 0):
            entry = operand.sharding.spec[axis]
            names = set(jax.tree.leaves(entry))
            if operand.shape[axis] == shape[axis] and not spec[axis] and not names & used:
                spec[axis] = entry
                used |= names
    return sharded[0].sharding.update(spec=spec)


def _reduce_stage(array: Array, stage: Stage, tuning: Tuning) -> Array:
    axis = stage.ragged_axis
    if axis is None:
        on_cpu, on_gpu = split_for_cpu(stage, tuning), split_for_gpu(stage, tuning)
        return _by_platform(_sum_tiles, array, stage, cpu=on_cpu, cuda=on_gpu)
    whole, rest = jnp.split(array, [stage.big[axis] - stage.big[axis] % stage.small[axis]], axis)
    sums = _sum_tiles(whole, Stage(whole.shape, stage.small))
    return sums + padded_slice(rest, 0, stage.small[axis], axis)


def _expand_stage(array: Array, stage: Stage, tuning: Tuning) -> Array:
    if stage.ragged_axis is None:
        return _by_platform(_repeat_tiles, array, stage, cpu=split_for_cpu(stage, tuning)[::-1])
    whole = tuple(map(round_up, stage.big, stage.small))
    return _crop_to(_repeat_tiles(array, Stage(whole, stage.small)), stage.big)


def _by_platform(
    apply: Callable[[Array, Stage], Array], array: Array, stage: Stage, **splits: list[Stage]
) -> Array:
    """Apply `stage`, or a platform's parts of it, which barriers keep XLA from joining again."""

    def in_parts(parts: list[Stage], array: Array) -> Array:
        for part in parts[:-1]:
            array = _barrier(apply(array, part))
        return apply(array, parts[-1])

    branches = {name: partial(in_parts, parts) for name, parts in splits.items() if len(parts) > 1}
    if not branches:
        return apply(array, stage)
    return lax.platform_dependent(array, default=partial(in_parts, [stage]), **branches)


def _sum_tiles(array: Array, stage: Stage) -> Array:
    split = [extent for extent, _ in stage.modes]
    tile_axes = [axis for axis, (_, is_tiles) in enumerate(stage.modes) if is_tiles]
    return jnp.sum(array.reshape(split), tile_axes, array.dtype).reshape(stage.small)


def _repeat_tiles(array: Array, stage: Stage) -> Array:
    split = [extent for extent, _ in stage.modes]
    kept = [axis for axis, (_, is_tiles) in enumerate(stage.modes) if not is_tiles]
    tile = array.reshape([split[axis] for axis in kept])
    return lax.broadcast_in_dim(tile, split, kept).reshape(stage.big)


def _copies(src: Array, index_map: IndexMap, tuning: Tuning) -> Array:
    symbolic_axes.check_periods_when_run(index_map)
    if 0 in src.shape or 0 in index_map.extents:
        return jnp.zeros_like(src, shape=index_map.extents)
    tessellate = partial(_tessellate, tuning=tuning)
    array = symbolic_axes.on_known_axes(tessellate, src.reshape(index_map.periods), index_map)
    return symbolic_axes.tessellate(array, index_map)


def _tessellate(array: Array, index_map: IndexMap, tuning: Tuning) -> Array:
    for index, axis in _by_growth(index_map):
        if axis.is_regular:
            array = _crop_to(_roll(array, index, -axis.shift), _with_axis(array, index, axis.span))
        else:
            array = _join_regions(array, index, axis, tuning)
    for stage in reversed(stages := stages_of(index_map)):
        array = _barrier(array) if stands_apart(stage, stages, tuning) else array
        array = _expand_stage(array, stage, tuning)
    return array


def _untessellate(terms: Array, index_map: IndexMap, tuning: Tuning) -> Array:
    for stage in (stages := stages_of(index_map)):
        terms = _reduce_stage(terms, stage, tuning)
        terms = _barrier(terms) if stands_apart(stage, stages, tuning) else terms
    for index, axis in reversed(_by_growth(index_map)):
        if axis.is_regular:
            terms = _roll(padded_slice(terms, 0, axis.period, index), index, axis.shift)
        else:
            terms = _add_regions(terms, index, axis, tuning)
    return terms


def _by_growth(index_map: IndexMap) -> list[tuple[int, Axis]]:
    """Put the axes that shrink first, so that no step is larger than both input and result."""
    return sorted(enumerate(index_map.axes()), key=lambda each: each[1].span >= each[1].period)


def _whole_blocks(axis: Axis, tuning: Tuning) -> tuple[int, int]:
    """Return the ends of one span, moved out to those of its blocks if that adds little work.

    XLA fuses a crop with its neighbours, but gives a concatenation a pass of its own.
    """
    start = -(axis.shift % axis.stretch)
    length = round_up(axis.span - start, axis.stretch)
    adds_little = length <= tuning.xla_max_padding_factor * axis.span
    return (start, start + length) if adds_little else (0, axis.span)


def _join_regions(array: Array, index: int, axis: Axis, tuning: Tuning) -> Array:
    """Expand an irregular axis from the source's extent to one span."""
    found, slices = list(regions_in_order(axis, *_whole_blocks(axis, tuning))), []
    if not found:
        return jnp.zeros_like(array, shape=_with_axis(array, index, axis.span))
    for region in found:
        own = lax.slice_in_dim(array, region.src_start, region.src_stop, axis=index)
        stage = _stage_of_repeats(own, index, region)
        own = (jnp.flip(own, index) if region.mirrored else own).reshape(stage.small)
        own = _expand_stage(own, stage, tuning)
        slices.append(own.reshape(_with_axis(array, index, region.stop - region.start)))
    return padded_slice(jnp.concatenate(slices, index), -found[0].start, axis.span, index)


def _add_regions(terms: Array, index: int, axis: Axis, tuning: Tuning) -> Array:
    """The adjoint of `_join_regions`."""
    slices = []
    for region in regions_in_order(axis, 0, axis.span):
        own = lax.slice_in_dim(terms, region.start, region.stop, axis=index)
        stage = _stage_of_repeats(own, index, region)
        own = _reduce_stage(own.reshape(stage.big), stage, tuning).squeeze(index + 1)
        own = jnp.flip(own, index) if region.mirrored else own
        slices.append(padded_slice(own, -region.src_start, axis.period, index))
    if not slices:
        return jnp.zeros_like(terms, shape=_with_axis(terms, index, axis.period))
    return reduce(jnp.add, slices)


def _stage_of_repeats(array: Array, index: int, region: Region) -> Stage:
    return Stage(*[_with_axis(array, index, region.length, n) for n in (region.repeats, 1)])


def _with_axis(array: Array, index: int, *extents: int) -> Shape:
    return *array.shape[:index], *extents, *array.shape[index + 1 :]


@jax.custom_jvp
def _round_to_odd(array: Array) -> Array:
    return round_to_odd(array.view(jnp.int64)).view(jnp.float64)


_round_to_odd.defjvps(lambda tangent, result, array: tangent)


def _rounded(array: Array, dtype: Any) -> Array:
    would_round_twice = array.dtype == jnp.float64 and dtype in (jnp.float16, jnp.bfloat16)
    return _cast(_round_to_odd(array) if would_round_twice else array, dtype)


def _cast(array: Array, dtype: Any) -> Array:
    """Skip a needless `astype`, which would make a weak type strong."""
    return array if array.dtype == dtype else array.astype(dtype)


def _with_rank(array: Array, rank: int) -> Array:
    return array.reshape(pad_rank(array.shape, rank))


def _roll(array: Array, index: int, shift: int) -> Array:
    return jnp.roll(array, shift, index) if shift else array


def _crop_to(array: Array, shape: Shape) -> Array:
    return array if array.shape == shape else lax.slice(array, (0,) * array.ndim, shape)

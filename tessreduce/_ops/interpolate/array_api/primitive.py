"""A resize as a linear JAX primitive, whose transpose is the adjoint's gather.

JAX would transpose a gather into a scatter, which on a GPU adds atomically.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from tessreduce._core.arguments import dtype_of_array
from tessreduce._core.dtypes import accumulator
from tessreduce._core.program import Array, Runner

from .. import tuning
from ..problems import Resize
from ..taps import Resampling
from . import gathers, products


class Bands(NamedTuple):
    """These are the primitive's parameters. Its axes count from the end, so any batch may lead."""

    axes: tuple[tuple[int, Resampling], ...]
    is_adjoint: bool


def runner(problem: Resize) -> Runner:
    bands, dtype = Bands((*problem.resamplings.items(),), problem.is_adjoint), problem.out.dtype
    return lambda x, _: _resize(x.astype(dtype.name), bands)


@partial(jax.jit, static_argnums=1)
def _resize(x: Array, bands: Bands) -> Array:
    return _PRIMITIVE.bind(x, bands=bands)


def _type_of_result(x: Any, bands: Bands) -> Any:
    """Axes that are not resized keep their sharding."""
    shape, spec = list(x.shape), list(x.sharding.spec)
    for axis, resampling in bands.axes:
        shape[axis], spec[axis] = resampling.extents(bands.is_adjoint)[1], None
    sharding = x.sharding.update(spec=spec)
    return x.update(shape=tuple(shape), sharding=sharding, weak_type=False)


def _widened(x: Array) -> Array:
    return x.astype(accumulator(dtype_of_array("x", x.dtype)).name)


def _gathered(values: Array, bands: Bands) -> Array:
    for axis, each in gathers.in_order(dict(bands.axes), bands.is_adjoint).items():
        outputs = range(each.extents(bands.is_adjoint)[1])
        parts = gathers.taps_in_turn(each, bands.is_adjoint, outputs, values.dtype, tuning.TUNING)
        values = gathers.resize_axis(jnp, values, axis, parts)
    return values


def _by_gathers(x: Array, bands: Bands) -> Array:
    return _gathered(_widened(x), bands).astype(x.dtype)


def _by_products(x: Array, bands: Bands) -> Array:
    values = _widened(x)
    for axis, each in gathers.in_order(dict(bands.axes), bands.is_adjoint).items():
        tiles = products.tiles_of(each, bands.is_adjoint, values.dtype, tuning.TUNING)
        values = products.resize_axis(jnp, values, axis, tiles, tuning.TUNING)
    return values.astype(x.dtype)


def _on_cpu(x: Array, bands: Bands) -> Array:
    """The smaller of the input and the result says whether products will do.

    XLA stores all that enters or leaves a branch, so a half type is widened only within them.
    """
    axes, limits = dict(bands.axes), tuning.TUNING
    suits = products.suits(dtype_of_array("x", x.dtype), axes, bands.is_adjoint, limits)
    longest = max(min(axis.sources, axis.samples) for axis in axes.values())
    if not suits or longest > limits.xla_max_tiled_extent:
        return _by_gathers(x, bands)

    def one_by_one() -> Array:
        """XLA reserves a branch's temporaries even if it is not taken, so they are kept small."""
        entries = x.reshape(-1, *x.shape[min(axes) :])
        results = lax.map(partial(_by_gathers, bands=bands), entries)
        return results.reshape(*x.shape[: min(axes)], *results.shape[1:])

    grows = (math.prod(a.samples / a.sources for a in axes.values()) > 1) != bands.is_adjoint
    if grows:  # The squares are tested, so that no product on the way to the result can overflow.
        is_finite = jnp.isfinite((_widened(x) ** 2).sum())
        return lax.cond(is_finite, partial(_by_products, x, bands), one_by_one)
    result = _by_products(x, bands)
    return lax.cond(jnp.isfinite(_widened(result).sum()), lambda: result, one_by_one)


def _lower(method: Callable[[Array, Bands], Array], x: Array, bands: Bands) -> Array:
    dtype = dtype_of_array("x", x.dtype)
    only_copies = not bands.is_adjoint and all(a.filter.is_nearest for _, a in bands.axes)

    def function(x: Array) -> Array:
        if only_copies or dtype.kind == "integer":
            return _gathered(x, bands)
        if dtype.kind == "complex":  # A complex product would turn an inf into a NaN.
            return lax.complex(method(x.real, bands), method(x.imag, bands))
        return method(x, bands)

    if any(jax.typeof(x).sharding.spec):  # Explicit sharding has no rule for a gather.
        sharding = _type_of_result(jax.typeof(x), bands).sharding
        function = jax.sharding.auto_axes(function, out_sharding=sharding)
    with jax.numpy_rank_promotion("allow"), jax.default_matmul_precision("highest"):
        return function(x)


def _transpose(grad: Array, x: Any, bands: Bands) -> list[Array]:
    result = _resize(grad, bands._replace(is_adjoint=not bands.is_adjoint))
    if any(x.aval.sharding.spec):
        result = jax.sharding.reshard(result, x.aval.sharding)  # type: ignore[no-untyped-call]
    return [result]


def _batch(arrays: list[Array], axes: list[int], bands: Bands) -> tuple[Array, int]:
    return _resize(jnp.moveaxis(arrays[0], axes[0], 0), bands), 0


_PRIMITIVE: Any = Primitive("tessreduce_resize")
_PRIMITIVE.def_impl(partial(_lower, _by_gathers))
_PRIMITIVE.def_abstract_eval(_type_of_result)
for _platform, _method in (None, _by_gathers), ("cpu", _on_cpu):
    _rule = mlir.lower_fun(partial(_lower, _method), multiple_results=False)
    mlir.register_lowering(_PRIMITIVE, _rule, platform=_platform)
ad.deflinear2(_PRIMITIVE, _transpose)  # type: ignore[no-untyped-call]
batching.primitive_batchers[_PRIMITIVE] = _batch

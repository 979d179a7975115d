"""The rules of `interpolate` and `interpolate_backward`, which give a problem or refuse a call.

Under a compiler, extents and strides may be symbolic.
"""

import math
from functools import partial
from operator import eq, ge
from typing import Any

from tessreduce._core.arguments import distinct_axes, too_large
from tessreduce._core.dtypes import DType
from tessreduce._core.errors import count_axes, shown
from tessreduce._core.layout import MAX_SIZE, Layout, Shape, known_size, order_to_keep
from tessreduce._core.op import Function
from tessreduce._core.promotion import Promotion
from tessreduce._core.symbols import Symbol, deferred, has_symbols

from .options import MODES, Options, parse
from .problems import Resize
from .taps import Filter


def _check_interpolate(rules: Promotion, x: Layout, out: None, *fields: Any) -> Resize:
    options = Options(*fields)
    if (options.size is None) == (options.scale_factor is None):
        found = "neither is given" if options.size is None else "both are given"
        raise ValueError(f"pass either size or scale_factor; {found}")
    return resize_problem(x, options, x.dtype, is_adjoint=False)


def _check_backward(rules: Promotion, grad: Layout, out: None, *fields: Any) -> Resize:
    options, dtype = Options(*fields), grad.dtype
    if options.size is None:
        raise TypeError("src_size is None; pass the source's extents on the resized axes")
    if dtype.is_float8:
        raise TypeError(
            f"grad has dtype {dtype}, which no arithmetic gives; cast it to a wider one"
        )
    dtype = rules.sum_dtype(dtype) if dtype.kind == "integer" else dtype
    return resize_problem(grad, options, dtype, is_adjoint=True)


def resize_problem(x: Layout, options: Options, dtype: DType, is_adjoint: bool) -> Resize:
    """The result has `dtype`, and `x`'s memory order. A size beside a factor must agree with it."""
    name, size_name = ("grad", "src_size") if is_adjoint else ("x", "size")
    described = f"{name} {x.shape}"
    axes = _axes(options.axes, described, len(x.shape))
    filter = _filter(options, len(axes))
    _check_dtype(name, x.dtype, filter, is_adjoint)
    own = tuple([x.shape[axis] for axis in axes])
    if x.device == "xla" and has_symbols((own, options.size)):
        raise TypeError(
            f"{described} is resized on a symbolic axis; make that and {size_name} fixed"
        )
    if not all(map(_is_positive, own)):
        raise ValueError(
            f"{described} is empty on an axis that is resized; there is no value there"
        )
    factors = _for_each("scale_factor", options.scale_factor, described, axes)
    size = _for_each(size_name, options.size, described, axes) or tuple(map(_scaled, own, factors))
    cause = size_name if options.size is not None else "the size from scale_factor"
    if not all(map(_is_positive, size)):
        raise ValueError(f"{cause} is {shown(size)} for {described}; each must be at least 1")
    given = dict(zip(axes, size))
    shape = tuple([given.get(axis, x.shape[axis]) for axis in range(-len(x.shape), 0)])
    if known_size(shape) > MAX_SIZE:
        raise too_large(f"{cause}, {shown(size)},")
    if filter.mode == "area" and max(map(known_size, zip(own, size))) >= 2**63:
        raise ValueError(
            f"{cause} is {size} for {described}; for area, their product must fit int64"
        )
    if factors and options.size is not None:
        _check_factors(factors, *((size, own) if is_adjoint else (own, size)))
    out = Layout.ordered(shape, dtype, x.device, order_to_keep(x, shape))
    return Resize(x, out, axes, factors, filter, is_adjoint)


def _axes(axes: Shape | None, described: str, rank: int) -> Shape:
    """Return the resized axes, counted from the end."""
    if axes is None and rank < 3:
        raise ValueError(f"{described} has no axis after a batch and channels; pass axes")
    if axes == ():
        raise ValueError("axes is empty; name the axes to resize")
    found = range(2, rank) if axes is None else distinct_axes("axes", axes, described, rank)
    return tuple([axis - rank for axis in found])


def _filter(options: Options, axis_count: int) -> Filter:
    mode, count = MODES[options.mode]
    if count not in (None, axis_count):
        raise ValueError(
            f"mode {options.mode!r} is for {count} axes but the call resizes "
            f"{count_axes(axis_count)}; pass {mode!r}, or other axes"
        )
    for flag in "align_corners", "antialias":
        if getattr(options, flag) and mode not in ("linear", "cubic"):
            raise ValueError(f"{flag} is True but mode {mode!r} has none; leave {flag} out")
    return Filter(mode, options.align_corners, options.antialias)


def _check_dtype(name: str, dtype: DType, filter: Filter, is_adjoint: bool) -> None:
    if filter.is_nearest:
        if is_adjoint and not dtype.can_be_summed:
            raise TypeError(f"{name} has dtype {dtype}, which can't be summed; cast it")
    elif dtype.kind not in ("float", "complex") or dtype.is_float8:
        raise TypeError(
            f"{name} has dtype {dtype} but mode {filter.mode!r} needs a float of 16 to 64 bits, "
            f"complex64 or complex128; cast {name}, or use a nearest mode"
        )


def _for_each(name: str, value: Any, described: str, axes: Shape) -> tuple[Any, ...]:
    """Return an entry for each axis, or none for None."""
    if not isinstance(value, tuple):
        return () if value is None else (value,) * len(axes)
    if len(value) != len(axes):
        raise ValueError(
            f"{name} {shown(value)} has {len(value)} entries for {count_axes(len(axes))} of "
            f"{described}; give one number, or one for each of axes"
        )
    return value


def _is_positive(extent: int) -> bool:
    return extent >= 1 or deferred(ge, extent, 1)


def _scaled(extent: Any, factor: float) -> Any:
    """A tracer reasons better in integers, where those give the same as floats."""
    if not isinstance(extent, Symbol):
        return math.floor(extent * factor)
    numerator, denominator = factor.as_integer_ratio()
    if numerator < 2**16:
        return extent * numerator // denominator
    return extent.wrap(math.trunc(extent.value * factor))  # A saved program can't hold `floor`.


def _check_factors(factors: tuple[float, ...], sources: Shape, samples: Shape) -> None:
    scaled = tuple(map(_scaled, sources, factors))
    if not all(a == b or deferred(eq, a, b) for a, b in zip(scaled, samples)):
        raise ValueError(
            f"scale_factor {factors} takes src_size {sources} to {scaled}, but grad has {samples}; "
            "pass the forward call's, or none if that had a size"
        )


INTERPOLATE = Function(
    "interpolate", ("x", "out"), ("x",), partial(parse, "size"), _check_interpolate
)
INTERPOLATE_BACKWARD = Function(
    "interpolate_backward", ("grad", "out"), ("grad",), partial(parse, "src_size"), _check_backward
)

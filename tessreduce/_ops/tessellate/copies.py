"""The rules of `pad`, `repeat` and `tile`: NumPy's arguments, turned into a call of `forward`."""

from collections.abc import Callable, Sequence
from operator import ge
from typing import Any

from tessreduce._core.arguments import as_integers, as_one_or_each, distinct_axes
from tessreduce._core.errors import count_axes, shown
from tessreduce._core.layout import Layout, Shape, order_to_keep, pad_rank
from tessreduce._core.op import Function
from tessreduce._core.promotion import Promotion
from tessreduce._core.symbols import at_least, deferred

from .functions import copy_problem
from .index_map import is_plainly
from .line_up import map_for_forward
from .options import ALL, TILING, Formula, Modes, as_modes, as_pad_width
from .problems import Expand


def _parse_repeat(repeats: Any, axis: Any) -> tuple[Any, ...]:
    return as_integers("repeats", repeats), None if axis is None else as_one_or_each("axis", axis)


def _check_pad(x: Layout, pad_width: tuple[Any, Any], mode: Modes) -> Expand:
    rank = len(x.shape)
    widths = _pad_widths(x.shape, *pad_width)
    modes: Any = mode if isinstance(mode, tuple) else (mode,) * rank
    if len(modes) > rank:
        raise ValueError(
            f"mode {shown(mode)} has {len(modes)} entries but x {x.shape} has {count_axes(rank)}; "
            "drop an entry"
        )
    dims: list[int] = []
    used: list[Any] = []
    for axis, (extent, (before, after)) in enumerate(zip(x.shape, widths)):
        own = modes[axis - rank] if rank - axis <= len(modes) else None
        # A symbolic width keeps its mode, which serves for 0 too.
        if is_plainly(before + after, 0) or (own is None and before + after == 0):
            own = "wrap"
        elif own is None:
            raise ValueError(
                f"mode {mode} has no entry for axis {axis} of x {x.shape}, which is padded; "
                "give one for each axis from there on"
            )
        elif own != "constant" and extent == 0:
            raise ValueError(
                f"pad_width extends axis {axis} of x {x.shape}, which is empty; "
                "only mode 'constant' can"
            )
        dims.append(before + extent + after)
        used.append(own)
    formula = Formula(tuple(-before for before, _ in widths), (*used,))
    return _copy(x, (*dims,), formula, "pad_width", keeps_order=True)


def _pad_widths(shape: Shape, rows: tuple[Shape, ...], axes: Shape | None) -> list[Shape]:
    """Return the widths before and after each axis."""
    _check_not_negative("pad_width", "width", *[width for row in rows for width in row])
    pairs: list[Shape] = [(row[0], row[-1]) for row in rows]
    if axes is not None:
        given = dict(zip(distinct_axes("pad_width", axes, f"x {shape}", len(shape)), pairs))
        return [given.get(axis, (0, 0)) for axis in range(len(shape))]
    if len(pairs) not in (1, len(shape)):
        raise ValueError(
            f"pad_width has {len(pairs)} entries but x {shape} has {count_axes(len(shape))}; "
            "give one (before, after) for each axis, or one for all"
        )
    return pairs * len(shape) if len(pairs) == 1 else pairs


def _check_repeat(x: Layout, repeats: Shape, axis: int | Shape | None) -> Expand:
    """With no `axis` it repeats along the last one, in C order, for the caller to flatten."""
    shape = x.shape or (1,)
    axes = axis if isinstance(axis, tuple) else (-1 if axis is None else axis,)
    if len(repeats) not in (1, len(axes)):
        raise ValueError(
            f"repeats has {len(repeats)} counts but axis is {shown(axis)}; pass one count, or one "
            "for each axis in a tuple of them (a count for each element is not supported)"
        )
    _check_not_negative("repeats", "count", *repeats)
    given = dict(zip(distinct_axes("axis", axes, f"x {shape}", len(shape)), repeats * len(axes)))
    counts = [given.get(each, 1) for each in range(len(shape))]
    dims = _times(shape, counts)
    formula = Formula(stretch=tuple([at_least(1, count) for count in counts[: len(x.shape)]]))
    return _copy(x, dims, formula, "repeats", keeps_order=axis is not None and bool(x.shape))


def _check_tile(x: Layout, reps: Shape) -> Expand:
    _check_not_negative("reps", "count", *reps)
    rank = max(len(reps), len(x.shape))
    dims = _times(pad_rank(x.shape, rank), pad_rank(reps, rank))
    return _copy(x, dims, TILING, "reps", keeps_order=False)


def _times(shape: Shape, counts: Sequence[int]) -> Shape:
    """No product is negative, but JAX can't tell that of every symbolic one."""
    return tuple([at_least(0, extent * count) for extent, count in zip(shape, counts)])


def _copy(x: Layout, dims: Shape, formula: Formula, cause: str, keeps_order: bool) -> Expand:
    """`cause` is the argument that gives `dims`."""
    index_map = map_for_forward(x.shape, dims, 0, formula, ALL, (f"the result of {cause}", "x"))
    return copy_problem(index_map, x, order_to_keep(x, dims) if keeps_order else ())


def _check_not_negative(name: str, noun: str, *values: int) -> None:
    for value in values:
        if not (value >= 0 or deferred(ge, value, 0)):
            raise ValueError(f"{name} holds {shown(value)}; pass a {noun} of 0 or more")


def _function(name: str, parse: Callable[..., Any], check: Callable[..., Expand]) -> Function:
    """The copy's `x` is its problem's `src`, so the place of the problem's own `x` stays empty."""

    def check_arrays(promotion: Promotion, _: None, x: Layout, out: None, *options: Any) -> Expand:
        return check(x, *options)

    return Function(name, ("", "x", "out"), ("x",), parse, check_arrays)


PAD = _function("pad", lambda width, mode: (as_pad_width(width), as_modes(mode)), _check_pad)
REPEAT = _function("repeat", _parse_repeat, _check_repeat)
TILE = _function("tile", lambda reps: (as_integers("reps", reps),), _check_tile)

"""Refuses shapes that could be tessellated, but are more likely a mistake.

Any shape tiles any other, so a wrong one would give a wrong result and no error. Each message
offers the likeliest remedy first, with the exact argument to pass.
"""

from collections.abc import Iterator, Sequence
from functools import partial, reduce
from itertools import dropwhile, takewhile
from operator import eq, or_
from typing import Any, NamedTuple

from tessreduce._core.errors import shown
from tessreduce._core.layout import Shape, ceil_div, pad_rank
from tessreduce._core.symbols import deferred, has_symbols, is_refused

from .axis import Axis
from .index_map import is_plainly
from .options import Formula


class Names(NamedTuple):
    """Messages show the two shapes as the caller wrote them."""

    big: str
    big_shape: Shape
    source: str
    source_shape: Shape
    dims: str = ""
    """The argument that leaves out the batch axes, if the function has `batch_dims`."""

    def both(self) -> str:
        source = f"{self.source} {shown(self.source_shape)}"
        return f"{source} against {self.big} {shown(self.big_shape)}"


class Pairing(NamedTuple):
    """A source is lined up against the big shape. Both include the batch axes."""

    extents: Shape
    source: Shape
    parts: tuple[Any, ...]
    """The offsets, modes and stretches, as tuples for the last axes."""
    names: Names
    batch_dims: int = 0

    def axes(self) -> dict[int, Axis]:
        """Return the source's axes other than batch axes, by their index in the big shape."""
        rank, (offsets, _, stretches) = len(self.extents), self.parts
        first, periods = rank - len(self.source) + self.batch_dims, pad_rank(self.source, rank)
        shifts, stretches = pad_rank(offsets, rank, 0), pad_rank(stretches, rank)
        return {
            i: Axis(self.extents[i], periods[i], shifts[i], stretch=stretches[i])
            for i in range(first, rank)
        }


def refuse_one_value_for_all(pairing: Pairing, formula: Formula) -> None:
    """One offset or stretch is meant for the axes that change, and not for batch and channels."""
    for name, verb, default in ("stretch", "stretch", 1), ("offset", "shift", 0):
        value = getattr(formula, name)
        if isinstance(value, tuple) or is_plainly(value, default):
            continue
        axes = pairing.axes()
        numbers = [number for axis in axes.values() for number in (axis.extent, axis.period)]
        message = f"one {name} would also {verb} an axis whose extents are equal; pass a tuple"
        if len(axes) > 1 and is_refused(_moves_an_equal_axis, [value - default, *numbers], message):
            equal = [index for index, axis in axes.items() if axis.extent == axis.period >= 2]
            listed = f"axis {equal[0]}" if len(equal) == 1 else f"axes {shown((*equal,))}"
            raise ValueError(
                f"{name}={shown(value)} would also {verb} {listed} of "
                f"{pairing.names.both()}, where the extents are equal; "
                + _tuple_remedy(name, value, default, axes)
                + _batch_dims_remedy(pairing, equal)
            )


def _moves_an_equal_axis(change: Any, *numbers: Any) -> Any:
    pairs = [*zip(numbers[::2], numbers[1::2])]
    one_is_equal = reduce(or_, [(extent == period) & (extent >= 2) for extent, period in pairs])
    one_differs = reduce(or_, [_differ(extent, period) for extent, period in pairs])
    return _differ(change, 0) & one_is_equal & one_differs


def _differ(a: Any, b: Any) -> Any:
    """Unlike `!=`, this is false of symbols that may be equal."""
    return (a - b >= 1) | (b - a >= 1)


def _tuple_remedy(name: str, value: int, default: int, axes: dict[int, Axis]) -> str:
    """The tuple moves each axis whose extents differ, but for a broadcast batch in front."""
    rest = dropwhile(lambda axis: axis.period == 1, axes.values())
    values = [default if axis.extent == axis.period else value for axis in rest]
    if entries := (*dropwhile(partial(eq, default), values),):
        return f"pass {name}={shown(entries)} for the last axes"
    return f"pass a tuple with the {name} of each axis"


def _batch_dims_remedy(pairing: Pairing, equal: list[int]) -> str:
    """`batch_dims` serves only if all the equal axes come first."""
    extents, source, _, names, _ = pairing
    count = len([*takewhile(lambda pair: eq(*pair), zip(extents, source))])
    if not names.dims or len(source) < len(extents) or max(equal) >= count:
        return ""
    dims = source if names.dims == names.source else extents
    return f", or batch_dims={count} with {names.dims} {shown(dims[count:])}"


def refuse_crops(pairing: Pairing) -> None:
    """A source of fewer axes that is cropped has more likely been lined up with the wrong axes."""
    extents, source, _, names, _ = pairing
    for index, axis in pairing.axes().items():
        message = f"{names.source} has fewer axes and crops axis {index}; write its leading 1s"
        numbers = axis.extent, axis.period, axis.shift, axis.stretch
        if not is_plainly(axis.period, 1) and is_refused(_crops, numbers, message):
            crop = f"if you mean to crop, write the leading 1s: {pad_rank(source, len(extents))}"
            raise ValueError(
                f"{names.both()} has fewer axes and crops axis {index} from "
                f"{shown(axis.period * axis.stretch)} to {axis.extent}; "
                + ", or ".join([*_reshapes(pairing), crop])
            )


def _crops(extent: Any, period: Any, offset: Any, stretch: Any) -> Any:
    return (extent >= 1) & (offset % stretch + extent <= (period - 1) * stretch)


def refuse_misfits(pairings: Sequence[Pairing], tiled_axes: Sequence[int]) -> None:
    """On an axis that is not named, a source must broadcast or have one element for each block."""
    misfits = [
        (pairing, index, axis)
        for pairing in pairings
        for index, axis in pairing.axes().items()
        if index not in tiled_axes and not _fits(axis)
    ]
    if not misfits:
        return
    pairing, index, axis = misfits[0]
    name, blocks = pairing.names.source, ceil_div(axis.extent, axis.stretch)
    remedies = [*_reshapes(pairing)] or [f"give {name} 1{f' or {blocks}' * (blocks != 1)} there"]
    given = [each.stretch for each in pairing.axes().values()]
    if stretch := _fitting_stretch(pairings, tiled_axes, given):
        remedies = [f"pass stretch={shown(stretch)}"]  # The right factors were on the wrong axes.
    elif axis.period == axis.extent:
        remedies.append("apply it in a call that does not stretch that axis")
    elif axis.period:
        whole = [each.extent // each.period for *_, each in misfits[::-1] if each.period]
        choices = (_fitting_stretch(pairings, tiled_axes, each) for each in (*zip(whole), whole))
        if stretch := next(filter(None, choices), ()):
            remedies.append(f"pass stretch={shown(stretch)} if its blocks have that size")
        declared = (*sorted({*tiled_axes, *[index for _, index, _ in misfits]}),)
        verb = "crop" if axis.period > blocks else "tile"
        remedies.append(f"pass tiled_axes={shown(declared)} to {verb} it")
        if verb == "crop" and axis.stretch == 1 and name == "src" and not pairing.names.dims:
            remedies[-1] += " (or swap the operands too, to tile x)"
    found = f"{axis.extent} in blocks of {shown(axis.stretch)}" if axis.stretch > 1 else axis.extent
    raise ValueError(
        f"{pairing.names.both()} has {axis.period} for {found} on axis {index}; "
        + ", or ".join(remedies)
    )


def _fits(axis: Axis) -> bool:
    blocks = ceil_div(axis.extent, axis.stretch)
    return axis.period in (1, blocks) or deferred(eq, axis.period, blocks)


def _is_known(pairing: Pairing) -> bool:
    return not has_symbols((pairing.extents, pairing.source, pairing.parts))


def _fitting_stretch(
    pairings: Sequence[Pairing], tiled_axes: Sequence[int], factors: Sequence[int]
) -> Shape:
    """Return a stretch of these factors with which every source would fit, or an empty one."""
    if not all(map(_is_known, pairings)):
        return ()
    stretch, all_axes = [], [pairing.axes() for pairing in pairings]
    for index in max(all_axes, key=len):
        axes = [each[index] for each in all_axes if index in each]
        for factor in axes[0].stretch, 1, *filter(None, factors):
            if index in tiled_axes or all(_fits(axis._replace(stretch=factor)) for axis in axes):
                stretch.append(factor)
                break
        else:
            return ()
    return (*dropwhile(partial(eq, 1), stretch),) or (1,)


def _reshapes(pairing: Pairing) -> Iterator[str]:
    """Offer a shape for a source of fewer axes whose extents meet equal ones elsewhere."""
    extents, source, _, names, _ = pairing
    if len(source) >= len(extents) or not _is_known(pairing):
        return
    if any(axis.stretch > 1 for axis in pairing.axes().values()):
        return
    first, last = _matched(extents, source), _matched(extents[::-1], source[::-1])[::-1]
    if first and first == last:
        yield f"reshape {names.source} to {(*dropwhile(partial(eq, 1), first),)}"
    elif first:
        yield f"give {names.source} a 1 for each axis of {names.big} along which it is constant"


def _matched(extents: Shape, source: Shape) -> Shape:
    """Put 1s in the source, so that each extent meets the first equal one. Empty if none does."""
    left, shape = [extent for extent in source if extent != 1], []
    for extent in extents:
        shape.append(left.pop(0) if left[:1] == [extent] else 1)
    return () if left else (*shape,)

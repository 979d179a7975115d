"""What one launch of a reduction has to do, and how that becomes two or more."""

import math
from typing import NamedTuple, Self

from tessreduce._core.dtypes import COMPLEX128, FLOAT64, DType
from tessreduce._core.layout import VECTOR_BYTES, Layout
from tessreduce._core.program import Gpu
from tessreduce._runtime.cuda.launch import Launch
from tessreduce._runtime.cuda.vectors import Operand

from ...axes import (
    Axes,
    axes_of,
    big_size,
    most_terms,
    simplify,
    small_size,
    split_whole_blocks,
    unit_axis,
)
from ...axis import Axis
from ...index_map import IndexMap
from ...problems import Reduce, Source
from ...regions import Region
from .indices import compiled_rank, small_span, span

_EXACT_IN_FLOAT32 = 2**24
"""The greatest count that a float32 sum of ones reaches exactly."""

_MOST_SUM_BYTES = 32
"""Of one vector of sums: a block of 1,024 then fits 48 KB of shared memory, padding included."""


_LEAST_ALIGNED_VECTORS = 16
"""Shorter rows are read several at a time, or one element at a time."""


class KernelProblem(NamedTuple):
    axes: Axes
    """Simplified, and with no negative stride in the first big array."""
    big: tuple[Operand, ...]
    """The terms, then the weight and `grad_x`, if there are any."""
    out: Operand
    sum: DType
    width: int
    """The elements of a full vector."""
    accumulate: bool = False
    src: DType | None = None
    src_axes: Axes = (unit_axis(1),)
    """For `grad_x`: the source's index map, in `grad_x`'s memory order, at a compiled rank."""
    pass_index: int = 0
    """How many passes come before. The last of them has just written the terms, to L2."""
    source: str = "grad"
    target: str = "out"
    """With `source`, the program's names for the arrays of its terms and of its sums."""
    unweighted_sum: Operand | None = None
    unweighted_target: str | None = None
    """A paired sum of the terms without their weight. Its array is laid out as `out` is."""
    precedes_region: bool = False
    follows_region: bool = False
    """Whether the launch before is of other terms and outputs, so that the two may overlap."""

    @classmethod
    def of(cls, problem: Reduce, *more: Layout, result: Source | None = None) -> Self:
        """With `more` big arrays, or with the `result` of paired sums in place of its own."""
        src, grad_x = problem.src, problem.grad_x
        index_map, small = result or (problem.index_map, problem.out)
        layouts = [each for each in (problem.grad, problem.weight, grad_x, *more) if each]
        big, out = tuple(map(Operand.of, layouts)), Operand.of(small)
        axes = axes_of(index_map, small, *layouts)
        if problem.grad.size and min(problem.grad.strides, default=0) < 0:
            axes, big, out = _ascending(axes, big, out)
        axes = simplify(axes, len(big)) if problem.grad.size else _without_terms(axes)
        wide = problem.accumulator
        width = _width(problem.grad.dtype, wide.size * (2 if result else 1))
        whole = cls(axes, big, out, wide, width, problem.accumulate)
        if not (src and grad_x):
            return whole
        if not (whole.can_peel and whole.inner.period == 1):  # A peeled row is aligned.
            width = _writable_width(axes, width, grad_x.dtype)
        src_axes = simplify(axes_of(problem.index_map, src, grad_x))
        padding = (unit_axis(1),) * (compiled_rank(len(src_axes)) - len(src_axes))
        return whole._replace(width=width, src=src.dtype, src_axes=src_axes + padding)

    @classmethod
    def finishing(cls, partials: Layout, source: str, result: Source, target: str) -> Self:
        """Sums partials that the launch before has left in the array called `source`."""
        index_map = IndexMap.of(partials.shape, result.layout.shape, ())
        problem = cls.of(Reduce(index_map, partials, None, result.layout))
        is_long = math.prod(axis.terms for axis in result.index_map.axes()) > _EXACT_IN_FLOAT32
        return problem._replace(source=source, target=target, pass_index=1)._widened(is_long)

    @property
    def inner(self) -> Axis:
        return self.axes[0]

    @property
    def targets(self) -> tuple[str, ...]:
        return (self.target, self.unweighted_target) if self.unweighted_target else (self.target,)

    @property
    def sum_bytes(self) -> int:
        """Of all that is added up for one output."""
        return self.sum.size * (2 if self.unweighted_sum else 1)

    @property
    def writes_partials(self) -> bool:
        """Whether it leaves its sums in scratch, for a later launch to finish."""
        return any(name.startswith("partials") for name in self.targets)

    @property
    def is_long(self) -> bool:
        """Whether an output has so many terms that their sum is finished in double precision."""
        return most_terms(self.axes) > _EXACT_IN_FLOAT32

    @property
    def bytes_read(self) -> int:
        """With those of `grad_x`, which is written alongside."""
        return sum(map(self.stored_bytes, range(len(self.big))))

    @property
    def bytes_written(self) -> int:
        return small_size(self.axes) * (
            self.out.dtype.size + (self.unweighted_sum.dtype.size if self.unweighted_sum else 0)
        )

    @property
    def widths(self) -> list[int]:
        """Of the vectors that may be loaded, widest first."""
        narrower = [each for each in (4, 2) if each < self.width and self.big[0].dtype.size > 1]
        return [self.width, *narrower]

    @property
    def can_peel(self) -> bool:
        """Whether rows are not whole vectors, but lie alike in every big array."""
        places = {(each.dtype.size, each.misalignment, each.start) for each in self.big}
        is_alike = len(places) == 1 and all(len({*axis.strides}) == 1 for axis in self.axes)
        is_cut = not self.has_vectors(self.inner.extent, self.width)
        return is_cut and is_alike and self.inner.stride == 1

    def microseconds(self, gpu: Gpu) -> float:
        """To read it at the peak bandwidth. Broadcast terms count, as they are added too."""
        return max(self.bytes_read, big_size(self.axes) * self.big[0].dtype.size) / gpu.bandwidth

    def has_vectors(self, length: int, width: int) -> bool:
        """Whether every `length` terms along the inner axis are whole, aligned vectors."""
        whole = self.inner.stride == 1 and length % width == 0
        return whole and self.big[0].is_aligned(width, *[axis.stride for axis in self.axes[1:]])

    def whole_width(self, length: int) -> int:
        """The widest of `widths` for which that holds, or 0."""
        return next((width for width in self.widths if self.has_vectors(length, width)), 0)

    def stored_bytes(self, array: int) -> int:
        """Of a big array, counting a broadcast element once."""
        extents = [axis.extent for axis in self.axes if axis.strides[array]]
        return self.big[array].dtype.size * math.prod(extents)

    def arrays(self) -> dict[str, str | None]:
        """The program's names for what the kernel's `Arrays` point to."""
        return {
            "grad": self.source,
            "out": self.target,
            "unweighted_sum": self.unweighted_target,
            "weight": "weight" if len(self.big) > 1 else None,
            **{name: name if self.src else None for name in ("src", "grad_x")},
        }

    def region(self, index: int, region: Region) -> Self:
        """The terms and the outputs in a region of one axis. With no repeats, it has no terms."""
        axis, length = self.axes[index], region.length
        own = Axis(region.stop - region.start, length, 0, axis.strides, axis.small_stride)
        own = own._replace(stretch=max(region.repeats, 1))
        big = tuple(
            each._replace(
                start=each.start + region.start * axis.strides[array],
                reach=each.reach or span(self.axes, array),
            )
            for array, each in enumerate(self.big)
        )
        start = self.out.start + region.src_start * axis.small_stride
        out = self.out._replace(start=start, reach=self.out.reach or small_span(self.axes))
        axes = *self.axes[:index], *split_whole_blocks([own]), *self.axes[index + 1 :]
        return self._replace(axes=axes if own.extent else _without_terms(axes), big=big, out=out)

    def with_second_axis(self, index: int, inner_extent: int) -> Self:
        """Cuts the inner axis, a kept one, to that extent, and puts another between its halves."""
        inner, *others = self.axes
        count, step = inner.extent // inner_extent, inner_extent * inner.small_stride
        rest = Axis(count, count, 0, tuple(inner_extent * each for each in inner.strides), step)
        inner = inner._replace(extent=inner_extent, period=inner_extent)
        return self._replace(axes=(inner, others.pop(index - 1), rest, *others))

    def simplified(self) -> Self:
        is_empty = self.axes[-1].extent == 0
        return self if is_empty else self._replace(axes=simplify(self.axes, len(self.big)))

    def first_pass(self, axes: Axes) -> Self:
        """The same terms, summed only as far as the first of `two_passes`, into scratch."""
        target = f"partials_{self.source}_{self.target}"
        first = self._replace(axes=axes, out=Operand(self.sum), accumulate=False, target=target)
        if self.unweighted_sum:
            unweighted_target = f"partials_{self.source}_{self.unweighted_target}"
            first = first._replace(unweighted_sum=first.out, unweighted_target=unweighted_target)
        # Regions share their scratch, so this one waits for the last.
        return first._replace(precedes_region=False, follows_region=False).simplified()

    def second_passes(self, first: Self, axes: Axes, partials: int = 1) -> list["KernelProblem"]:
        """What is left of each sum after `first`, which wrote so many arrays of partial sums."""
        axes = simplify([*axes, Axis(partials, 1, 0, (small_size(first.axes),), 0)])
        width, terms = _width(self.sum, self.sum.size), (Operand(self.sum),)
        return [
            KernelProblem(axes, terms, out, self.sum, width, self.accumulate)
            ._replace(pass_index=self.pass_index + 1, source=source, target=target)
            ._widened(self.is_long)
            for source, target, out in zip(
                first.targets, self.targets, (self.out, self.unweighted_sum)
            )
            if out
        ]

    def _widened(self, is_long: bool) -> Self:
        wide = {"float": FLOAT64, "complex": COMPLEX128}.get(self.sum.kind)
        if not (is_long and wide):
            return self
        return self._replace(sum=wide, width=_width(self.big[0].dtype, wide.size))


class Stages(NamedTuple):
    """Launches, and problems that are still to be planned, with the scratch between them."""

    steps: list[Launch | KernelProblem]
    scratch: dict[str, int]


def _width(terms: DType, sum_bytes: int) -> int:
    return max(min(VECTOR_BYTES // terms.size, _MOST_SUM_BYTES // sum_bytes), 1)


def _writable_width(axes: Axes, width: int, dtype: DType) -> int:
    """Long rows that start anywhere can be loaded in shifted vectors, but not stored in them.

    Half types then take over twice as long. In float32, single elements take a quarter longer.
    """
    inner, *outer = axes
    if inner.extent < _LEAST_ALIGNED_VECTORS * width:
        return width
    tiles = [inner.period] if _LEAST_ALIGNED_VECTORS * width <= inner.period < inner.extent else []
    aligned = math.gcd(width, *tiles, *[axis.strides[2] for axis in outer])
    return width if aligned == 1 and dtype.size >= 4 else aligned


def _without_terms(axes: Axes) -> Axes:
    """For an empty gradient: every output is a sum over one axis of extent 0."""
    nowhere = (0,) * len(axes[0].strides)
    kept = [Axis(axis.period, axis.period, 0, nowhere, axis.small_stride) for axis in axes]
    return *simplify(kept, len(nowhere)), Axis(0, 1, 0, nowhere, 0)


def _ascending(
    axes: Axes, big: tuple[Operand, ...], out: Operand
) -> tuple[Axes, tuple[Operand, ...], Operand]:
    """Takes each axis of negative stride from its other end, and the result's to match."""
    turned = []
    for axis in axes:
        extent, period, shift, strides, small_stride, mode, stretch = axis
        if axis.stride < 0:
            big = tuple(a._replace(start=a.start + (extent - 1) * s) for a, s in zip(big, strides))
            out = out._replace(start=out.start + (period - 1) * small_stride)
            backwards = tuple(-stride for stride in strides)
            shift = period * stretch - extent - shift
            axis = Axis(extent, period, shift, backwards, -small_stride, mode, stretch).canonical()
        turned.append(axis)
    return tuple(turned), big, out

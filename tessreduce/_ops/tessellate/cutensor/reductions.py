"""Describes a call of `cutensorReduce` as plain data, and splits those that cuTENSOR can't run."""

import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple, Self

from tessreduce._core.dtypes import DType
from tessreduce._core.layout import VECTOR_BYTES
from tessreduce._core.program import Summary

from ..axes import Axes
from ..regions import regions


class Mode(NamedTuple):
    """An index of the einsum. It is summed if `out_stride` is 0, and broadcast if `stride` is."""

    extent: int
    stride: int
    out_stride: int


class Pointer(NamedTuple):
    """The address of element `start` of a named array, whose own `misalignment` is in bytes."""

    array: str
    misalignment: int = 0
    start: int = 0

    def plus(self, elements: int) -> Self:
        return self._replace(start=self.start + elements)

    def alignment(self, dtype: DType) -> int:
        return math.gcd(self.misalignment + self.start * dtype.size, VECTOR_BYTES)


DISTINCT = Pointer("distinct")
"""Scratch that holds each distinct sum of a broadcast input once."""


class Reduction(NamedTuple):
    dtype: DType
    source: Pointer
    target: Pointer
    adds: bool  # It accumulates into the target, rather than overwriting it.
    modes: tuple[Mode, ...] = ()
    scale: int = 1

    @property
    def broadcasts(self) -> bool:
        """A runnable step that broadcasts sums nothing, and is an elementwise call."""
        return not all(mode.stride for mode in self.modes)

    @property
    def target_size(self) -> int:
        """The number of elements in the target's array, up to the last one written."""
        return self.target.start + sum((m.extent - 1) * m.out_stride for m in self.modes) + 1

    def summary(self) -> Summary:
        modes = [f"{m.extent:,}" if m.out_stride else f"({m.extent:,})" for m in self.modes[::-1]]
        read = math.prod(mode.extent for mode in self.modes if mode.stride)
        written = math.prod(mode.extent for mode in self.modes if mode.out_stride)
        extents, nbytes = " x ".join(modes) or "1", (read + written) * self.dtype.size
        if self.broadcasts:
            return Summary("cutensorElementwise", f"{extents}, broadcasting", nbytes)
        return Summary("cutensorReduce", f"{extents}, summing the bracketed modes", nbytes)

    def over(self, axes: Axes) -> Iterator[Self]:
        """Yield a reduction for each combination of the axes' regions."""
        for chosen in product(*map(regions, axes)):
            source, target, modes = self.source, self.target, []
            for axis, region in zip(axes, chosen):
                source = source.plus(region.start * axis.stride)
                target = target.plus(region.src_start * axis.small_stride)
                modes.append(Mode(region.length, axis.stride, axis.small_stride))
                modes.append(Mode(region.tiles, axis.period * axis.stride, 0))
            adds = self.adds or any(region.revisits for region in chosen)
            whole = type(self)(self.dtype, source, target, adds, (*modes,))
            for step in whole._without_zero_strides():
                yield from step.runnable()

    def _without_zero_strides(self) -> Iterator[Self]:
        """cuTENSOR takes no zero stride. A broadcast mode that is summed becomes a factor.
        One that is kept becomes a copy, after the other modes have been summed."""
        scale = math.prod(m.extent for m in self.modes if not (m.stride or m.out_stride))
        modes = tuple(m for m in self.modes if m.extent > 1 and (m.stride or m.out_stride))
        step = self._replace(modes=modes, scale=scale)
        if not step.broadcasts or all(mode.out_stride for mode in modes):
            yield step
            return
        summing, copying, size = [], [], 1
        for mode in modes:
            stride = size if mode.stride and mode.out_stride else 0
            size *= mode.extent if stride else 1
            summing += [mode._replace(out_stride=stride)] if mode.stride else []
            copying += [mode._replace(stride=stride)] if mode.out_stride else []
        yield step._replace(target=DISTINCT, adds=False, modes=(*summing,))
        yield self._replace(source=DISTINCT, modes=(*copying,))

    def runnable(self) -> Iterator[Self]:
        """Yield the same work as reductions that cuTENSOR neither refuses nor faults on."""
        if cut := self._too_long() or self._misaligned():
            index, longest = cut
            for first in range(0, self.modes[index].extent, longest):
                yield from self._slice(index, first, longest).runnable()
        else:
            yield self._replace(modes=tuple(mode for mode in self.modes if mode.extent > 1))

    def _too_long(self) -> tuple[int, int] | None:
        """Return a mode to cut, and to what length. cuTENSOR supports no extent past 2^32."""
        return next(((i, 2**30) for i, mode in enumerate(self.modes) if mode.extent >= 2**31), None)

    def _misaligned(self) -> tuple[int, int] | None:
        """Return a mode to cut, and to what length, if a misaligned vector load would fault.

        cuTENSOR chooses a vector width from extents and strides, whatever alignment is declared.
        An odd extent keeps it to single elements.
        """
        modes = {index: mode for index, mode in enumerate(self.modes) if mode.extent > 1}
        for pointer, strides in (
            (self.source, {index: mode.stride for index, mode in modes.items()}),
            (self.target, {index: mode.out_stride for index, mode in modes.items()}),
        ):
            unit = next((index for index, stride in strides.items() if stride == 1), None)
            if unit is not None:
                steps = (strides | {unit: modes[unit].extent}).values()
                width = math.gcd(VECTOR_BYTES // self.dtype.size, *steps)
                if pointer.alignment(self.dtype) < width * self.dtype.size:
                    return unit, modes[unit].extent - 1
        return None

    def _slice(self, index: int, first: int, most: int) -> Self:
        mode, modes = self.modes[index], list(self.modes)
        modes[index] = mode._replace(extent=min(most, mode.extent - first))
        return self._replace(
            source=self.source.plus(first * mode.stride),
            target=self.target.plus(first * mode.out_stride),
            adds=self.adds or (first > 0 and mode.out_stride == 0),
            modes=tuple(modes),
        )

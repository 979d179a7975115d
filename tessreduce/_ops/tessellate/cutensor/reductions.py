"""One call of `cutensorReduce` as plain data, and how to cut those that cuTENSOR can't run."""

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
    """To the element at offset `start` in a named array."""

    array: str
    misalignment: int = 0
    """Of the array, in bytes."""
    start: int = 0

    def plus(self, elements: int) -> Self:
        return self._replace(start=self.start + elements)

    def alignment(self, dtype: DType) -> int:
        return math.gcd(self.misalignment + self.start * dtype.size, VECTOR_BYTES)


DISTINCT = Pointer("distinct")
"""Scratch for the sums of a broadcast source, each once."""


class Reduction(NamedTuple):
    dtype: DType
    source: Pointer
    target: Pointer
    adds: bool
    """To what the target holds."""
    modes: tuple[Mode, ...] = ()
    scale: int = 1

    @property
    def broadcasts(self) -> bool:
        """If a runnable one does, it sums nothing, and is one of cuTENSOR's elementwise calls."""
        return not all(mode.stride for mode in self.modes)

    @property
    def target_size(self) -> int:
        """The elements from the start of the target's array to the last one written."""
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
        """Covers `axes`, with a reduction for each choice of a region from every one."""
        for chosen in product(*map(regions, axes)):
            source, target, modes = self.source, self.target, []
            for axis, region in zip(axes, chosen):
                source = source.plus(region.start * axis.stride)
                target = target.plus(region.src_start * axis.small_stride)
                modes.append(Mode(region.length, axis.stride, axis.small_stride))
                modes.append(Mode(region.tiles, axis.period * axis.stride, 0))
            adds = self.adds or any(region.revisits for region in chosen)
            for step in type(self)(self.dtype, source, target, adds, (*modes,))._unbroadcast():
                yield from step.runnable()

    def _unbroadcast(self) -> Iterator[Self]:
        """cuTENSOR takes no zero stride. Summed, such a mode is a factor. Kept, it is copied along
        once the other modes have been summed."""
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
        """The same work, in reductions that cuTENSOR neither refuses nor faults on."""
        if cut := self._too_long() or self._misaligned():
            index, longest = cut
            for first in range(0, self.modes[index].extent, longest):
                yield from self._slice(index, first, longest).runnable()
        else:
            yield self._replace(modes=tuple(mode for mode in self.modes if mode.extent > 1))

    def _too_long(self) -> tuple[int, int] | None:
        """A mode to cut, and to what length. cuTENSOR does not support an extent past 2^32."""
        return next(((i, 2**30) for i, mode in enumerate(self.modes) if mode.extent >= 2**31), None)

    def _misaligned(self) -> tuple[int, int] | None:
        """The same where cuTENSOR would take a vector from a misaligned address, and fault.

        It chooses a vector width from extents and strides, whatever alignment is declared. An odd
        extent keeps it to single elements.
        """
        modes = {index: mode for index, mode in enumerate(self.modes) if mode.extent > 1}
        for pointer, strides in (
            (self.source, {index: mode.stride for index, mode in modes.items()}),
            (self.target, {index: mode.out_stride for index, mode in modes.items()}),
        ):
            if (
                unit := next((i for i, stride in strides.items() if stride == 1), None)
            ) is not None:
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

"""A resize as the kernels see it: real numbers or bits, on as few axes as the strides allow."""

import struct
from typing import Any, NamedTuple, Self

from tessreduce._core.dtypes import DTYPES, DType, accumulator, unsigned
from tessreduce._core.layout import VECTOR_BYTES, ceil_div, dense_strides
from tessreduce._core.variables import greatest, one_step
from tessreduce._runtime.cuda.launch import Launch, Variant
from tessreduce._runtime.cuda.params import Struct

from ..problems import Resize
from ..taps import Filter, Resampling
from ..tuning import Tuning


class Axis(NamedTuple):
    inputs: int
    outputs: int
    x_stride: int
    out_stride: int
    resampling: Resampling | None = None

    @property
    def ratio(self) -> float:
        return self.inputs / self.outputs


ABSENT = Axis(1, 1, 0, 0)


class Gather(NamedTuple):
    problem: Resize
    axes: list[Axis]
    """They are in `out`'s memory order, and the first is not resized."""
    input: DType
    output: DType

    @classmethod
    def of(cls, problem: Resize) -> Self:
        """The weights are real, so the two parts of a complex number are one more axis."""
        x, out = problem.x, problem.out
        input, output = (_element(each.dtype, problem.only_copies) for each in (x, out))
        parts = x.dtype.size // input.size
        rows = zip(x.shape, out.shape, x.strides, out.strides, range(-len(x.shape), 0))
        axes = [
            Axis(n, m, a * parts, b * parts, problem.resamplings.get(i)) for n, m, a, b, i in rows
        ]
        axes.sort(key=lambda axis: (-axis.out_stride, axis.outputs == 1, -abs(axis.x_stride)))
        return cls(problem, _merged([*axes, Axis(parts, parts, 1, 1)]), input, output)

    @property
    def value(self) -> DType:
        """The arithmetic is in this dtype."""
        return self.input if self.problem.only_copies else accumulator(self.input)

    @property
    def is_dense(self) -> bool:
        """Return whether `x` has no gaps, and the memory order of `out`."""
        strides = dense_strides([axis.inputs for axis in self.axes])
        return all(a.x_stride == stride or a.inputs == 1 for a, stride in zip(self.axes, strides))

    @property
    def longest_window(self) -> int:
        return greatest(1, *[self.window(axis) for axis in self.axes])

    def window(self, axis: Axis, group: int = 1, run: int = 1) -> int:
        """Return the most inputs of a group of outputs, from a multiple of `run` on."""
        if not axis.resampling:
            return group
        return axis.resampling.most_inputs(group, self.problem.is_adjoint, run)

    def launch(
        self, kernel: str, reach: int, tuning: Tuning, constants: dict[str, Any], **settings: Any
    ) -> Launch:
        """`reach` bounds the offsets that the kernel computes as an `Index`."""
        problem = self.problem
        longest = greatest(*[n for axis in self.axes for n in (axis.inputs, axis.outputs)])
        is_small = reach < tuning.int32_offset_limit and longest < tuning.int32_extent_limit
        common = {
            "Input": self.input,
            "Output": self.output,
            "Value": self.value,
            "Weight": problem.weight,
            "MODE": f"Mode::{problem.filter.mode.replace('-', '_')}",
            "ANTIALIAS": problem.filter.antialias,
            "IS_ADJOINT": problem.is_adjoint,
            "IS_FLOAT": self.value.kind == "float",
            "THREADS": tuning.block_size,
        }
        package = __name__.rpartition(".")[0]
        return Launch(
            Variant(package, kernel, 32 if is_small else 64, (*(common | constants).items(),)),
            arrays={"x": "x", "out": "out"},
            bytes_read=problem.x.nbytes,
            bytes_written=problem.out.nbytes,
            **settings,
        )


def evenly(extent: int, most: int) -> int:
    """Return the size that cuts `extent` into the fewest even parts of at most `most`, or of 1."""
    return ceil_div(extent, ceil_div(extent, greatest(most, 1)))


def resampling_params(axis: Resampling | None) -> Struct:
    axis = axis or Resampling(1, 1, 1.0, Filter("area"))
    numbers = {
        "start": axis.start,
        "step": axis.step,
        "inverse_step": 1 / axis.step if axis.step else 0,
        "reach": axis.reach,
        "width": axis.width,
        "inverse_width": 1 / axis.width,
    }
    params = Struct(sources=axis.sources, samples=axis.samples)
    for name, number in numbers.items():
        params[name] = Struct(high=_word(number, 0), low=_word(number, 1))
    return params


@one_step
def _word(number: float, index: int) -> int:
    """Return the high half of a float64's bits for an index of 0, or else the low half."""
    word: int = struct.unpack(">ii", struct.pack(">d", number))[index]
    return word


def _element(dtype: DType, only_copies: bool) -> DType:
    if only_copies:
        return unsigned(min(dtype.size, VECTOR_BYTES // 2))
    return DTYPES[f"float{dtype.size * 4}"] if dtype.kind == "complex" else dtype


def _merged(axes: list[Axis]) -> list[Axis]:
    """Join neighbours that are not resized, and put an axis of one element first if need be."""
    merged = [ABSENT]
    for axis in (axis for axis in axes if axis.resampling or axis.outputs > 1):
        outer, extent = merged[-1], axis.outputs
        spans = axis.x_stride * extent, axis.out_stride * extent
        steps_over = (outer.x_stride, outer.out_stride) == spans
        if not (outer.resampling or axis.resampling) and (steps_over or outer.outputs == 1):
            merged[-1] = axis._replace(inputs=outer.inputs * extent, outputs=outer.outputs * extent)
        else:
            merged.append(axis)
    return merged

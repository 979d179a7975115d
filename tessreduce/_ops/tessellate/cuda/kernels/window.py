"""Windows: the outputs that a group of threads sums together, in the rows and columns kernels."""

import math
from enum import Enum
from typing import NamedTuple

from tessreduce._core.layout import ceil_div, round_up

from ...axes import Axes, unit_axis
from ...axis import Axis
from .reduce import MOST_THREADS
from .sum_problem import KernelProblem
from .terms import Loader, Unroll, fullest

_LONG_ROW_VECTORS = 56  # A longer row fills 8 loads of several lanes.

# Where `grad_x` is written beside the sum. Each with the most that another value costs on an H200.
_WRITTEN_BYTES = 128  # Windows of columns are whole cache lines. 32: +6%. 16: +9%.
_STEP_BYTES = 32  # Of `grad`, that a thread has in flight. 64: +4% in columns, +25% in short rows.
_LONG_STEP_BYTES = 64  # The same in long, aligned rows. 32: +7%.


class Kind(Enum):
    """`columns.cu` has an example of each of the last three."""

    ROW = "one output of the rows kernel, whose terms lie in vectors along the inner axis"
    SCALARS = "the same with terms that are loaded one by one, which fits any problem"
    VECTOR = "a vector of outputs of the rows kernel"
    SLICE = "an even share of a wide period"
    PERIODS = "several tiles of a narrow period"
    RUNS = "all of a short inner axis, at several positions of the next one, which continues it"


class Window:
    """`runs` runs of the inner axis, side by side along `across`, each summed as `run` is."""

    def __init__(
        self, kind: Kind, axes: Axes, width: int, run: Axis, runs: int, across: Axis
    ) -> None:
        self.kind, self.width, self.run, self.runs, self.across = kind, width, run, runs, across
        self.kernel = "rows" if kind in (Kind.ROW, Kind.SCALARS, Kind.VECTOR) else "columns"
        self.axes = axes
        """The problem's, as the kernel is given them."""
        self.positions, self.outputs = runs * run.extent, runs * run.period
        self.vectors = ceil_div(self.positions, width)
        self.counts = [ceil_div(across.period, runs), *[axis.period for axis in axes[1:]]]
        self.count = math.prod(self.counts)
        """How many such windows cover the result, along each axis and in all."""


class TileLoop(NamedTuple):
    """The loop over a window's tiles, whose `steps` its lanes share out."""

    window: Window
    loader: Loader
    unroll: Unroll
    steps: int


def window_of(problem: KernelProblem, kind: Kind, width: int, wanted: int = 0) -> Window:
    """In vectors of that width. For columns, the nearest to the `wanted` positions."""
    (inner, *outer), unit = problem.axes, unit_axis(len(problem.big))
    if kind is Kind.SCALARS:
        return Window(kind, problem.axes, 1, unit, 1, inner)
    if kind is Kind.VECTOR:
        return Window(kind, problem.axes, width, unit, width, inner)
    if kind is Kind.ROW:
        axes = inner._replace(period=width), *outer
        return Window(kind, axes, width, unit._replace(extent=width), 1, inner)
    grain = max(width, _WRITTEN_BYTES // problem.big[-1].dtype.size) if problem.src else width
    if kind is Kind.SLICE:
        positions = round_up(evenly(inner.period, wanted), grain)
        positions = min(positions, round_up(inner.period, width))
        return Window(kind, problem.axes, width, unit, positions, inner)
    if kind is Kind.PERIODS:
        wide = inner.period * _repeats(inner.period, min(wanted, inner.extent), width, grain)
        axes = inner._replace(period=wide), *outer
        return Window(kind, axes, width, inner._replace(extent=wide), 1, unit)
    across = outer.pop(0)
    runs = min(_repeats(inner.extent, wanted, width, grain), across.period)
    both = Axis(across.extent * inner.extent, across.period * inner.extent, 0, inner.strides, 0)
    return Window(kind, (both, *outer), width, inner, runs, across)


def tile_loop(problem: KernelProblem, window: Window) -> TileLoop:
    """It is unrolled on the axis whose tiles leave the fewest loads empty."""
    counts = [axis.tiles for axis in window.axes]
    is_full_row = window.kind is Kind.ROW and window.width == problem.width
    peels = is_full_row and counts[0] >= window.width and problem.can_peel
    loader = Loader(problem, window.axes, window.width, window.positions, peels=peels)
    loads = loader.loads_fitting(_most_loads(problem, window, counts, peels))
    index = 0 if peels else fullest(counts, loads)
    counts[index] = ceil_div(counts[index], loads)
    if peels:  # `Ends` needs at least so many steps, each within the row.
        counts[0] = max(counts[0], window.width // 2)
    unroll = Unroll(index, loads, counts[index] * window.axes[index].period)
    return TileLoop(window, loader, unroll, math.prod(counts))


def spread_over(loop: TileLoop, lanes: int) -> TileLoop:
    """With more steps of fewer loads, if that gives more of so many lanes one step each."""
    window, loader, unroll, steps = loop
    axis = window.axes[unroll.axis]
    others = steps // (unroll.step // axis.period)
    count = min(lanes // others, axis.tiles)
    if count * others <= steps:
        return loop
    return TileLoop(window, loader, unroll._replace(step=count * axis.period), count * others)


def _most_loads(problem: KernelProblem, window: Window, tiles: list[int], peels: bool) -> int:
    """Fewer where most would be empty, or would leave too few lanes to read side by side."""
    is_row, nbytes = window.kind is Kind.ROW, window.width * problem.big[0].dtype.size
    is_long = tiles[0] > _LONG_ROW_VECTORS
    if problem.src:
        is_roomy = window.kind is Kind.SCALARS or (is_row and is_long and not peels)
        return min(max((_LONG_STEP_BYTES if is_roomy else _STEP_BYTES) // nbytes, 2), 8)
    if is_row and problem.inner.stride != 1:
        return 4
    if is_row and not is_long and (peels or fullest(tiles, 8) == 0):
        return 8 if nbytes < 8 else 4
    return 4 if window.kind is Kind.VECTOR and math.prod(tiles) <= 4 else 8


def evenly(items: int, most: int) -> int:
    """The size of the fewest equal groups that hold at most `most` items each."""
    return ceil_div(items, ceil_div(items, most))


def _repeats(length: int, wanted: int, width: int, grain: int) -> int:
    """How many runs of `length` come near `wanted` positions, in whole grains or else in whole
    vectors if a block can."""
    steps = [each // math.gcd(length, each) for each in (grain, width)]
    step = next((each for each in steps if each * length <= MOST_THREADS * width // 2), 1)
    return max(wanted // length // step, 1) * step

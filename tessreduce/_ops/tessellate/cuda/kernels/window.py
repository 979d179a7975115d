"""Lays out windows for the rows and columns kernels.

A *window* is the outputs that one group of threads sums together.
"""

import math
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from tessreduce._core.layout import ceil_div, round_up
from tessreduce._core.variables import gcd
from tessreduce._runtime.cuda.hardware import MAX_THREADS

from ...axes import Axes, unit_axis
from ...axis import Axis
from ...tuning import Tuning
from .sum_problem import KernelProblem
from .terms import Loader, Unroll, fullest


class Kind(Enum):
    ROW = "one output of the rows kernel, whose terms lie in vectors along the inner axis"
    SCALARS = "one output of the rows kernel, whose terms are loaded one by one"
    VECTOR = "a vector of outputs of the rows kernel"
    SLICE = "an even share of a wide period"  # `columns.cu` has examples of these three.
    PERIODS = "several tiles of a narrow period"
    RUNS = "all of a short inner axis, at several positions of the next one, which continues it"


@dataclass(eq=False)
class Window:
    kind: Kind
    axes: Axes  # These are the problem's axes, as the kernel is given them.
    width: int
    run: Axis  # It says how one run of the inner axis is summed.
    runs: int  # This many runs lie side by side along `across`.
    across: Axis

    def __post_init__(self) -> None:
        self.kernel = "rows" if self.kind in (Kind.ROW, Kind.SCALARS, Kind.VECTOR) else "columns"
        self.positions, self.outputs = self.runs * self.run.extent, self.runs * self.run.period
        self.vectors = ceil_div(self.positions, self.width)
        self.counts = [ceil_div(self.across.period, self.runs), *[a.period for a in self.axes[1:]]]
        self.count = math.prod(self.counts)  # This many windows cover the result.


class TileLoop(NamedTuple):
    window: Window
    loader: Loader
    unroll: Unroll
    steps: int  # The threads of a group divide these steps over the window's tiles between them.

    @property
    def tuning(self) -> Tuning:
        return self.loader.problem.tuning


def window_of(problem: KernelProblem, kind: Kind, width: int, wanted: int = 0) -> Window:
    """A window of columns comes as near as it can to the `wanted` positions."""
    (inner, *outer), unit = problem.axes, unit_axis(len(problem.big))
    if kind is Kind.SCALARS:
        return Window(kind, problem.axes, 1, unit, 1, inner)
    if kind is Kind.VECTOR:
        return Window(kind, problem.axes, width, unit, width, inner)
    if kind is Kind.ROW:
        axes = inner._replace(period=width), *outer
        return Window(kind, axes, width, unit._replace(extent=width), 1, inner)
    written = problem.tuning.grad_x_window_bytes // problem.big[-1].dtype.size
    grain = max(width, written) if problem.src else width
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
    """Unroll the loop on the axis whose tiles leave the fewest loads empty."""
    counts = [axis.tiles for axis in window.axes]
    is_full_row = window.kind is Kind.ROW and window.width == problem.width
    peels = is_full_row and counts[0] >= window.width and problem.can_peel
    loader = Loader(problem, window.axes, window.width, window.positions, peels=peels)
    loads = loader.loads_fitting(_max_loads(problem, window, counts, peels))
    index = 0 if peels else fullest(counts, loads)
    counts[index] = ceil_div(counts[index], loads)
    if peels:  # `RowEnds` needs at least this many steps, each within the row.
        counts[0] = max(counts[0], window.width // 2)
    unroll = Unroll(index, loads, counts[index] * window.axes[index].period)
    return TileLoop(window, loader, unroll, math.prod(counts))


def spread_over(loop: TileLoop, threads: int) -> TileLoop:
    """Take more steps of fewer loads, if that gives more of the `threads` one step each."""
    window, loader, unroll, steps = loop
    axis = window.axes[unroll.axis]
    others = steps // (unroll.step // axis.period)
    count = min(threads // others, axis.tiles)
    if count * others <= steps:
        return loop
    return TileLoop(window, loader, unroll._replace(step=count * axis.period), count * others)


def _max_loads(problem: KernelProblem, window: Window, tiles: list[int], peels: bool) -> int:
    """Allow fewer loads where most would be empty, or would leave too few threads to coalesce."""
    is_row, nbytes = window.kind is Kind.ROW, window.width * problem.term_bytes
    tuning = problem.tuning
    few, most, is_long = tuning.few_loads, tuning.max_loads, tiles[0] > tuning.long_row_vectors
    if problem.src:
        is_roomy = window.kind is Kind.SCALARS or (is_row and is_long and not peels)
        in_flight = tuning.grad_x_long_load_bytes if is_roomy else tuning.grad_x_load_bytes
        return min(max(in_flight // nbytes, 2), most)
    if is_row and problem.inner.stride != 1:
        return few
    if is_row and not is_long and (peels or fullest(tiles, most) == 0):
        return most if nbytes < 8 else few
    return few if window.kind is Kind.VECTOR and math.prod(tiles) <= few else most


def evenly(items: int, most: int) -> int:
    """Return the size of the fewest equal groups that hold at most `most` items each."""
    return ceil_div(items, ceil_div(items, most))


def _repeats(length: int, wanted: int, width: int, grain: int) -> int:
    """Return how many runs of `length` come near `wanted` positions. They make a multiple of
    `grain`, or else of `width`, if that fits half a block."""
    steps = [each // gcd(length, each) for each in (grain, width)]
    step = next((each for each in steps if each * length <= MAX_THREADS * width // 2), 1)
    return max(wanted // length // step, 1) * step

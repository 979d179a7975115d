"""Windows: the outputs that a group of threads sums together, in the rows and columns kernels."""

import math
from enum import Enum
from typing import NamedTuple

from ...._core.axes import Axes, small_size, unit_axis
from ...._core.axis import Axis
from ...._core.layout import ceil_div, round_up
from .problem import KernelProblem
from .reduce import MOST_THREADS
from .terms import Loader, Unroll, fullest

# Where `grad_x` is written beside the sum. Each with the most that another value costs on an H200.
_WRITTEN_BYTES = 128  # Windows of columns are whole cache lines. 32: +6%. 16: +9%.
_COLUMN_BYTES = 32  # Of `grad`, that a thread of columns has in flight. 64: +4%.
_ROW_BYTES = 64  # The same in rows. 32: +13%.
_SHORT_ROW_VECTORS = 64  # With over 2 loads, too few lanes store such a row together: +25%.


class Kind(Enum):
    """`columns.cu` has an example of each of the last three."""

    ROW = "one output of the rows kernel, whose terms lie in vectors along the inner axis"
    SCALARS = "the same with terms that are loaded one by one, which fits any problem"
    SLICE = "an even share of a wide period"
    PERIODS = "several tiles of a narrow period"
    RUNS = "all of a short inner axis, at several positions of the next one, which continues it"


class Window:
    """`runs` runs of the inner axis, side by side along `across`, each summed as `run` is."""

    def __init__(
        self, kernel: str, axes: Axes, width: int, run: Axis, runs: int, across: Axis
    ) -> None:
        self.kernel, self.width, self.run, self.runs, self.across = kernel, width, run, runs, across
        self.axes = axes
        """The problem's, as the kernel is given them."""
        self.vectors = ceil_div(runs * run.extent, width)
        self.outputs = runs * run.period
        self.count = ceil_div(across.period, runs) * small_size(axes[1:])
        """How many such windows cover the result."""


class TileLoop(NamedTuple):
    """The loop over a window's tiles, whose `steps` its lanes share out."""

    window: Window
    loader: Loader
    unroll: Unroll
    steps: int


def window_of(problem: KernelProblem, kind: Kind, vectors: int) -> Window:
    """For columns, the nearest to so many vectors."""
    (inner, *outer), width, unit = problem.axes, problem.width, unit_axis(len(problem.big))
    if kind is Kind.SCALARS:
        return Window("rows", problem.axes, 1, unit, 1, inner)
    if kind is Kind.ROW:
        axes = inner._replace(period=width), *outer
        return Window("rows", axes, width, unit._replace(extent=width), 1, inner)
    grain = max(width, _WRITTEN_BYTES // problem.big[-1].dtype.size) if problem.src else width
    if kind is Kind.SLICE:
        positions = round_up(evenly(inner.period, vectors * width), grain)
        positions = min(positions, round_up(inner.period, width))
        return Window("columns", problem.axes, width, unit, positions, inner)
    if kind is Kind.PERIODS:
        wide = inner.period * _repeats(
            inner.period, min(vectors * width, inner.extent), width, grain
        )
        axes = inner._replace(period=wide), *outer
        return Window("columns", axes, width, inner._replace(extent=wide), 1, unit)
    across = outer.pop(0)
    runs = min(_repeats(inner.extent, vectors * width, width, grain), across.period)
    both = Axis(across.extent * inner.extent, across.period * inner.extent, 0, inner.strides, 0)
    return Window("columns", (both, *outer), width, inner, runs, across)


def tile_loop(problem: KernelProblem, window: Window) -> TileLoop:
    """It is unrolled on the axis whose tiles leave the fewest loads empty."""
    loader = Loader(problem, window.axes, window.width, window.runs * window.run.extent)
    counts = [axis.tiles for axis in window.axes]
    loads = loader.loads_fitting(_most_loads(problem, window, counts))
    index = fullest(counts, loads)
    counts[index] = ceil_div(counts[index], loads)
    unroll = Unroll(index, loads, counts[index] * window.axes[index].period)
    return TileLoop(window, loader, unroll, math.prod(counts))


def _most_loads(problem: KernelProblem, window: Window, tiles: list[int]) -> int:
    """Columns are up to 10% faster with 8 vectors than with 4. Rows are not, and waste more."""
    has_rows = window.kernel == "rows" and window.width > 1
    if not problem.src:
        return 4 if has_rows else 8
    if has_rows and math.prod(tiles) == tiles[0] <= _SHORT_ROW_VECTORS:
        return 2
    nbytes = _ROW_BYTES if window.kernel == "rows" else _COLUMN_BYTES
    return min(max(nbytes // (window.width * problem.big[0].dtype.size), 2), 8)


def evenly(items: int, most: int) -> int:
    """The size of the fewest equal groups that hold at most `most` items each."""
    return ceil_div(items, ceil_div(items, most))


def _repeats(length: int, wanted: int, width: int, grain: int) -> int:
    """How many runs of `length` come near `wanted` positions, in whole grains or else in whole
    vectors if a block can."""
    steps = [each // math.gcd(length, each) for each in (grain, width)]
    step = next((each for each in steps if each * length <= MOST_THREADS * width // 2), 1)
    return max(wanted // length // step, 1) * step

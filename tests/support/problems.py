"""Problems as plain data, and how to draw random ones from a `random.Random`."""

import math
import zlib
from dataclasses import dataclass, field, replace

from hypothesis import given, note, seed, settings
from hypothesis import strategies as st

from .host import Layout
from .oracle import axes_to_tile, layer_shape

LARGE = (200_000, 3_000_000)
"""Sizes at which sums are split between blocks."""

AXIS_KINDS = ("kept", "kept", "summed", "summed", "tiled", "tiled", "ragged", "ragged", "cropped")
MODES = ("wrap", "reflect", "symmetric", "edge", "constant")


@dataclass(frozen=True)
class Problem:
    """A big array of `shape` and `dtype`, and a source that tiles it."""

    shape: tuple[int, ...]
    src_dims: tuple[int, ...]
    batch_dims: int = 0
    offset: int | tuple[int, ...] | None = None
    dtype: str = "float32"
    layout: Layout = field(default_factory=Layout)
    src_layout: Layout = field(default_factory=Layout)
    result_dtype: str | None = None
    out: bool = False
    accumulate: bool = False
    weight_shape: tuple[int, ...] | None = None
    weight_dtype: str | None = None
    weight_layout: Layout = field(default_factory=Layout)
    mode: str | tuple[str, ...] = "wrap"
    stretch: int | tuple[int, ...] = 1

    @property
    def src_shape(self):
        return self.shape[: self.batch_dims] + self.src_dims

    @property
    def dims(self):
        return self.shape[self.batch_dims :]

    @property
    def tiling(self):
        """The keywords that `forward`, `backward` and the oracle share."""
        formula = self._offset_and_stretch(self.dims, self.src_dims)
        return {"batch_dims": self.batch_dims, "mode": self.mode, **formula}

    def layer_options(self, x_shape):
        """The keywords that `add`, `multiply` and the oracle share. Layers have no batch axes."""
        shape = layer_shape(x_shape, self.src_shape, self.stretch)
        tiled_axes = axes_to_tile(x_shape, self.src_shape, stretch=self.stretch)
        return {"tiled_axes": tiled_axes, **self._offset_and_stretch(shape, self.src_shape)}

    def _offset_and_stretch(self, dims, src_dims):
        """One integer for all axes becomes a tuple where tessreduce would refuse it."""
        formula = {"offset": self.offset, "stretch": self.stretch}
        if mixes_equal_and_unequal_axes(dims, src_dims):
            for name, value in formula.items():
                if isinstance(value, int) and value != getattr(Problem, name):
                    formula[name] = (value,) * len(src_dims)
        return formula


def mixes_equal_and_unequal_axes(dims, src_dims):
    """Whether one integer for `offset` or `stretch` is too unclear for these shapes."""
    pairs = list(zip(reversed(dims), reversed(src_dims)))
    return any(a == b > 1 for a, b in pairs) and any(a != b for a, b in pairs)


EACH_ACCESS_PATTERN = (
    Problem((6, 4104), (6, 1)),
    Problem((515, 72), (72,)),
    Problem((9, 37, 29), (9, 20, 17)),
)
"""Long rows, columns, and a few ragged terms for each output."""


def draw_problem(
    rng,
    *,
    sizes=(100, 50_000),
    ranks=(1, 4),
    kinds=AXIS_KINDS,
    dtypes=("float32",),
    empty=False,
    offset=False,
    strided=False,
    weight=False,
    out=False,
    accumulate=False,
    modes=(),
):
    """`sizes` bounds the number of elements: always from above, and roughly from below.

    With `modes`, the axes are padded in those, or stretched, or both.
    """
    size = 2 ** _uniform(rng, *map(math.log2, sizes))
    axes = _draw_axes(rng, size, rng.randint(*ranks), kinds)
    if empty:
        axis = rng.randrange(len(axes))
        axes[axis] = (0, rng.choice([0, 1, axes[axis][1]]))
    shape, periods = tuple(extent for extent, _ in axes), tuple(period for _, period in axes)
    batch_dims = rng.randint(0, _count_leading(extent == period for extent, period in axes))
    left_out = batch_dims
    if not batch_dims and all(period <= extent for extent, period in axes):
        left_out = rng.randint(0, _count_leading(period == 1 for period in periods))
    src_dims = periods[left_out:]
    src_rank = batch_dims + len(src_dims)
    weight_shape = draw_broadcastable(rng, shape) if weight else None
    problem = Problem(
        shape,
        src_dims,
        batch_dims,
        offset=_draw_offset(rng, src_dims) if offset else None,
        dtype=rng.choice(dtypes),
        layout=draw_layout(rng, len(shape)) if strided else Layout(),
        src_layout=draw_layout(rng, src_rank, broadcast=not out) if strided else Layout(),
        out=out,
        accumulate=accumulate,
        weight_shape=weight_shape,
        weight_layout=draw_layout(rng, len(weight_shape)) if weight and strided else Layout(),
    )
    return _with_formula(rng, problem, modes) if modes else problem


def _with_formula(rng, problem, modes):
    """Draws the source anew, with all of its axes."""
    axes = [draw_mapped_axis(rng, extent, modes) for extent in problem.dims]
    src_dims, offset, mode, stretch = zip(*axes) if axes else [()] * 4
    layout = problem.src_layout
    if layout.order:
        layout = draw_layout(rng, len(problem.shape), broadcast=not problem.out)
    formula = {"offset": offset, "mode": mode, "stretch": stretch}
    return replace(problem, src_dims=src_dims, src_layout=layout, **formula)


def draw_mapped_axis(rng, extent, modes=MODES):
    """A source's extent, an offset, a mode and a stretch."""
    kind = rng.choice(["kept", "summed", "padded", "padded", "padded", "blocks", "blocks", "any"])
    mode, most = rng.choice(modes), max(extent, 1)
    if kind in ("kept", "summed"):
        return most if kind == "kept" else 1, 0, "wrap", 1
    if kind == "padded":
        size = _draw_extent(rng, max(most - rng.choice([1, 2, 6, most // 2, most * 7 // 8]), 1))
        return size, -rng.choice([(most - size) // 2, rng.randint(0, most - size)]), mode, 1
    stretch = rng.choice([2, 2, 3, 4, 8, 32, rng.randint(1, most)])
    if kind == "blocks":
        divisors = [n for n in range(1, 130) if most % n == 0]
        stretch = rng.choice([stretch, rng.choice(divisors)])
        return -(-most // stretch), 0, mode, stretch
    stretch = rng.choice([1, 1, stretch, stretch, 2**70])
    size = max(int((2 * most / min(stretch, most)) ** _uniform(rng, 0, 1)), 1)
    return size, rng.choice([-1, -stretch, rng.randint(-most, most), -(2**70) - 1]), mode, stretch


def draw_layout(rng, rank, broadcast=True):
    """Each oddity is drawn apart from the others, so that each is often the only one."""
    order, steps, padding = list(range(rank)), [1] * rank, [0] * rank
    if rng.randrange(2):
        rng.shuffle(order)
    for step in (2, 3, -1, 0) if broadcast else (2, 3, -1):
        if rank and rng.randrange(4) == 3:
            steps[rng.randrange(rank)] *= step
    if rank and rng.randrange(3) == 2:
        padding[rng.randrange(rank)] = rng.choice([1, 3, 8])
    return Layout(tuple(order), tuple(steps), tuple(padding), rng.choice([0, 0, 1, 1, 2, 4]))


def draw_broadcastable(rng, shape):
    """A shape that broadcasts to `shape`."""
    if rng.randrange(3) == 0:
        return shape
    ones = tuple(rng.choice([extent, extent, 1]) for extent in shape)
    return ones[rng.randint(0, _count_leading(extent == 1 for extent in ones)) :]


def for_problems(target, check, *, share=1.0, **options):
    """Calls `check(target, problem)` on problems that Hypothesis draws with `options`.

    `share` scales the profile's number of examples. In a seeded profile all targets get the same
    problems, and so share compiled kernels.
    """
    if (target.framework, target.backend) == ("cupy", "array-api"):
        share /= 4  # CuPy compiles several kernels of its own for nearly every problem

    # Only a profile that shrinks needs Hypothesis's own draws, which favour tiny values.
    @given(st.randoms(use_true_random=settings.default.derandomize))
    @settings(max_examples=math.ceil(share * settings.default.max_examples) + 1)
    def run(rng):
        problem = draw_problem(rng, **options)
        note(problem)
        check(target, problem)

    if settings.default.derandomize:
        run = seed(zlib.crc32(repr(options).encode()))(run)
    run()


def _draw_axes(rng, size, rank, kinds):
    """An extent and a period for each axis. Neither's product exceeds `size`."""
    axes = []
    for left in range(rank, 0, -1):
        room = size if left == 1 else size ** (_uniform(rng, 0.2, 1.8) / left)
        axes.append(_draw_axis(rng, max(int(room), 1), rng.choice(kinds)))
        size /= max(axes[-1])
    rng.shuffle(axes)
    return axes


def _draw_axis(rng, room, kind):
    most = _draw_extent(rng, room)
    if kind == "kept":
        return most, most
    if kind == "summed":
        return most, 1
    if kind == "cropped":
        return rng.randint(1, max(most - 1, 1)), most
    period = _draw_extent(rng, max(int((room / 2) ** _uniform(rng, 0, 1)), min(room, 2)))
    if kind == "tiled":
        return room // period * period, period
    return max(most, period), period


def _draw_extent(rng, room):
    """Near `room`: a power of two, a multiple of a vector's width, or odd."""
    power_of_two = 1 << room.bit_length() - 1
    return rng.choice([room, power_of_two, room // 8 * 8 or room, room - 1 | 1])


def _draw_offset(rng, src_dims):
    def draw(period):
        return rng.choice([1, -1, 4, period, rng.randint(-3 * period, 3 * period), -(2**70) - 1])

    if rng.randrange(3) == 0:
        return draw(max(src_dims, default=1))
    return tuple(map(draw, src_dims[rng.randint(0, len(src_dims) // 2) :]))


def _uniform(rng, low, high):
    return low + (high - low) * rng.randint(0, 100) / 100


def _count_leading(flags):
    return [*flags, False].index(False)

"""Seeded calls of the public functions, and their exact results and gradients."""

import random
from dataclasses import dataclass

import tessreduce

from . import oracle
from .host import HALVES, Layout, rounded, small_integers
from .problems import AXIS_KINDS, MODES, draw_layout, draw_mapped_axis, draw_problem

LAYERS = ("add", "multiply", "affine")
FUNCTIONS = ("forward", "resize", "backward", "backward", "weighted", "multiply", *LAYERS)
"""Here "resize" is `pad` or `repeat` of a batch of images, and "weighted" is `backward` with a
weight. One more, "accumulate", is `backward` adding to its `out`, which has no gradient."""

KEYWORDS = {
    "add": ("offset", "stretch"),
    "multiply": ("offset", "stretch"),
    "affine": ("stretch",),
}
"""The parts of the formula that each layer takes. The other functions take all three."""

_DEFAULTS = {"offset": 0, "mode": "wrap", "stretch": 1}
_DTYPES = ("float32", "float32", "float32", "bfloat16", "bfloat16", "float16", "float64")


@dataclass(frozen=True)
class Operand:
    shape: tuple[int, ...]
    dtype: str
    layout: Layout
    needs_gradient: bool = False


@dataclass(frozen=True)
class Case:
    function: str
    big: tuple[int, ...]
    small: tuple[int, ...]
    formula: dict[str, tuple]
    operands: tuple[Operand, ...]
    result: Operand
    """Its layout is that of the incoming gradient."""
    tiled_axes: tuple[int, ...] = ()

    def __call__(self, first, *rest, backend="auto"):
        if self.function in LAYERS:
            layer = getattr(tessreduce, self.function)
            return layer(first, *rest, tiled_axes=self.tiled_axes, **self.formula)
        if self.function == "forward":
            return tessreduce.forward(first, self.big, **self.formula)
        if self.function == "resize" and any(self.formula["offset"]):
            return tessreduce.pad(first, self.widths, self.formula["mode"][-1])
        if self.function == "resize":
            return tessreduce.repeat(first, self.formula["stretch"][2:], (2, 3))
        adds = self.function == "accumulate"
        named = dict(zip(["out" if adds else "weight"], rest), accumulate=adds, backend=backend)
        return tessreduce.backward(first, self.small, **named, **self.formula)

    @property
    def widths(self):
        """Those of a pad, before and after each axis."""
        axes = zip(self.big, self.small, self.formula["offset"])
        return [(-offset, extent - period + offset) for extent, period, offset in axes]

    def arrays(self, negative_strides):
        """The operands, then the incoming gradient."""
        return [
            each.layout.store(small_integers(each.shape, each.dtype, seed), negative_strides)
            for seed, each in enumerate((*self.operands, self.result))
        ]

    def expected(self, arrays):
        """The result, then each gradient that is needed. Each is rounded once."""
        result, *gradients = self._exact(*map(oracle.widen, arrays))
        pairs = zip(gradients, self.operands)
        needed = [rounded(exact, each.dtype) for exact, each in pairs if each.needs_gradient]
        return [rounded(result, self.result.dtype), *needed]

    def _exact(self, *arrays):
        def up(small):
            return oracle.forward(small, self.big, **self.formula)

        def down(big, shape=self.small):
            return oracle.backward(big, shape, **self.formula)

        def unbroadcast(big, like):
            return oracle.backward(big, like.shape)

        match self.function, *arrays:
            case "forward" | "resize", src, dy:
                return up(src), down(dy)
            case "backward", grad, dy:
                return down(grad), up(dy)
            case "accumulate", grad, out, _:
                return (out + down(grad),)
            case "weighted", grad, weight, dy:
                return down(grad * weight), up(dy) * weight, unbroadcast(grad * up(dy), weight)
            case "add", x, src, dy:
                return x + up(src), unbroadcast(dy, x), down(dy)
            case "multiply", x, src, dy:
                return x * up(src), unbroadcast(dy * up(src), x), down(dy * x)
            case "affine", x, scale, shift, dy:
                for_x, for_shift = unbroadcast(dy * up(scale), x), down(dy, shift.shape)
                return x * up(scale) + up(shift), for_x, down(dy * x), for_shift


def draw_case(seed, functions, dtypes=_DTYPES, sizes=(500, 200_000)):
    rng = random.Random(seed)
    function, dtype = rng.choice(functions), rng.choice(dtypes)
    is_image = function == "resize"
    keywords = KEYWORDS.get(function, _DEFAULTS)
    axes = _draw_image(rng) if is_image else _draw_axes(rng, sizes, keywords)
    big, small, *parts = zip(*axes)
    formula = {name: part for name, part in zip(_DEFAULTS, parts) if name in keywords}

    # A layer's x may broadcast only along an axis where the source has the result's extent.
    may_broadcast = [function not in LAYERS or (n, 1) == (period, s) for n, period, _, _, s in axes]
    share = rng.choice([0, 0.5, 1])
    shared = [axis for axis, may in enumerate(may_broadcast) if may and rng.random() < share]
    x = tuple(1 if axis in shared else extent for axis, extent in enumerate(big))
    x = x[1:] if 0 in shared and x[1:] and rng.randrange(2) else x
    shift = rng.choice([small, tuple(rng.choice([1, *pair]) for pair in zip(big, small))])
    *shapes, result = {
        "forward": (small, big),
        "resize": (small, big),
        "backward": (big, small),
        "accumulate": (big, small, small),
        "weighted": (big, x, small),
        "affine": (x, small, shift, big),
    }.get(function, (x, small, big))

    order = (0, 2, 3, 1) if is_image else rng.sample(range(len(big)), len(big))
    order = order if rng.random() < (0.6 if is_image else 0.2) else range(len(big))
    is_strided, adds = rng.random() < 0.2, function == "accumulate"
    frozen = rng.randrange(3 * len(shapes)) if shapes[1:] else None
    mixes = function in LAYERS and dtype in HALVES and rng.random() < 0.2

    def operand(index, shape):
        layout = Layout(tuple(axis for axis in order if axis < len(shape)))
        if is_strided and rng.randrange(2):
            layout = draw_layout(rng, len(shape), broadcast=not adds)
        own = "float32" if mixes and index else dtype
        return Operand(shape, own, layout, needs_gradient=index != frozen and not adds)

    *operands, result = (operand(*each) for each in enumerate((*shapes, result)))
    tiled_axes = tuple(axis for axis in range(len(big)) if axis not in shared)
    return Case(function, big, small, formula, tuple(operands), result, tiled_axes)


def _draw_axes(rng, sizes, keywords):
    """For each axis: its extent, the source's, an offset, a mode and a stretch."""
    kinds = rng.choice([AXIS_KINDS, ("kept", "summed", "tiled"), ("kept", "summed")])
    problem = draw_problem(rng, sizes=sizes, ranks=(1, rng.choice([3, 4, 5])), kinds=kinds)
    periods = (1,) * (len(problem.shape) - len(problem.src_shape)) + problem.src_shape
    modes, share = MODES if "mode" in keywords else ("wrap",), rng.choice([0, 0, 0, 0.4, 0.4, 1])

    def draw(extent, period):
        if not keywords or rng.random() >= share:
            return extent, period, 0, "wrap", 1
        blocks, stretch = rng.randint(2, 4), extent + rng.choice([0, 0, 5])
        shifted = period, rng.choice([1, -3, 8]), "wrap", 1
        one_block = blocks, stretch * rng.randint(-1, blocks), rng.choice(modes), stretch
        mapped = draw_mapped_axis(rng, extent, modes)
        period, offset, mode, stretch = rng.choice([shifted, one_block, mapped, mapped, mapped])
        return extent, period, offset if "offset" in keywords else 0, mode, stretch

    return [draw(*pair) for pair in zip(problem.shape, periods)]


def _draw_image(rng):
    """The same for a resize, within the limits of `F.pad` and `F.interpolate`."""
    kept = rng.randint(1, 3), rng.choice([1, 3, 4, 8, 16, 20])
    axes = [(extent, extent, 0, "wrap", 1) for extent in kept]
    mode = rng.choice(["reflect", "edge", "edge", "wrap", None, None])
    for extent in rng.choices([4, 5, 8, 12, 16] if mode is None else [4, 7, 16, 24, 64], k=2):
        factor = rng.choice([2, 2, 3, 4, 9])
        before, after = (rng.choice([1, 1, 3, extent - 1]) for _ in range(2))
        padded = before + extent + after, extent, -before, mode, 1
        axes.append(padded if mode else (extent * factor, extent, 0, "wrap", factor))
    return axes

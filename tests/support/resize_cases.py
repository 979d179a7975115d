"""Seeded resizes of every kind, and the check that holds one to the dense matrices."""

import math
import random
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np
import pytest

import tessreduce
from tessreduce._core import layout
from tessreduce._core.dtypes import DTYPES
from tessreduce._ops.interpolate.ops import Interpolate, InterpolateBackward
from tessreduce._ops.interpolate.taps import Filter

from . import resizing
from .checks import unchanged
from .host import Layout, assert_equal, kind_of, small_integers
from .oracle import widen

FILTERS = [
    *({"mode": mode} for mode in ("nearest", "nearest-exact", "area")),
    *(
        {"mode": mode, "align_corners": corners, "antialias": antialias}
        for mode in ("linear", "cubic")
        for corners in (False, True)
        for antialias in (False, True)
    ),
]
FLOATS = "float32", "float32", "bfloat16", "float16", "float64", "complex64", "complex128"


def name_of(filter):
    return "-".join([filter["mode"], *[name for name, value in filter.items() if value is True]])


every_filter = pytest.mark.parametrize("filter", FILTERS, ids=name_of)


@dataclass(frozen=True)
class Resize:
    shape: tuple[int, ...]
    """This is the source's."""
    axes: tuple[int, ...]
    size: tuple[int, ...]
    options: dict
    dtype: str = "float32"
    layout: Layout = field(default_factory=Layout)

    @property
    def result(self):
        given = dict(zip(self.axes, self.size))
        return tuple(given.get(axis, extent) for axis, extent in enumerate(self.shape))

    @property
    def src_size(self):
        return tuple(self.shape[axis] for axis in self.axes)

    def call(self, x, is_adjoint=False, library=tessreduce):
        if is_adjoint:
            return library.interpolate_backward(x, self.src_size, axes=self.axes, **self.options)
        size = None if "scale_factor" in self.options else self.size
        return library.interpolate(x, size, axes=self.axes, **self.options)

    def problem(self, is_adjoint=False):
        """Returns its problem on a GPU, for a dense input in the layout's order."""
        shape, size = (self.result, self.src_size) if is_adjoint else (self.shape, self.size)
        options = dict(self.options)
        factors, op_type = (
            options.pop("scale_factor", ()),
            (Interpolate, InterpolateBackward)[is_adjoint],
        )
        x = layout.Layout.dense(shape, DTYPES[self.dtype], "cuda:0", self.layout.order or None)
        return op_type(size, self.axes, factors, *Filter(**options)).problem(x)

    def values(self, is_adjoint=False, negative_strides=True):
        """The input lies among NaNs, so a read outside it shows."""
        shape = self.result if is_adjoint else self.shape
        values = small_integers(shape, self.dtype)
        if kind_of(self.dtype) in ("float", "complex"):
            values = (values + np.random.default_rng(1).standard_normal(shape)).astype(self.dtype)
        return self.layout.store(values, negative_strides)

    def assert_right(self, actual, values, is_adjoint=False, position_error=0):
        """Allows one rounding to the dtype, and float32's or float64's error in each term."""
        is_integer = kind_of(self.dtype) in ("integer", "bool")
        expected = self.call(widen(values) + 0.0, is_adjoint, resizing)
        if is_integer or (self.options["mode"].startswith("nearest") and not is_adjoint):
            assert_equal(actual, expected.astype(actual.dtype if is_adjoint else self.dtype))
            return
        assert (actual.shape, actual.dtype) == (expected.shape, values.dtype)
        matrices = resizing.matrices(self.src_size, self.size, **self.options)
        matrices = [abs(each.T if is_adjoint else each) for each in matrices]
        weight = math.prod(each.sum(1).max() for each in matrices)
        limits = ml_dtypes.finfo(actual.dtype)
        is_double = float(limits.eps) < 1e-10
        error = (
            2**-50 * max(*self.src_size, *self.size, 8) if is_double else 2**-20 + position_error
        )
        allowed = error * weight * abs(widen(values)).max(initial=0) + float(
            limits.smallest_subnormal
        )
        excess = abs(widen(actual) - expected) - allowed - abs(expected) * float(limits.eps) / 2
        assert (excess <= 0).all(), f"{(~(excess <= 0)).sum()} outputs are off, by {excess.max()}"

    def check(self, target):
        """Checks both directions. PyTorch's CPU kernels find their positions in float32."""
        is_stock = target.framework == "torch" and not target.on_gpu
        position_error = 2**-22 * max(*self.src_size, *self.size) * is_stock
        for is_adjoint in False, True:
            if is_adjoint and self.dtype == "bool":
                continue
            values = self.values(is_adjoint, target.negative_strides)
            x = target.put(values)
            try:
                with unchanged(target, x):
                    result = self.call(x, is_adjoint)
                assert target.owns(result)
                self.assert_right(target.get(result), values, is_adjoint, position_error)
            except Exception as error:
                error.add_note(f"{'the adjoint of ' * is_adjoint}{self}")
                raise


def draw_resize(seed, dtypes=FLOATS, most_elements=60_000):
    rng = random.Random(seed)
    while True:
        case = _draw(rng, dtypes)
        if max(math.prod(case.shape), math.prod(case.result)) <= most_elements:
            return case


def _draw(rng, dtypes):
    options = dict(rng.choice(FILTERS))
    count = rng.choice([1, 2, 2, 2, 2, 3, 3, 4])
    rank = count + rng.choice([0, 1, 2, 2, 2, 3])
    is_usual = rng.random() < 0.7
    axes = range(rank - count, rank) if is_usual else rng.sample(range(rank), count)
    shape = [rng.choice([1, 2, 3, 4, 5, 8, 16, 40]) for _ in range(rank)]
    longest = rng.choice([6, 20, 70, 300] if count > 1 else [20, 300, 3000])
    unit = rng.choice([1, 1, 2, 4, 8])
    for axis in axes:
        shape[axis] = rng.choice([1, *[unit * rng.randint(1, max(longest // unit, 1))] * 12])
    ratios = [
        0.002,
        0.01,
        0.1,
        0.125,
        0.25,
        1 / 3,
        0.5,
        0.7,
        1,
        1.05,
        1.25,
        1.75,
        2,
        2,
        3,
        4,
        8,
        18.3,
    ]
    factors = (
        [rng.choice(ratios) for _ in axes] if rng.random() < 0.4 else [rng.choice(ratios)] * count
    )
    size = [math.floor(shape[axis] * factor) for axis, factor in zip(axes, factors)]
    if min(size) > 0 and rng.random() < 0.3:
        options["scale_factor"] = tuple(factors)
    else:
        size = [max(extent + rng.choice([0, 0, 0, 0, -1, 1]), 1) for extent in size]
    if options["mode"].startswith("nearest") and dtypes is FLOATS:
        dtypes = *dtypes, "bool", "int8", "uint16", "int32", "int64"
    return Resize(
        tuple(shape), tuple(axes), tuple(size), options, rng.choice(dtypes), _layout(rng, rank)
    )


def _layout(rng, rank):
    kind = rng.choice(["contiguous", "contiguous", "channels-last", "channels-last", "any"])
    if kind != "any":
        return Layout((0, *range(2, rank), 1) if kind == "channels-last" and rank > 2 else ())
    return Layout(
        order=tuple(rng.sample(range(rank), rank)),
        steps=tuple(rng.choice([1, 1, 1, 1, 2, -1, 0]) for _ in range(rank)),
        padding=tuple(rng.choice([0, 0, 1, 4]) for _ in range(rank)),
        misalignment=rng.choice([0, 0, 1, 2]),
    )

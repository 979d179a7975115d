"""The table of operations. The tests in `contracts/` hold every row to every promise.

A new public function needs a row here and an oracle in `definitions.py`. Each call takes a library
first, which is `tessreduce` or `Definition`. This file imports neither PyTorch nor JAX.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

import tessreduce

from . import definitions, resizing
from .host import small_integers


@dataclass(frozen=True)
class Case:
    name: str
    shapes: tuple[tuple[int, ...], ...]
    call: Callable
    """It takes the library, and then one array for each shape."""

    def ours(self, *arrays):
        return self.call(tessreduce, *arrays)

    def defined(self, *arrays):
        return self.call(Definition, *arrays)

    def arrays(self, dtype="float32"):
        """Returns NumPy arrays of small integers."""
        return [small_integers(shape, dtype, seed) for seed, shape in enumerate(self.shapes)]

    def inputs(self, device="cpu", dtype=None, requires_grad=True):
        """Returns random tensors, which are float64 by default."""
        import torch

        from .tensors import random

        return tuple(
            random(shape, device, dtype or torch.float64, seed).requires_grad_(requires_grad)
            for seed, shape in enumerate(self.shapes)
        )


@dataclass(frozen=True)
class Operation:
    """Results on small integers are compared exactly, so choose calls that round nothing."""

    name: str
    oracle: Callable
    """It takes the function's arguments, with NumPy, PyTorch or JAX arrays."""
    arguments: dict
    """This is one valid call that names every argument. The tests spoil each in turn."""
    cases: Sequence[Case]
    """These tiny calls go through every test of values and of PyTorch, the slow ones too."""
    jax_cases: Sequence[Case]
    """These go through JAX's transformations, each of which compiles them."""
    identities: Callable
    """It takes the library, `x`, a zero and a one, and returns results that all equal `x`."""
    large: Callable
    """It takes the library and a large float32 matrix, and returns results for `workload.py`."""
    large_on_cutensor: Callable = lambda t, x: []
    """It returns more of those, from calls that cuTENSOR can run too."""
    more_cases: Sequence[Case] = ()
    """These are like `cases`, but the slow tests leave them out."""


_X, _SRC = np.ones((4, 6), "float32"), np.ones((2, 3), "float32")
_FORMULA = {
    "batch_dims": 0,
    "offset": 0,
    "mode": "wrap",
    "stretch": 1,
    "tiled_axes": "all",
    "out": None,
}
_SUM = {"weight": None, "dtype": None, "accumulate": False, "backend": "auto"}
_LAYER = {"x": _X, "src": _SRC, "offset": 0, "stretch": 1, "tiled_axes": (0, 1), "dtype": None}

_FILTER = {"mode": "linear", "align_corners": False, "antialias": False, "axes": (0, 1)}

_BIG, _SMALL, _OFFSET = (6, 7, 2, 4), (3, 3, 5, 1), (1, -1, 4, 0)
"""These have one axis of each kind: tiled, ragged, cropped and summed."""

OPERATIONS = [
    Operation(
        "forward",
        definitions.forward,
        arguments={"src": _SRC, "dims": (4, 6), **_FORMULA},
        cases=[Case("forward", ((2, 3),), lambda t, s: t.forward(s, (2, 5, 4), offset=(1, -1)))],
        more_cases=[
            Case(
                "forward-batch-crop",
                ((2, 4),),
                lambda t, s: t.forward(s, (3,), batch_dims=1, offset=2),
            )
        ],
        jax_cases=[Case("forward", (_SMALL,), lambda t, s: t.forward(s, _BIG, offset=_OFFSET))],
        identities=lambda t, x, *_: [t.forward(x, x.shape), t.forward(x, (1, *x.shape))[0, ...]],
        large=lambda t, x: [t.forward(x[:7, :12], x.shape, offset=-1)],
    ),
    Operation(
        "backward",
        definitions.backward,
        arguments={"grad": _X, "src_dims": (2, 3), **_FORMULA, **_SUM},
        cases=[
            Case(
                "backward-broadcast-weight",
                ((5, 5), (5, 1)),
                lambda t, g, w: t.backward(g, (2, 3), offset=(1, 2), weight=w),
            ),
            Case(
                "backward-modes",
                ((5, 7), (5, 1)),
                lambda t, g, w: t.backward(
                    g, (2, 3), offset=-1, mode=("constant", "symmetric"), stretch=(1, 2), weight=w
                ),
            ),
        ],
        more_cases=[
            Case("backward", ((2, 5, 4),), lambda t, g: t.backward(g, (2, 3), offset=1)),
            Case("backward-to-scalar", ((3, 2), ()), lambda t, g, w: t.backward(g, (), weight=w)),
            Case(
                "backward-weight",
                ((2, 5), (2, 5)),
                lambda t, g, w: t.backward(g, (2,), batch_dims=1, offset=1, weight=w),
            ),
            Case(
                "backward-crop-to-one",
                ((1, 4), (1, 4)),
                lambda t, g, w: t.backward(g, (3, 2), offset=(2, 0), weight=w),
            ),
            Case(
                "backward-mirrored-weight",
                ((4, 5), (4, 5)),
                lambda t, g, w: t.backward(
                    g, (2, 3), offset=-1, mode=("constant", "reflect"), weight=w
                ),
            ),
        ],
        jax_cases=[
            Case("backward", (_BIG,), lambda t, g: t.backward(g, _SMALL, offset=_OFFSET)),
            Case(
                "weighted",
                (_BIG, (7, 1, 4)),
                lambda t, g, w: t.backward(g, _SMALL, offset=_OFFSET, weight=w),
            ),
            Case(
                "gathered",
                ((3, 7),),
                lambda t, g: t.backward(g, 4, batch_dims=1, offset=-2, mode="symmetric"),
            ),
        ],
        identities=lambda t, x, *_: [t.backward(x, x.shape)],
        large=lambda t, x: [t.backward(x, (4,), weight=x)],
        large_on_cutensor=lambda t, x: [
            t.backward(x, ()),
            t.backward(x, (4, 1)),
            t.backward(x, x.shape[1:]),
            t.backward(x, (2,)),
            t.backward(x, (24, 20)),
            t.backward(x, (1100, 4), offset=(7, 0)),
        ],
    ),
    Operation(
        "add",
        definitions.add,
        arguments=_LAYER,
        cases=[
            Case(
                "add-broadcast",
                ((5,), (3, 2)),
                lambda t, x, s: t.add(x, s, offset=(1, 1), tiled_axes=1),
            )
        ],
        more_cases=[
            Case("add", ((2, 5), (2,)), lambda t, x, s: t.add(x, s, offset=1, tiled_axes=1)),
            Case(
                "add-decode-step",
                ((2, 1, 3), (5, 3)),
                lambda t, x, s: t.add(x, s, offset=(2, 0), tiled_axes=1),
            ),
            Case("add-blocks", ((4, 6), (2, 2)), lambda t, x, s: t.add(x, s, stretch=(2, 3))),
        ],
        jax_cases=[
            Case(
                "add",
                (_BIG, _SMALL),
                lambda t, x, s: t.add(x, s, offset=_OFFSET, tiled_axes=(0, 1, 2)),
            )
        ],
        identities=lambda t, x, zero, one: [t.add(x, zero)],
        large=lambda t, x: [t.add(x, x[0])],
    ),
    Operation(
        "multiply",
        definitions.multiply,
        arguments=_LAYER,
        cases=[
            Case(
                "multiply",
                ((2, 5), (3, 2)),
                lambda t, x, s: t.multiply(x, s, offset=(2, 1), tiled_axes=(0, 1)),
            ),
            Case(
                "multiply-shared",
                ((5, 2), (3, 2, 1)),
                lambda t, x, s: t.multiply(x, s, offset=(1, 1, 1), tiled_axes=1),
            ),
            Case(
                "multiply-blocks",
                ((3, 7), (2, 3)),
                lambda t, x, s: t.multiply(x, s, stretch=(2, 3)),
            ),
        ],
        more_cases=[
            Case(
                "multiply-shared-blocks",
                ((1, 7), (3, 2)),
                lambda t, x, s: t.multiply(x, s, offset=(1,), stretch=(2,), tiled_axes=1),
            )
        ],
        jax_cases=[
            Case(
                "multiply",
                (_BIG, _SMALL),
                lambda t, x, s: t.multiply(x, s, offset=_OFFSET, tiled_axes=(0, 1, 2)),
            ),
            Case("blocks", ((5, 7), (2, 3)), lambda t, x, s: t.multiply(x, s, stretch=3)),
        ],
        identities=lambda t, x, zero, one: [t.multiply(one, x)],
        large=lambda t, x: [t.multiply(x, x[:7, :12], tiled_axes=(0, 1))],
    ),
    Operation(
        "affine",
        definitions.affine,
        arguments={
            "x": _X,
            "scale": _X,
            "shift": _X,
            "stretch": 1,
            "tiled_axes": (),
            "dtype": None,
        },
        cases=[Case("affine", ((2, 5), (1, 2), (3,)), lambda t, *a: t.affine(*a, tiled_axes=-1))],
        more_cases=[
            Case("affine-crossed", ((3, 4), (3, 1), (4,)), lambda t, *a: t.affine(*a)),
            Case("affine-gated", ((3, 2), (2,), (3, 2)), lambda t, *a: t.affine(*a)),
            Case("affine-shared", ((4,), (2,), (3, 1)), lambda t, *a: t.affine(*a, tiled_axes=-1)),
            Case(
                "affine-blocks",
                ((5, 7), (3, 1), (2, 3)),
                lambda t, *a: t.affine(*a, stretch=(2, 3), tiled_axes=0),
            ),
        ],
        jax_cases=[
            Case("affine", ((4, 7), (4, 3), (7,)), lambda t, *a: t.affine(*a, tiled_axes=1))
        ],
        identities=lambda t, x, zero, one: [t.affine(x, one, zero)],
        large=lambda t, x: [t.affine(x[:64], x[0], x[1])],
    ),
    Operation(
        "pad",
        definitions.pad,
        arguments={"x": _X, "pad_width": 1, "mode": "edge"},
        cases=[
            Case("pad", ((3, 4),), lambda t, x: t.pad(x, ((1, 2), (5, 0)), ("constant", "reflect")))
        ],
        more_cases=[Case("pad-edge", ((3, 2),), lambda t, x: t.pad(x, ((0, 0), (1, 2)), "edge"))],
        jax_cases=[
            Case("pad", ((3, 4),), lambda t, x: t.pad(x, ((4, 1), (2, 3)), ("reflect", "edge")))
        ],
        identities=lambda t, x, *_: [t.pad(x, 0)],
        large=lambda t, x: [t.pad(x[:64], ((1, 2), (3, 0)), "reflect")],
    ),
    Operation(
        "repeat",
        definitions.repeat,
        arguments={"x": _X, "repeats": 2, "axis": 0},
        cases=[Case("repeat", ((3, 2),), lambda t, x: t.repeat(x, 2, 0))],
        more_cases=[Case("repeat-flat", ((3, 2),), lambda t, x: t.repeat(x, 2))],
        jax_cases=[Case("repeat", ((3, 2),), lambda t, x: t.repeat(x, 3))],
        identities=lambda t, x, *_: [t.repeat(x, 1).reshape(x.shape)],
        large=lambda t, x: [t.repeat(x[:32], 2, 1)],
    ),
    Operation(
        "tile",
        definitions.tile,
        arguments={"x": _X, "reps": 2},
        cases=[Case("tile", ((3, 2),), lambda t, x: t.tile(x, (2, 1, 2)))],
        jax_cases=[Case("tile", ((3, 2),), lambda t, x: t.tile(x, (2, 1, 3)))],
        identities=lambda t, x, *_: [t.tile(x, 1).reshape(x.shape)],
        large=lambda t, x: [t.tile(x[:32], (2, 1))],
    ),
    Operation(
        "interpolate",
        resizing.interpolate,
        arguments={"x": _X, "size": (8, 3), "scale_factor": None, **_FILTER},
        cases=[
            Case(
                "interpolate", ((1, 2, 2, 4),), lambda t, x: t.interpolate(x, (4, 2), mode="cubic")
            )
        ],
        more_cases=[
            Case(
                "interpolate-corners",
                ((3, 2),),
                lambda t, x: t.interpolate(x, 5, mode="linear", align_corners=True, axes=0),
            ),
            Case(
                "interpolate-nearest",
                ((2, 3, 2),),
                lambda t, x: t.interpolate(x, mode="nearest", scale_factor=(1.7, 2), axes=(1, 2)),
            ),
            Case("interpolate-repeat", ((2, 1, 3),), lambda t, x: t.interpolate(x, 6, mode="area")),
        ],
        jax_cases=[
            Case(
                "interpolate", ((2, 2, 3, 4),), lambda t, x: t.interpolate(x, (6, 2), mode="linear")
            )
        ],
        identities=lambda t, x, *_: [t.interpolate(x[None], 1, mode="cubic", axes=0)[0, ...]],
        large=lambda t, x: [t.interpolate(x[:64], (128, 514), mode="linear", axes=(0, 1))],
    ),
    Operation(
        "interpolate_backward",
        resizing.interpolate_backward,
        arguments={"grad": _X, "src_size": (2, 3), "scale_factor": 2, **_FILTER},
        cases=[
            Case(
                "interpolate_backward",
                ((4, 2, 3),),
                lambda t, g: t.interpolate_backward(g, (2, 6), mode="linear", axes=(0, 2)),
            )
        ],
        more_cases=[
            Case(
                "interpolate_backward-area",
                ((2, 1, 4),),
                lambda t, g: t.interpolate_backward(g, 6, mode="area"),
            )
        ],
        jax_cases=[
            Case(
                "interpolate_backward",
                ((7, 2),),
                lambda t, g: t.interpolate_backward(g, 3, mode="nearest-exact", axes=0),
            )
        ],
        identities=lambda t, x, *_: [
            t.interpolate_backward(x[None], 1, mode="area", axes=0)[0, ...]
        ],
        large=lambda t, x: [t.interpolate_backward(x, (260, 257), mode="linear", axes=(0, 1))],
    ),
]

Definition = SimpleNamespace(**{each.name: each.oracle for each in OPERATIONS})
"""This stands in for `tessreduce`, with each function's oracle in its place."""

CASES = {case.name: case for each in OPERATIONS for case in (*each.cases, *each.more_cases)}
JAX_CASES = {case.name: case for each in OPERATIONS for case in each.jax_cases}


def cases(*names):
    return pytest.mark.parametrize("case", [CASES[name] for name in names], ids=names)


every_case = cases(*CASES)
main_cases = cases(*[case.name for each in OPERATIONS for case in each.cases])
every_operation = pytest.mark.parametrize("operation", OPERATIONS, ids=lambda each: each.name)

"""`mode` and `stretch` on `forward`, `backward`, `add`, `multiply` and `plan`."""

import itertools
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from tests.support import oracle
from tests.support.checks import check_backward, check_forward, check_layer, check_values, unchanged
from tests.support.host import NUMBERS, Layout, assert_equal, normal, poison, small_integers
from tests.support.problems import LARGE, MODES, Problem, for_problems
from tests.support.targets import (
    ALL,
    ALL_BUT_CUTENSOR,
    CUTENSOR,
    FRAMEWORKS,
    KERNEL,
    NUMPY,
    on,
    on_each,
)

import tessreduce
from tessreduce import ArraySpec
from tessreduce._ops.tessellate.axis import Axis
from tessreduce._ops.tessellate.regions import regions
from tessreduce._runtime.backends import choose

TRAINING = ("float32", "bfloat16")
SMALL_AXES = [*itertools.product(range(1, 14), (1, 2, 3, 4, 9), range(-9, 8), MODES, (1, 2, 3, 20))]


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("wrap", [2, 3, 1, 2, 3, 1, 2]),
        ("reflect", [3, 2, 1, 2, 3, 2, 1]),
        ("symmetric", [2, 1, 1, 2, 3, 3, 2]),
        ("edge", [1, 1, 1, 2, 3, 3, 3]),
        ("constant", [0, 0, 1, 2, 3, 0, 0]),
    ],
)
def test_the_documented_values(mode, expected):
    assert tessreduce.forward([1, 2, 3], 7, offset=-2, mode=mode).tolist() == expected
    assert oracle.forward(np.array([1, 2, 3]), (7,), offset=-2, mode=mode).tolist() == expected
    stretched = tessreduce.forward([1, 2, 3], 12, offset=-3, mode=mode, stretch=2)
    assert stretched.tolist() == np.repeat(expected, 2)[1:-1].tolist()


class TestEverySmallAxis:
    def test_keeps_its_map_in_canonical_form_and_its_regions_cover_it_once(self):
        for extent, size, offset, mode, stretch in SMALL_AXES:
            expected = oracle.along_axis(extent, size, offset, mode, stretch)
            axis = Axis(extent, size, offset, mode=mode, stretch=stretch).canonical()
            assert axis.canonical() == axis
            found, seen = np.full(extent, -1), set()
            for region in regions(axis):
                run = range(region.src_start, region.src_stop)
                assert region.revisits != seen.isdisjoint(run)
                seen |= set(run)
                for shift in range(0, region.tiles * axis.span, axis.span):
                    target = found[region.start + shift : region.stop + shift]
                    assert (target == -1).all()
                    target[:] = np.repeat(run[::-1] if region.mirrored else run, region.repeats)
            assert found.tolist() == expected.tolist(), axis
            assert np.bincount(expected[expected >= 0], minlength=1).max() <= axis.terms

    @on(FRAMEWORKS)
    def test_there_and_back(self, target):
        for extent, size, offset, mode, stretch in SMALL_AXES[::7]:
            formula = {"offset": offset, "mode": mode, "stretch": stretch}
            src, grad = np.arange(1, size + 1), 2 ** np.arange(extent)
            expected = oracle.forward(src, (extent,), **formula)
            assert_equal(
                target.get(tessreduce.forward(target.put(src), extent, **formula)), expected
            )
            check_values(target, grad, (size,), **formula)


@on(ALL)
@pytest.mark.parametrize(
    "options",
    [
        {"dtypes": TRAINING},
        {"strided": True, "out": True},
        {"out": True, "accumulate": True, "dtypes": ("float32", "float16")},
        {"weight": True, "strided": True},
        {"empty": True, "share": 0.25},
        {"ranks": (5, 7), "share": 0.5},
        {"sizes": LARGE, "share": 0.5},
    ],
    ids="-".join,
)
def test_backward(target, options):
    for_problems(target, check_backward, modes=MODES, **options)


@on(FRAMEWORKS)
@pytest.mark.parametrize(
    "options",
    [
        {"dtypes": TRAINING},
        {"strided": True, "out": True},
        {"empty": True, "share": 0.25},
        {"ranks": (5, 7), "share": 0.5},
        {"sizes": LARGE, "share": 0.5},
    ],
    ids="-".join,
)
def test_forward(target, options):
    for_problems(target, check_forward, modes=MODES, **options)


@on(FRAMEWORKS)
@pytest.mark.parametrize("operation", ["add", "multiply"])
@pytest.mark.parametrize("options", [{"dtypes": TRAINING}, {"strided": True}], ids="-".join)
def test_layers(target, operation, options):
    def check(target, problem):
        check_layer(operation, target, replace(problem, src_dims=problem.src_shape, batch_dims=0))

    for_problems(target, check, modes=("wrap",), **options)


@on_each("dtype", NUMBERS, lambda dtype: ALL_BUT_CUTENSOR)
def test_every_dtype(target, dtype):
    formula = {"offset": (-1, 9, -3), "mode": ("constant", "symmetric", "reflect")}
    problem = Problem((5, 11, 22), (3, 4, 16), dtype=dtype, stretch=(1, 2, 1), **formula)
    check_backward(target, problem)
    if target in FRAMEWORKS:
        check_forward(target, problem)


@on(ALL_BUT_CUTENSOR)
@pytest.mark.parametrize("mode", MODES)
def test_backward_is_the_adjoint_of_forward(target, mode):
    formula = {"offset": (-7, -3, 5), "mode": mode, "stretch": (1, 1, 3)}
    src, grad = small_integers((3, 24, 9)), small_integers((17, 30, 50), seed=1)
    there = target.get(tessreduce.forward(target.put(src), grad.shape, **formula))
    assert (there * grad).sum() == (src * target.fold(grad, src.shape, **formula)).sum() != 0


@on(FRAMEWORKS)
def test_an_extent_of_1_in_x_crops_on_a_stretched_axis(target):
    x, src = target.put(np.ones((1, 1), "float32")), target.put(small_integers((2, 3)) + 5)
    expected = target.get(src)[:, 1:2]
    result = tessreduce.multiply(x, src, offset=(0, 4), stretch=(1, 4), tiled_axes=1)
    assert_equal(target.get(result), expected)


@on(ALL_BUT_CUTENSOR)
class TestLongSums:
    """The sums that one thread must not take alone."""

    @pytest.mark.parametrize(
        ("size", "formula"),
        [
            (3, {"mode": "edge", "offset": -1}),
            (2, {"stretch": 2**25 - 2, "offset": -2}),
            (3, {"mode": "reflect"}),
            (5, {"mode": "symmetric", "stretch": 3, "offset": 1}),
        ],
        ids=["edge", "blocks", "reflect", "both"],
    )
    def test_of_ones_are_exact(self, target, size, formula):
        grad = target.repeating(np.ones(4096, "float32"), (2**25 + 2,))
        expected = np.bincount(oracle.along_axis(2**25 + 2, size, **formula)).astype("float32")
        assert_equal(target.get(target.backward(grad, size, **formula)), expected)

    @pytest.mark.parametrize("mode", MODES)
    @pytest.mark.parametrize("stretch", [1, 301])
    def test_are_accurate(self, target, mode, stretch):
        grad = np.random.default_rng(0).random((1500, 1400), "float32")
        formula = {"mode": mode, "offset": -500, "stretch": stretch}
        expected = oracle.backward(grad, (3, 4), **formula)
        error = np.linalg.norm(target.fold(grad, (3, 4), **formula) - expected)
        assert error < 1e-6 * np.linalg.norm(expected)

    @pytest.mark.parametrize("mode", ["reflect", "symmetric", "edge"])
    def test_of_halves_are_rounded_once(self, target, mode):
        """Each of the four corner terms is lost if it is added to 2,048 in float16."""
        grad = np.ones((18, 18), "float16")
        corner = 2 if mode == "reflect" else 1
        grad[corner, corner] = 2048
        result = check_values(target, grad, (16, 16), offset=-1, mode=mode)
        assert result[corner - 1, corner - 1] == 2052


@on(KERNEL)
@pytest.mark.parametrize("mode", MODES)
def test_the_same_bits_on_every_call(target, mode):
    grad = target.put(normal((8, 32, 70, 70)))
    call = partial(target.backward, grad, (64, 64), batch_dims=2, offset=-3, mode=mode)
    assert len({target.get(call()).tobytes() for _ in range(20)}) == 1


@on(KERNEL)
@pytest.mark.parametrize("layout", [Layout(), Layout(order=(0, 2, 3, 1))], ids=["nchw", "nhwc"])
@pytest.mark.parametrize("width", [3, 12, 45])
def test_edges_of_every_width_in_either_order(target, layout, width):
    shape = 4, 32, 40 + 2 * width, 48 + 2 * width
    problem = Problem(shape, (40, 48), 2, -width, "bfloat16", layout, mode="edge")
    check_backward(target, problem)
    check_backward(target, replace(problem, src_layout=layout, out=True, accumulate=True))


@on(KERNEL)
def test_regions_that_overlap_in_time_all_end_before_what_follows(target):
    """The small ones would finish long before the first, which the copy needs too."""
    values = small_integers((4100, 4100))
    expected = oracle.backward(values, (33, 33), stretch=128).astype("float32")
    grad = target.put(values)
    with target.new_stream():
        outs = [target.put(poison((33, 33), "float32")) for _ in range(40)]
        tessreduce.backward(grad, (33, 33), stretch=128, out=outs[0])
        tessreduce.forward(outs[0], (33, 33), out=outs[1])
        target.synchronize()
        target.stall()
        for out, copy in zip(outs[::2], outs[1::2]):
            tessreduce.backward(grad, (33, 33), stretch=128, out=out)
            tessreduce.forward(out, (33, 33), out=copy)
        target.synchronize()
        call = partial(tessreduce.backward, grad, (33, 33), stretch=128)
        captured, replay = target.capture(lambda: tessreduce.forward(call(), (33, 33)))
        replay()
        target.synchronize()
    for copy in *outs[1::2], captured:
        assert_equal(target.get(copy), expected)


class TestPlans:
    @pytest.mark.parametrize(
        ("shape", "src_dims", "formula", "reason"),
        [
            ((8, 64, 64), (8, 32, 16), {"stretch": (2, 4)}, None),
            ((8, 64, 64), (8, 4, 16), {"stretch": (2, 4), "offset": (4, 0)}, None),
            ((8, 64, 64), (8, 99, 99), {"mode": "reflect", "offset": (3, 0)}, None),
            ((8, 64, 63), (8, 32, 16), {"stretch": (2, 4)}, "partial block"),
            ((8, 64, 64), (8, 32, 16), {"stretch": (2, 4), "offset": (1,)}, "partial block"),
            ((8, 66, 66), (8, 64, 64), {"mode": "edge", "offset": (-1, -1)}, "mode 'edge'"),
        ],
    )
    @on([NUMPY, *CUTENSOR])
    def test_cutensor_takes_what_is_an_einsum(self, target, shape, src_dims, formula, reason):
        plan = tessreduce.plan(
            ArraySpec(shape), src_dims, backend=("cutensor", "kernel"), **formula
        )
        assert plan.backend == ("kernel" if reason else "cutensor")
        assert reason is None or reason in plan.reasons["cutensor"]
        if reason is None:
            check_values(target, small_integers(shape), src_dims, **formula)

    @pytest.mark.parametrize("dtype", TRAINING)
    @pytest.mark.parametrize("axes", range(1, 6))
    @pytest.mark.parametrize("batch", [(), (2, 16)])
    def test_an_ordinary_pad_or_upsample_is_one_launch(self, batch, axes, dtype):
        size = round(2 ** (20 / axes))
        calls = [(size + 2 * n, {"offset": -n, "mode": m}) for m in MODES for n in (1, 2, 3)]
        for extent, formula in (*calls, (2 * size, {"stretch": 2})):
            grad = ArraySpec(batch + (extent,) * axes, dtype)
            plan = tessreduce.plan(grad, (size,) * axes, batch_dims=len(batch), **formula)
            assert len(plan._steps) == 1, formula

    @pytest.mark.parametrize("width", [9, 16, 31])
    def test_no_thread_is_left_a_whole_corner_of_a_wide_edge(self, width):
        extent = 64 + 2 * width
        strides = (extent * extent * 64, 1, extent * 64, 64)
        grad = ArraySpec((8, 64, extent, extent), element_strides=strides)
        plan = tessreduce.plan(grad, (64, 64), batch_dims=2, offset=-width, mode="edge")
        for launch in plan._steps:
            assert bin(dict(launch.variant.constants).get("IRREGULAR", 0)).count("1") < 2
        assert [launch.is_dependent for launch in plan._steps][:2] == [False, True]

    def test_a_gathered_mode_is_printed_as_such(self):
        plan = tessreduce.plan(ArraySpec((8, 66)), 64, offset=-1, mode="reflect")
        assert plan.einsum == "ab->B"
        assert "gathered to 64: reflect" in str(plan)

    @pytest.mark.parametrize("device", ["cuda", "cpu"])
    def test_scratch_stays_within_the_promise_and_every_plan_prints(self, device):
        def check(_, problem):
            grad = ArraySpec(problem.shape, problem.dtype, device=device)
            plan = tessreduce.plan(grad, problem.src_dims, **problem.tiling)
            assert plan.backend in str(plan)
            scratch = choose(plan._problem).program.scratch
            assert sum(scratch.values()) <= plan._problem.grad.nbytes / 8 + 4e6

        for_problems(NUMPY, check, modes=MODES, sizes=(1e6, 1e10), dtypes=TRAINING, share=20)


@on(FRAMEWORKS)
@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"mode": "mean"}, ValueError, "mode 'mean' is unknown"),
        ({"mode": "replicate"}, ValueError, "mode 'replicate' .* 'edge'"),
        ({"mode": ("wrap", None)}, TypeError, "mode holds a NoneType"),
        ({"mode": ("wrap",) * 3}, ValueError, "mode .* has 3 entries"),
        ({"stretch": 0}, ValueError, "stretch is 0"),
        ({"stretch": (2, -1)}, ValueError, r"stretch is \(2, -1\)"),
        ({"stretch": 1.0}, TypeError, "stretch 1.0"),
        ({"stretch": True}, TypeError, "stretch True"),
        ({"stretch": (1, 1, 1)}, ValueError, "stretch .* has 3 entries"),
    ],
)
def test_bad_input_is_refused_with_nothing_written(target, options, error, words):
    big, small = (target.put(np.ones(shape, "float32")) for shape in ((4, 6), (2, 3)))
    calls = [
        partial(tessreduce.backward, big, (2, 3), out=small),
        partial(tessreduce.plan, big, (2, 3)),
        partial(tessreduce.forward, small, (4, 6), out=big),
    ]
    if "stretch" in options:
        layers = tessreduce.add, tessreduce.multiply
        calls += [partial(layer, big, small, tiled_axes=(0, 1)) for layer in layers]
    for call in calls:
        with unchanged(target, big, small), pytest.raises(error, match=words) as raised:
            call(**options)
        assert "\n" not in str(raised.value)


@on(FRAMEWORKS)
def test_only_zeros_extend_an_empty_axis(target):
    src = target.put(np.ones((2, 0), "float32"))
    target.poison_free_memory(2 * 3 * 4)
    assert_equal(
        target.get(tessreduce.forward(src, (2, 3), mode="constant")), np.zeros((2, 3), "f")
    )
    assert target.fold(np.ones((2, 3), "float32"), (2, 0), mode="constant").shape == (2, 0)
    for mode in MODES[:-1]:
        with pytest.raises(ValueError, match=r"src \(2, 0\) .* extent of 0"):
            tessreduce.forward(src, (2, 3), mode=mode)


def test_a_source_with_fewer_axes_is_refused_only_if_its_blocks_are_cropped():
    assert tessreduce.forward([0, 1, 2], (2, 4), stretch=2, offset=1).tolist() == [[0, 1, 1, 2]] * 2
    with pytest.raises(ValueError, match="crops axis 1 from 6 to 4"):
        tessreduce.forward([0, 1, 2], (2, 4), stretch=2)


def test_a_stretched_axis_that_x_lacks_is_refused():
    with pytest.raises(ValueError, match=r"stretches axis 0 of src \(3, 2\), which x \(4,\) lacks"):
        tessreduce.add(np.ones(4), np.ones((3, 2)), stretch=2)
    assert tessreduce.add(np.ones(4), np.ones((3, 2)), stretch=(2,)).shape == (3, 4)

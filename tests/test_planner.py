"""Plans as data: what they cover, what they cost, and how many kernels they need."""

import dataclasses
import math
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import oracle

import tessreduce
from bench.cases import WORKLOADS, workload_cases
from bench.random_cases import random_cases
from tessreduce import ArraySpec
from tessreduce._planner import kernel
from tessreduce._planner.cutensor import steps as cutensor
from tessreduce._planner.gpu import DEFAULT_GPU
from tessreduce._planner.kernel.launch import Divisor
from tessreduce._planner.kernel.task import Task
from tessreduce._planner.modes import big_size
from tessreduce._problem import Echo

many = settings(max_examples=300)


@st.composite
def small_problems(draw, steps=(1, 1, 2)):
    """A view of `arange`, so that each element holds its own address, and what to fold it to."""
    shape = draw(st.lists(st.integers(1, 9), max_size=3))
    order = draw(st.permutations(range(len(shape))))
    memory = np.arange(2 ** len(shape) * math.prod(shape)).reshape([2 * shape[a] for a in order])
    view = memory.transpose(np.argsort(order).astype(int))
    if draw(st.booleans()):
        view = view[(*(slice(None, None, draw(st.sampled_from(steps))) for _ in shape), ...)]
        view = view[(*map(slice, shape), ...)]
    else:
        view = np.arange(math.prod(shape)).reshape(shape)
    src_dims = tuple(draw(st.sampled_from([1, n, draw(st.integers(1, 11))])) for n in shape)
    return view, src_dims, tuple(draw(st.sampled_from([0, 0, 1, -4])) for _ in shape)


def spec_of(view):
    return ArraySpec(view.shape, element_strides=[s // view.itemsize for s in view.strides])


def expected_pairs(view, src_dims, offset):
    """Each element's offset from the first, with the flat index of the output that it goes to."""
    targets = oracle.source_index(view.shape, src_dims, offset=offset)
    return sorted(zip((view - view.flat[0]).ravel().tolist(), targets.tolist()))


def pairs_of_axes(axes, start=0, out_start=0):
    sources, targets = np.array([start]), np.array([out_start])
    for axis in axes:
        index = np.arange(axis.extent)
        sources = np.add.outer(sources, index * axis.stride).ravel()
        landing = (index + axis.shift) % axis.period * axis.small_stride
        targets = np.add.outer(targets, landing).ravel()
    return list(zip(sources.tolist(), targets.tolist()))


def pairs_of_box(box):
    index = np.indices([d.extent for d in box.dimensions]).reshape(
        len(box.dimensions), -1 if box.dimensions else 1
    )
    sources = box.start + np.array([d.stride for d in box.dimensions], int) @ index
    targets = box.out_start + np.array([d.out_stride for d in box.dimensions], int) @ index
    return list(zip(sources.tolist(), targets.tolist()))


class TestEachElementIsCoveredOnce:
    @many
    @given(small_problems(steps=(1, 2, -1)), st.data())
    def test_by_a_kernel_task_whole_or_in_two(self, problem, data):
        view, src_dims, offset = problem
        task = Task.of(tessreduce.plan(spec_of(view), src_dims, offset=offset)._problem)
        whole = pairs_of_axes(task.axes, task.big[0].start, task.out.start)
        assert sorted(whole) == expected_pairs(*problem)

        periods = [axis.period * data.draw(st.integers(1, 3)) for axis in task.axes]
        head, rest = task.head(periods), task.rest(periods, splits=1)
        onward = dict(pairs_of_axes(rest.axes, 0, rest.out.start))
        assert len(onward) == big_size(rest.axes)
        halves = [(a, onward[b]) for a, b in pairs_of_axes(head.axes, head.big[0].start)]
        assert sorted(halves) == expected_pairs(*problem)

    @many
    @given(small_problems(), st.sampled_from([0, 4, 8]), st.sampled_from([0, 4, 8]))
    def test_by_cutensor_boxes_that_write_before_they_add(self, problem, grad_off, out_off):
        view, src_dims, offset = problem
        fold = tessreduce.plan(spec_of(view), src_dims, offset=offset)._problem
        grad, out = (
            fold.grad._replace(misalignment=grad_off),
            fold.out._replace(misalignment=out_off),
        )
        covered, written = [], set()
        for box in cutensor.plan_fold(fold._replace(grad=grad, out=out))[-1].boxes:
            pairs = pairs_of_box(box)
            targets = {target for _, target in pairs}
            assert targets <= written if box.adds else targets.isdisjoint(written)
            written |= targets
            covered += pairs
        assert sorted(covered) == expected_pairs(*problem)


@many
@given(st.sampled_from([32, 64]), st.data())
def test_division_by_multiplier_is_exact(bits, data):
    most = 2 ** (bits - 1) - 1
    value, multiplier, shift = Divisor(data.draw(st.integers(1, most))).words(bits)
    assert multiplier < 2**bits
    for number in data.draw(st.integers(0, most)), most, most // value * value - 1:
        assert ((number * multiplier >> bits) + number) >> shift == number // value


@many
@given(small_problems(steps=(1, 2, -1)), st.sampled_from([0, 4, 8, 12]))
def test_a_prefetch_takes_whole_vectors_from_within_the_gradient(problem, misalignment):
    view, src_dims, _ = problem
    fold = tessreduce.plan(spec_of(view), src_dims)._problem
    fold = fold._replace(grad=fold.grad._replace(misalignment=misalignment))
    first, stop, share, blocks, _ = kernel.plan_fold(fold, DEFAULT_GPU)[0].geometry[0][0]
    offsets = 4 * (view - view.flat[0])
    if view.flags.c_contiguous and view.size >= 8:
        assert blocks
    if blocks:
        assert offsets.min() <= first < stop <= offsets.max() + 4
        assert (first + misalignment) % 16 == (stop - first) % 16 == share % 16 == 0
        assert (blocks - 1) * share < stop - first <= blocks * share


def test_a_launch_that_may_start_early_takes_no_read_only_loads():
    task = Task.of(fold_of((2**20, 5), (2**20, 1), "float32"))
    for follows in False, True:
        options = kernel.whole_options(dataclasses.replace(task, follows=follows), DEFAULT_GPU)
        runs = {dict(option.scheme.launch().variant.settings)["RUN"] for option in options}
        assert runs == ({1} if follows else {1, 5})


def test_an_empty_gradient_is_not_prefetched():
    (launch,) = tessreduce.plan(ArraySpec((0, 4), "complex128"), (1, 4))._steps
    assert not any(launch.geometry[0][0])


def fold_of(shape, src_dims, dtype, strides=None, **options):
    grad = ArraySpec(shape, dtype, element_strides=strides)
    return tessreduce.plan(grad, src_dims, backend="array-api", **options)._problem


@pytest.mark.parametrize("has_clusters", [True, False])
def test_every_option_keeps_to_cudas_limits(has_clusters):
    cases = [case for case, _ in random_cases(30, 2, ["float16", "float64"])]
    problems = [fold_of(case.grad, case.src, case.dtype, case.element_strides) for case in cases]
    gpu = DEFAULT_GPU._replace(has_clusters=has_clusters)
    launches = [
        option.scheme.launch()
        for problem in [*problems, fold_of((64, 2048), (1, 2048), "float64")]
        for option in kernel.whole_options(Task.of(problem), gpu)
    ]
    assert max(launch.shared_bytes for launch in launches) < 48 * 1024
    assert max(launch.grid[1] for launch in launches) == (8 if has_clusters else 1)


@pytest.mark.parametrize(("side", "bits"), [(32_000, 32), (46_000, 64)])
def test_an_echo_keeps_a_spare_bit_for_its_shifted_element_numbers(side, bits):
    shape = (side, side)
    x = ArraySpec(shape, "bfloat16")
    fold = fold_of(shape, (11_700, side), "bfloat16", (0, 1), weight=x, offset=(-1, 0))
    launches = kernel.plan_fold(fold._replace(echo=Echo(fold.out, fold.weight)), DEFAULT_GPU)
    assert launches[0].variant.index_bits == bits


def kernel_steps(case):
    grad = ArraySpec(case.grad, case.dtype, element_strides=case.element_strides)
    return tessreduce.plan(grad, case.src, backend="kernel")._steps


class TestBudgets:
    @pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
    @pytest.mark.parametrize(
        "name",
        ["style-32", "bias-64", "bias-256", "conv-bias-7", "nhwc-rgb", "wrap-pad", "ragged-3d"],
    )
    def test_200_batch_sizes_of_a_layer_need_at_most_4_kernels(self, name, dtype):
        (case,) = workload_cases([name], [dtype])
        variants = set()
        for batch in range(1, 201):
            src = (batch if case.src[0] > 1 else 1, *case.src[1:])
            steps = kernel_steps(dataclasses.replace(case, grad=(batch, *case.grad[1:]), src=src))
            variants |= {step.variant for step in steps}
        assert len(variants) <= 4

    def test_1000_random_shapes_need_at_most_100_kernels(self):
        cases = random_cases(1000, 0, ["float32"])
        assert len({step.variant for case, _ in cases for step in kernel_steps(case)}) <= 100

    def test_scratch_is_at_most_an_eighth_of_the_input_plus_4_mb(self):
        cases = workload_cases(WORKLOADS, ["bfloat16"])
        for case in cases + [case for case, _ in random_cases(200, 1, ["bfloat16"])]:
            scratch = sum(step.scratch_bytes for step in kernel_steps(case))
            assert scratch <= case.grad_bytes / 8 + 4e6


class TestCutensor:
    def test_a_short_row_under_a_kept_mode_takes_two_einsums(self):
        plan = tessreduce.plan(ArraySpec((32, 262144, 3, 3)), (32, 512, 1, 1), backend="cutensor")
        assert plan.einsum == "abcd->ac"
        assert str(plan).count("cutensorReduce") == 2

    def test_long_rows_take_one(self):
        plan = tessreduce.plan(ArraySpec((32, 512, 64, 64)), (32, 512, 1, 1), backend="cutensor")
        assert str(plan).count("cutensorReduce") == 1

    @pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
    def test_auto_picks_it_for_wide_columns_only_once_they_are_large(self, dtype):
        large, small = (tessreduce.plan(ArraySpec((n, 8192), dtype), 8192) for n in (50_000, 500))
        assert (large.backend, dict(large.reasons)) == ("cutensor", {})
        assert small.backend == "kernel"
        assert "slower" in small.reasons["cutensor"]


def test_a_plan_is_frozen_data():
    plan, again = (tessreduce.plan(ArraySpec((100, 7), "int32"), (3, 2)) for _ in range(2))
    assert plan == again == pickle.loads(pickle.dumps(plan))
    assert hash(plan) == hash(again)
    with pytest.raises(dataclasses.FrozenInstanceError):
        plan.backend = "cutensor"
    with pytest.raises(TypeError):
        plan.reasons["kernel"] = "no"

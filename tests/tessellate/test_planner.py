"""Plans as data: what they cover, what they cost, and how many kernels they need."""

import dataclasses
import itertools
import math
import pickle
import random
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tests.support import oracle

import tessreduce
from bench.cases import WORKLOADS, Case, workload_cases
from bench.random_cases import model_cases, random_cases
from tessreduce import ArraySpec
from tessreduce._core.program import H200, Gpu
from tessreduce._ops.tessellate import cuda, cutensor
from tessreduce._ops.tessellate.axes import big_size, two_passes
from tessreduce._ops.tessellate.axis import Axis
from tessreduce._ops.tessellate.cuda.kernels.sum_problem import KernelProblem
from tessreduce._ops.tessellate.cuda.rules import passes
from tessreduce._ops.tessellate.cutensor.reductions import Reduction
from tessreduce._ops.tessellate.regions import regions
from tessreduce._ops.tessellate.tuning import TUNING

many = settings(max_examples=300)


@st.composite
def small_problems(draw, steps=(1, 1, 2)):
    """A view of `arange`, so that each element holds its own address, and what to sum it to."""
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


def pairs_of_reduction(reduction):
    modes = reduction.modes
    index = np.indices([mode.extent for mode in modes]).reshape(len(modes), -1 if modes else 1)
    sources = reduction.source.start + np.array([mode.stride for mode in modes], int) @ index
    targets = reduction.target.start + np.array([mode.out_stride for mode in modes], int) @ index
    return list(zip(sources.tolist(), targets.tolist()))


class TestEachElementIsCoveredOnce:
    def test_by_the_regions_of_an_axis(self):
        for extent, period, shift in itertools.product(range(12), range(1, 6), range(5)):
            pairs, seen = [], set()
            for region in regions(Axis(extent, period, shift % period)):
                sources = range(region.src_start, region.src_start + region.length)
                assert seen >= set(sources) if region.revisits else seen.isdisjoint(sources)
                seen |= set(sources)
                for tile in range(region.tiles):
                    pairs += enumerate(sources, region.start + tile * period)
            assert sorted(pairs) == [(i, (i + shift) % period) for i in range(extent)]

    @many
    @given(small_problems(steps=(1, 2, -1)), st.data())
    def test_by_a_kernel_problem_whole_or_in_two(self, problem, data):
        view, src_dims, offset = problem
        kernel = KernelProblem.of(
            tessreduce.plan(spec_of(view), src_dims, offset=offset)._problem, TUNING
        )
        whole = pairs_of_axes(kernel.axes, kernel.big[0].start, kernel.out.start)
        assert sorted(whole) == expected_pairs(*problem)

        periods = [axis.period * data.draw(st.integers(1, 3)) for axis in kernel.axes]
        near_terms, near_out = two_passes(kernel.axes, periods)
        first = kernel.first_pass(near_terms)
        second = kernel.second_pass(first, near_out)
        onward = dict(pairs_of_axes(second.axes, 0, second.out.start))
        assert len(onward) == big_size(second.axes)
        halves = [(a, onward[b]) for a, b in pairs_of_axes(first.axes, first.big[0].start)]
        assert sorted(halves) == expected_pairs(*problem)

    @many
    @given(small_problems(), st.sampled_from([0, 4, 8]), st.sampled_from([0, 4, 8]))
    def test_by_cutensor_reductions_that_write_before_they_add(self, problem, grad_off, out_off):
        view, src_dims, offset = problem
        reduce = tessreduce.plan(spec_of(view), src_dims, offset=offset)._problem
        grad, out = (
            reduce.grad._replace(misalignment=grad_off),
            reduce.out._replace(misalignment=out_off),
        )
        covered, written = [], set()
        steps, _ = cutensor.steps.plan_reduce(reduce._replace(grad=grad, out=out), TUNING)
        for step in (each for each in steps if isinstance(each, Reduction)):
            pairs = pairs_of_reduction(step)
            targets = {target for _, target in pairs}
            assert targets <= written if step.adds else targets.isdisjoint(written)
            written |= targets
            covered += pairs
        assert sorted(covered) == expected_pairs(*problem)


@many
@given(small_problems(steps=(1, 2, -1)), st.sampled_from([1, 5, 32]))
def test_a_prefetch_stays_within_the_gradient(problem, size):
    view, src_dims, _ = problem
    strides = [size * stride // view.itemsize for stride in view.strides]
    grad = ArraySpec((*view.shape, size), element_strides=[*strides, 1])
    (launch, *_) = tessreduce.plan(grad, (*src_dims, 1), backend="kernel")._steps
    nbytes = 128 * launch.params["reduce"]["prefetched"]
    assert nbytes <= 4 * size * (view.max() - view.flat[0] + 1)
    if view.flags.c_contiguous:
        assert nbytes > 4 * size * view.size - 128


def test_a_launch_that_may_start_early_takes_no_read_only_loads():
    problem = KernelProblem.of(problem_of((2**20, 5), (2**20, 1), "float32"), TUNING)
    for number, run in (0, 5), (1, 1):
        (launch,) = passes.launches(problem._replace(pass_index=number), H200, 0)
        assert (launch.is_dependent, dict(launch.variant.constants)["RUN"]) == (number, run)


def test_an_empty_gradient_is_not_prefetched():
    (launch,) = tessreduce.plan(ArraySpec((0, 4), "complex128"), (1, 4))._steps
    assert launch.params["reduce"]["prefetched"] == 0


def problem_of(shape, src_dims, dtype, strides=None, **options):
    grad = ArraySpec(shape, dtype, element_strides=strides)
    return tessreduce.plan(grad, src_dims, backend="array-api", **options)._problem


def extreme_problem(rng):
    """Of any dtype, up to 8 axes and 2^34 elements, with gaps, broadcast axes, crops and shifts."""
    bits = sorted(rng.uniform(0, rng.choice([16, 26, 34])) for _ in range(rng.randint(1, 8)))
    shape = [round(2 ** (b - a)) for a, b in itertools.pairwise([0, *bits])]
    periods = [rng.choice([1, 1, n, n, n + 3, rng.randint(1, n), min(n, 8)]) for n in shape]
    strides, stride = [], rng.choice([1, 1, 1, 2])
    for extent in reversed(shape):
        strides.insert(0, stride * (rng.random() > 0.05))
        stride *= extent + (rng.random() < 0.1)
    dtype = rng.choice(["int8", "bfloat16", "float32", "float64", "complex128"])
    weight = rng.choice([None, None, ArraySpec(shape, dtype)])
    offset = (rng.choice([0, 0, 3]),) * len(shape)
    return problem_of(shape, periods, dtype, strides, weight=weight, offset=offset)


@pytest.mark.parametrize(
    "gpu",
    [H200, Gpu("an A100", 108, 108 * 2048, 2e6, False), Gpu("a T4", 40, 40 * 1024, 3e5, False)],
    ids=lambda gpu: gpu.name,
)
def test_every_program_keeps_to_cudas_limits_and_our_own(gpu):
    rng, clusters = random.Random(0), {1}
    cases = model_cases(500, 2, ["float16", "float64"])
    problems = [problem_of(case.grad, case.src, case.dtype) for case in cases]
    for problem in problems + [extreme_problem(rng) for _ in range(1500)]:
        program = cuda.plan(problem, gpu)
        assert sum(program.scratch.values()) <= problem.grad.nbytes / 8 + 4e6
        for launch in program.steps:
            assert launch.shared_bytes < 48 * 1024 and launch.threads <= 1024
            assert 0 < launch.grid[0] < 2**31 and 0 < launch.grid[1] < 2**16
            clusters.add(launch.grid[1] if launch.clustered else 1)
            if launch.variant.kernel == "staged":
                box = math.prod([axis["length"] for axis in launch.params["boxes"]["axes"]])
                sharing = (
                    math.prod(launch.params["outputs"]) * dict(launch.variant.constants)["LANES"]
                )
                assert box / sharing <= 1024, problem
            elif launch.variant.kernel != "direct":
                lanes = launch.params.get("group_size") or 2 ** launch.params["group_bits"]
                steps = math.ceil(launch.params["reduce"]["steps"] / lanes / launch.grid[1])
                assert steps * dict(launch.variant.constants)["UNROLL"] <= 1024, problem
    assert max(clusters) == (16 if gpu.has_clusters else 1)


@pytest.mark.parametrize(("side", "bits"), [(32_000, 32), (46_000, 64)])
def test_grad_x_keeps_a_spare_bit_for_its_shifted_element_numbers(side, bits):
    shape = (side, side)
    x = ArraySpec(shape, "bfloat16")
    reduce = problem_of(shape, (11_700, side), "bfloat16", (0, 1), weight=x, offset=(-1, 0))
    launches = cuda.plan(reduce._replace(src=reduce.out, grad_x=reduce.weight), H200).steps
    assert launches[0].variant.index_bits == bits


def kernel_steps(case):
    grad = ArraySpec(case.grad, case.dtype, element_strides=case.element_strides)
    return tessreduce.plan(grad, case.src, backend="kernel")._steps


class TestRules:
    @pytest.mark.parametrize(("dtype", "kernel"), [("bfloat16", "rows"), ("float32", "columns")])
    def test_rows_keep_cut_vectors_of_2_byte_types_alone(self, dtype, kernel):
        (launch,) = kernel_steps(Case("", (64, 48, 4097), (64, 1, 4097), dtype))
        assert launch.variant.kernel == kernel

    def test_a_period_that_leaves_a_vector_nearly_empty_is_not_kept_in_vectors(self):
        (launch,) = kernel_steps(Case("", (49152, 17, 17), (49152, 1, 17), "bfloat16"))
        assert dict(launch.variant.constants)["COLLAPSES"]

    @pytest.mark.parametrize(
        ("shape", "src_dims", "kernel"),
        [
            ((10**5, 14), (10**5, 1), "rows"),
            ((10**7, 14), (10**7, 1), "rows"),
            ((10**3, 3, 32, 14), (10**3, 1, 32, 1), "rows"),
            ((10**5, 49), (10**5, 1), "rows"),
            ((10**6, 49), (10**6, 1), "staged"),
            ((10**3, 3, 32, 17), (10**3, 1, 32, 1), "staged"),
            ((10**4, 7, 2, 7, 2), (10**4, 7, 1, 7, 1), "staged"),
        ],
    )
    def test_short_half_rows_are_staged_only_where_that_pays(self, shape, src_dims, kernel):
        (launch,) = kernel_steps(Case("", shape, src_dims, "bfloat16"))
        assert launch.variant.kernel == kernel

    @pytest.mark.parametrize(("rows", "kernel"), [(10**5, "rows"), (10**7, "staged")])
    def test_even_rows_of_bytes_are_staged_by_size_as_odd_ones_are(self, rows, kernel):
        (launch,) = kernel_steps(Case("", (rows, 14), (rows, 1), "int8"))
        assert launch.variant.kernel == kernel

    @pytest.mark.parametrize("outputs", range(10, 34))
    def test_clusters_leave_a_fifth_of_the_multiprocessors_free_if_they_can(self, outputs):
        (launch,) = kernel_steps(Case("", (outputs, 2**15), (outputs, 1)))
        assert launch.clustered and math.prod(launch.grid) <= 0.8 * H200.multiprocessors

    def test_only_pairs_are_clustered_on_large_inputs(self):
        paired, other = (kernel_steps(Case("", (n, 2**19), (n, 1))) for n in (64, 70))
        assert [(launch.grid, launch.clustered) for launch in paired] == [((64, 2), True)]
        assert len(other) == 2

    def test_large_inputs_get_no_cluster_of_over_two(self):
        for case, _ in random_cases(2500, 26, ["float16", "float32"]):
            launch, *_ = kernel_steps(case)
            assert not (launch.clustered and launch.grid[1] > 2 and case.grad_bytes > 70e6), case

    @pytest.mark.parametrize("vectors", [4, 8, 16])
    def test_a_row_unrolled_on_an_outer_axis_has_a_lane_for_each_vector(self, vectors):
        shape = (2048, 8, 56, 8 * vectors)
        (launch,) = kernel_steps(Case("", shape, (2048, 1, 56, 1), "float16"))
        assert launch.params["reduce"]["unroll"]["axis"] > 0
        assert 2 ** launch.params["group_bits"] == vectors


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

    @pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
    @pytest.mark.parametrize("kept", ["nt1", "n1c", "11c", "1tc"])
    def test_2048_sequence_lengths_of_a_layer_need_at_most_6_kernels(self, kept, dtype):
        variants = set()
        for tokens in range(1, 2049):
            shape = (8, tokens, 768)
            src = tuple(1 if letter == "1" else n for letter, n in zip(kept, shape))
            variants |= {step.variant for step in kernel_steps(Case(kept, shape, src, dtype))}
        assert len(variants) <= 6

    def test_1000_random_shapes_need_at_most_100_kernels(self):
        cases = random_cases(1000, 0, ["float32"])
        assert len({step.variant for case, _ in cases for step in kernel_steps(case)}) <= 100

    def test_a_plan_of_up_to_6_axes_takes_under_3_ms(self):
        def seconds(case):
            start = time.thread_time()
            kernel_steps(case)
            return time.thread_time() - start

        for case, _ in random_cases(300, 3, ["bfloat16", "float32"]):
            assert any(seconds(case) < 0.003 for _ in range(20)), case

    def test_scratch_is_at_most_an_eighth_of_the_input_plus_4_mb(self):
        cases = workload_cases(WORKLOADS, ["bfloat16"])
        for case in cases + [case for case, _ in random_cases(200, 1, ["bfloat16"])]:
            scratch = sum(step.bytes_written for step in kernel_steps(case)[:-1])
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

    @pytest.mark.parametrize(
        ("shape", "src_dims", "reason"),
        [
            ((32, 512, 4096), (32, 1, 4096), None),
            ((16384, 4096), (1, 4096), "no input under 360 MB"),
            ((24576, 4096), (1, 4096), None),
            ((2**26,), (1,), "no input under 360 MB"),
            ((2**27,), (1,), None),
            ((32, 262144, 3, 3), (32, 512, 1, 1), "all but wide columns and full sums"),
        ],
    )
    def test_auto_waits_longer_where_outputs_are_few(self, shape, src_dims, reason):
        plan = tessreduce.plan(ArraySpec(shape), src_dims)
        assert reason in plan.reasons["cutensor"] if reason else plan.backend == "cutensor"


def test_a_plan_is_frozen_data():
    plan, again = (tessreduce.plan(ArraySpec((100, 7), "int32"), (3, 2)) for _ in range(2))
    assert plan == again == pickle.loads(pickle.dumps(plan))
    assert hash(plan) == hash(again)
    with pytest.raises(dataclasses.FrozenInstanceError):
        plan.backend = "cutensor"
    with pytest.raises(TypeError):
        plan.reasons["kernel"] = "no"

"""GPUs that NVRTC or cuTENSOR does not know, AMD's, and parts of one in a green context."""

import importlib
import itertools
import math
from types import SimpleNamespace

import numpy as np
import pytest
from tests.support import oracle
from tests.support.checks import check_backward
from tests.support.host import Layout
from tests.support.problems import Problem
from tests.support.processes import GREEN_CONTEXT, run_code
from tests.support.targets import CUTENSOR, on

import tessreduce
from tessreduce import ArraySpec
from tessreduce._core.errors import Declined
from tessreduce._core.program import H200, Clear, Gpu
from tessreduce._ops.tessellate import cutensor
from tessreduce._runtime import backends, cuda


def problem_of(shape, src_dims):
    return tessreduce.plan(ArraySpec(shape), src_dims)._problem._replace(backends="auto")


@pytest.mark.parametrize(
    ("nvrtc", "driver", "target", "reason"),
    [
        ((13, 0), (13, 0), None, "NVRTC 13.0 can't compile for the V100 (sm_70)"),
        ((13, 0), (12, 8), "sm_70", "NVRTC is for CUDA 13 but the driver for 12"),
        ((12, 0), (12, 8), "sm_70", "the kernels need 12.1"),
        ((12, 9), (12, 2), "sm_70", None),
    ],
)
def test_why_a_gpu_has_no_kernels(nvrtc, driver, target, reason, monkeypatch):
    device = SimpleNamespace(gpu=H200._replace(name="V100"), capability=70, target=target)
    runtime = SimpleNamespace(
        compiler=SimpleNamespace(nvrtc_version=lambda: nvrtc),
        driver_version=lambda: driver,
        get_device=lambda index: device,
    )
    monkeypatch.setattr(cuda, "why_no_gpu", lambda: None)
    monkeypatch.setattr(cuda, "_driver", lambda: runtime)
    found = cuda.why_no_kernels.__wrapped__(0)
    assert reason in found if reason else found is None


def test_rocm_arrays_get_array_api_and_never_reach_nvidias_driver(monkeypatch):
    monkeypatch.delattr(cuda, "why_no_gpu")
    choice = backends.choose(problem_of((64, 64), 64), SimpleNamespace(is_rocm=True))
    assert choice.name == "array-api"
    assert all("ROCm" in str(choice.reasons[name]) for name in ("kernel", "cutensor"))


TRAINS = """
    import warnings
    import torch
    import tessreduce

    x = torch.arange(5.0, device="cuda", requires_grad=True)
    src = torch.tensor([1.0, 2.0], device="cuda", requires_grad=True)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        tessreduce.multiply(x, src, tiled_axes=0).sum().backward()
        for shape, src_dims in ((16, 2**17), (16, 1)), ((2**23,), (1,)):  # a cluster; two launches
            total = tessreduce.backward(torch.ones(shape, device="cuda"), src_dims)
            assert (total == shape[-1]).all()
    assert (x.grad.tolist(), src.grad.tolist()) == ([1, 2, 1, 2, 1], [6, 4])
    print(tessreduce.plan(x, 2).backend, len(caught), *(each.message for each in caught))
"""
NVRTC = "from tessreduce._runtime.cuda import compiler"


@pytest.mark.gpu
@pytest.mark.needs("torch")
class TestAGpu:
    def test_newer_than_nvrtc_runs_our_kernels_from_ptx(self, tmp_path):
        as_ptx = "known = compiler.target_for; "
        as_ptx += "compiler.target_for = lambda each: known(each)._replace(is_ptx=True)"
        printed = run_code(NVRTC, as_ptx, TRAINS, TESSREDUCE_CACHE_DIR=str(tmp_path))
        assert printed == "kernel 0\n"
        assert {path.suffix for path in tmp_path.iterdir()} == {".ptx"}

    def test_older_than_nvrtc_falls_back_with_one_warning(self):
        printed = run_code(
            NVRTC, "compiler.nvrtc.nvrtcGetSupportedArchs = lambda: (0, [990])", TRAINS
        )
        assert printed.startswith("array-api 1 ") and "can't compile for the NVIDIA" in printed

    def test_of_amds_falls_back_with_one_warning(self):
        as_rocm = "from tessreduce._frameworks.torch.tensors import Tensors; Tensors.is_rocm = True"
        printed = run_code(as_rocm, TRAINS)
        assert printed.startswith("array-api 1 ") and "ROCm" in printed


@pytest.mark.gpu
@pytest.mark.needs("torch")
class TestAGreenContext:
    @pytest.mark.parametrize("multiprocessors", [2, 16])
    @pytest.mark.parametrize("rows", [2, 16], ids=["clusters-of-16", "of-8"])
    def test_that_is_too_small_for_a_cluster_gets_the_same_sums(self, multiprocessors, rows):
        script = f"""
            grad, out = grad[:{rows}], out[:{rows}]

            def add_sums():
                tessreduce.backward(grad, out.shape, out=out, accumulate=True)

            with torch.cuda.stream(stream):
                add_sums()
                graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(graph, stream=stream):
                    add_sums()
                graph.replay()
                print(*out.unique().tolist())
        """
        printed = run_code(GREEN_CONTEXT.format(multiprocessors=multiprocessors), script)
        assert float(printed) == 2 * 2**17

    @pytest.mark.parametrize(
        "backend", ["kernel", "array-api", pytest.param("cutensor", marks=pytest.mark.cutensor)]
    )
    def test_is_still_current_after_a_call(self, backend):
        script = f"""
            context = checked(driver.cuCtxFromGreenCtx(green))
            for array in grad, cupy.asarray(grad):
                checked(driver.cuCtxSetCurrent(context))
                total = tessreduce.backward(array, (16, 1), backend={backend!r})
                assert int(checked(driver.cuCtxGetCurrent())) == int(context), type(array)
                checked(driver.cuCtxSynchronize())  # CuPy reads in the primary context.
                assert total.tolist() == [[2**17]] * 16
        """
        run_code(GREEN_CONTEXT.format(multiprocessors=16), script)


@pytest.mark.gpu
def test_cupy_arrays_of_another_gpu_leave_a_thread_without_a_context():
    """With one GPU, the thread only seems to be on another until it has a context."""
    script = """
        from concurrent.futures import ThreadPoolExecutor
        import cupy
        from cuda.bindings import driver
        import tessreduce
        from tessreduce._frameworks.cupy import CuPy

        def context():
            return int(driver.cuCtxGetCurrent()[1])

        def call():
            return tessreduce.backward(grad, 3, backend=backend), context()

        grad = cupy.ones(6)
        CuPy.current_device = staticmethod(lambda: 0 if context() else 1)
        for backend in "kernel", "array-api":
            with ThreadPoolExecutor(1) as thread:
                total, left = thread.submit(call).result()
            print(total.tolist(), left)
    """
    assert run_code(script).splitlines() == ["[2.0, 2.0, 2.0] 0"] * 2


@pytest.mark.parametrize(("bandwidth", "least"), [(3e5, 240e6), (4.8e6, 240e6), (8e6, 400e6)])
def test_no_gpu_gets_cutensor_for_smaller_inputs_than_the_one_measured(bandwidth, least):
    gpu, rows = Gpu("some GPU", 40, 40 * 1024, bandwidth, False), math.ceil(least / 4 / 65536)
    assert cutensor.plan(problem_of((rows, 65536), 65536), gpu).steps
    with pytest.raises(Declined, match=f"{least / 1e6:.0f} MB"):
        cutensor.plan(problem_of((rows - 1, 65536), 65536), gpu)


@pytest.mark.cutensor
@pytest.mark.parametrize(
    ("function", "status"),
    [
        ("create", "ARCH_MISMATCH"),
        ("create", "CUDA_ERROR"),
        ("create_plan", "INSUFFICIENT_WORKSPACE"),
    ],
)
def test_auto_passes_over_a_cutensor_that_fails_to_set_up(function, status, monkeypatch):
    cupy = importlib.import_module("cupy")
    binding = importlib.import_module("tessreduce._ops.tessellate.cutensor.binding")

    def fail(*arguments):
        raise binding.lib.cuTENSORError(binding.lib.Status[status])

    monkeypatch.setattr(binding.lib, function, fail)
    monkeypatch.setattr(binding, "_handle", binding._handle.__wrapped__)
    monkeypatch.setattr(binding, "_cached_plan", binding.Plan)
    rows = 13_001 + len(status)
    grad = cupy.ones((rows, 8192), "float32")
    assert status in tessreduce.plan(grad, 8192).reasons["cutensor"]
    assert (tessreduce.backward(grad, 8192) == rows).all()


BROADCASTS = [
    Problem((6, 5, 8), src_dims, layout=Layout(steps=steps), **options)
    for steps in itertools.product((0, 1), repeat=3)
    for src_dims in [(6, 1, 8), (4, 5, 1), (1, 7, 3)]
    for options in [{}, {"out": True, "accumulate": True, "offset": (0, 0, 1)}]
    if 0 in steps
]
BROADCASTS += [Problem((6, 5), (9, 2), out=True, src_layout=Layout(steps=(2, 3)))]


def run_on_the_host(steps, arrays):
    """As cuTENSOR would, on flat arrays."""
    for step in steps:
        if isinstance(step, Clear):
            arrays[step.array][:] = 0
            continue
        modes = [*step.modes, cutensor.reductions.Mode(1, 1, 1)]
        extents, strides, out_strides = np.array(modes).T
        assert strides.all() or out_strides.all(), "no call both sums and broadcasts"
        index = np.indices(extents).reshape(len(modes), -1)
        terms = step.scale * arrays[step.source.array][step.source.start + strides @ index]
        target, places = arrays[step.target.array], step.target.start + out_strides @ index
        if not step.adds:
            target[places] = 0
        np.add.at(target, places, terms)


@pytest.mark.parametrize("problem", BROADCASTS[:-1])
def test_cutensors_steps_for_a_broadcast_gradient_give_its_sums(problem):
    memory = np.arange(240.0) ** 2
    strides = [step * stride for step, stride in zip(problem.layout.steps, (40, 8, 1))]
    grad = np.ndarray(problem.shape, float, memory, strides=[8 * each for each in strides])
    spec, out = ArraySpec(grad.shape, "float64", element_strides=strides), np.ones(problem.src_dims)
    options = {"out": ArraySpec(out.shape, "float64"), "accumulate": problem.accumulate}
    plan = tessreduce.plan(spec, out.shape, backend="cutensor", **options, **problem.tiling)
    program = cutensor.plan(plan._problem, H200)
    arrays = {name: np.full(nbytes // 8, np.nan) for name, nbytes in program.scratch.items()}
    run_on_the_host(program.steps, arrays | {"grad": memory, "out": out.reshape(-1)})
    expected = oracle.backward(grad, out.shape, **problem.tiling) + problem.accumulate
    assert np.array_equal(out, expected)


@on(CUTENSOR[:1])
def test_no_zero_stride_reaches_cutensor(target, monkeypatch):
    lib = importlib.import_module("tessreduce._ops.tessellate.cutensor.binding").lib
    describe, strides = lib.create_tensor_descriptor, set()

    def record(*arguments):
        strides.update(arguments[3])
        return describe(*arguments)

    monkeypatch.setattr(lib, "create_tensor_descriptor", record)
    for problem in BROADCASTS:
        check_backward(target, problem)
    assert min(strides) == 1


def test_cutensor_declines_more_than_a_gpu_holds_unless_it_is_broadcast():
    backends = "cutensor", "kernel"
    assert "2^40" in tessreduce.plan(ArraySpec((2**52,)), 1, backend=backends).reasons["cutensor"]
    broadcast = ArraySpec((2**50, 4), element_strides=(0, 1))
    assert len(tessreduce.plan(broadcast, 4, backend="cutensor")._steps) == 1

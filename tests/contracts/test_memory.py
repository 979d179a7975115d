"""No copies, no aliases, no leaks, and all memory from the caller's allocator."""

import gc
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from tests.support.host import assert_equal, small_integers
from tests.support.targets import (
    ALL,
    CPU,
    CUTENSOR,
    FRAMEWORKS,
    KERNEL,
    NATIVE,
    NUMPY,
    TORCH_CPU,
    on,
)
from tests.support.workload import (
    SHAPE,
    TURNOVER,
    assert_mix_is_right,
    call_at_each_shape,
    new_shapes,
    run_mix,
)

import tessreduce

BIG = (32, 512, 1024)
BIG_BYTES = 32 * 512 * 1024 * 4

VIEWS = {
    "contiguous": lambda x: x,
    "transposed": lambda x: x.swapaxes(0, 2),
    "sliced-and-misaligned": lambda x: x[:, :-1, 1:],
}


def big_array(target, dtype="float32"):
    return target.repeating(small_integers(2**16, dtype), BIG)


class TestNoBigTemporary:
    @on(CPU + NATIVE)
    @pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
    @pytest.mark.parametrize("src_dims", [(8, 1), (5, 7, 9)], ids=["even", "ragged"])
    def test_backward(self, target, view, src_dims):
        grad = view(big_array(target))
        assert target.memory_taken_by(lambda: target.backward(grad, src_dims)) < BIG_BYTES / 2

    @on(FRAMEWORKS)
    def test_backward_of_halves_makes_no_float32_copy(self, target):
        grad = big_array(target, "bfloat16")
        assert target.memory_taken_by(lambda: target.backward(grad, (8, 1))) < BIG_BYTES / 4

    @on(CPU + NATIVE)
    def test_backward_of_a_broadcast_view(self, target):
        grad = target.put(np.broadcast_to(small_integers(BIG[-1]), BIG))
        assert target.memory_taken_by(lambda: target.backward(grad, (5, 7, 9))) < BIG_BYTES / 2

    @on(KERNEL)
    @pytest.mark.parametrize("part", [..., (0, slice(None), slice(1))], ids=["whole", "broadcast"])
    def test_backward_with_a_weight(self, target, part):
        grad = big_array(target)
        taken = target.memory_taken_by(lambda: target.backward(grad, (8, 1), weight=grad[part]))
        assert taken < BIG_BYTES / 4

    @on(FRAMEWORKS)
    @pytest.mark.parametrize("src_dims", [(8, 1), (5, 7, 9)], ids=["even", "ragged"])
    @pytest.mark.parametrize(
        "call",
        [
            lambda x, src: tessreduce.forward(src, BIG, offset=1),
            lambda x, src: tessreduce.add(x, src, offset=1, tiled_axes=(0, 1, 2)),
            lambda x, src: tessreduce.multiply(x, src, tiled_axes=(0, 1, 2)),
        ],
        ids=["forward", "add", "multiply"],
    )
    def test_layers_take_little_but_their_result(self, target, call, src_dims):
        x, src = big_array(target), target.put(small_integers(src_dims))
        assert BIG_BYTES <= target.memory_taken_by(lambda: call(x, src)) < 1.5 * BIG_BYTES


@on(FRAMEWORKS)
@pytest.mark.parametrize("shape", [(), (4, 6)], ids=str)
def test_a_result_that_equals_its_input_is_no_alias(target, shape):
    values = np.full(shape, 3, "float32")
    x, zero, one = (target.put(each) for each in (values, *map(np.array, np.float32([0, 1]))))
    results = [
        tessreduce.backward(x, shape),
        tessreduce.forward(x, shape),
        tessreduce.forward(x, (1, *shape))[0, ...],
        tessreduce.add(x, zero),
        tessreduce.multiply(one, x),
    ]
    target.copy(x, target.put(np.zeros(shape, "float32")))
    for result in results:
        assert_equal(target.get(result), values)


@on(FRAMEWORKS)
def test_a_broadcast_result_is_no_view(target):
    result = target.get(tessreduce.forward(target.put(np.ones((3, 1), "float32")), (2, 3, 4)))
    assert result.flags.c_contiguous


@on(ALL)
def test_a_result_is_not_reused_by_the_next_call(target):
    first = target.backward(target.put(np.ones((64, 8), "float32")), (8,))
    target.backward(target.put(np.zeros((64, 8), "float32")), (8,))
    assert target.get(first).tolist() == [64] * 8


class TestCallersAllocator:
    @on([KERNEL[0], CUTENSOR[0]])
    def test_cupy_calls_use_the_current_allocator_alone(self, target):
        x = target.put(small_integers(SHAPE))
        own, default = target.xp.cuda.MemoryPool(), target.xp.get_default_memory_pool()
        run_mix(target, x)
        gc.collect()
        default.free_all_blocks()
        before = default.total_bytes(), default.used_bytes()
        with target.xp.cuda.using_allocator(own.malloc):
            results = run_mix(target, x)
        assert (default.total_bytes(), default.used_bytes()) == before
        assert own.used_bytes() >= sum(result.nbytes for result in results)
        target.synchronize()

    @on([KERNEL[1], CUTENSOR[1]])
    def test_torch_calls_take_nothing_from_cupy(self, target):
        x = target.put(small_integers(SHAPE))
        assert KERNEL[0].memory_taken_by(lambda: run_mix(target, x)) == 0


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.stress
@pytest.mark.skipif(sys.platform != "linux", reason="reads the resident size from /proc")
@on([NUMPY, *NATIVE])
@pytest.mark.parametrize("chunk", range(3))
@pytest.mark.usefixtures("small_cache")
def test_new_shapes_leave_memory_bounded(target, chunk):
    """The four GPU targets see 108,000 shapes between them, no two alike."""
    count = 9000
    shapes = new_shapes(count, start=count * (3 * [*NATIVE, NUMPY].index(target) + chunk))

    def usage_after(shapes):
        call_at_each_shape(target, shapes)
        gc.collect()
        on_device = target.memory_in_use() if target.on_gpu else 0
        return np.array([sys.getallocatedblocks(), resident_bytes(), on_device])

    filled = usage_after(shapes[:TURNOVER])
    python_objects, host_bytes, device_bytes = usage_after(shapes[TURNOVER:]) - filled
    assert python_objects < count - TURNOVER
    assert host_bytes < 2**26
    assert device_bytes <= 0


@on(CPU + NATIVE)
@pytest.mark.parametrize("side", [2**23, 2**32], ids=["256-terabytes", "size-overflows-int64"])
def test_a_result_too_large_is_refused_and_the_next_call_works(target, side):
    one = np.ones((1, 1), "float32")
    small, column = target.put(one), target.put(np.broadcast_to(one, (side, 1)))
    error = MemoryError
    if target.framework == "torch":
        error = RuntimeError if target == TORCH_CPU else target.xp.OutOfMemoryError
    refusal = pytest.raises(error, match="alloc")
    if side**2 >= 2**63:
        refusal = pytest.raises(
            (error, ValueError, RuntimeError), match=r"alloc|big|large|overflow"
        )
    for call in (
        lambda: tessreduce.backward(small, (side, side), backend=(target.backend, "kernel")),
        lambda: tessreduce.forward(small, (side, side)),
        lambda: tessreduce.add(column, column.T),
        lambda: tessreduce.multiply(column, column.T),
    ):
        with refusal:
            call()
    values = small_integers(SHAPE)
    assert_mix_is_right(target, run_mix(target, target.put(values)), values)

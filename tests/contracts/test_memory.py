"""Results alias nothing, nothing leaks, and all memory comes from the caller's allocator."""

import gc
import os
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
from tests.support.caches import forget_calls
from tests.support.host import assert_equal, small_integers
from tests.support.operations import every_case, every_operation
from tests.support.targets import (
    ALL,
    CUTENSOR,
    FRAMEWORKS,
    KERNEL,
    NATIVE,
    NUMPY,
    on,
)
from tests.support.workload import (
    SHAPE,
    TURNOVER,
    call_at_each_shape,
    new_shapes,
    run_mix,
)

import tessreduce


@on(FRAMEWORKS)
@every_operation
@pytest.mark.parametrize("shape", [(), (4, 6)], ids=str)
def test_a_result_that_equals_its_input_is_no_alias(target, operation, shape):
    values = np.full(shape, 3, "float32")
    x, zero, one = (target.put(each) for each in (values, *map(np.array, np.float32([0, 1]))))
    results = operation.identities(tessreduce, x, zero, one)
    assert results
    target.copy(x, target.put(np.zeros(shape, "float32")))
    for result in results:
        assert_equal(target.get(result), values)


@on(ALL)
def test_a_result_is_not_reused_by_the_next_call(target):
    first = target.backward(target.put(np.ones((64, 8), "float32")), (8,))
    target.backward(target.put(np.zeros((64, 8), "float32")), (8,))
    assert target.get(first).tolist() == [64] * 8


@on(FRAMEWORKS)
@every_case
def test_a_call_keeps_no_array_alive(target, case):
    def call():
        arrays = [*map(target.put, case.arrays())]
        return [*map(weakref.ref, (*arrays, case.ours(*arrays)))]

    call()  # This loads modules and kernels.
    forget_calls()
    for _ in "planned", "cached":
        assert all(reference() is None for reference in call())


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

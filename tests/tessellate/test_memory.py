"""Large calls copy no input, and a result that can't be allocated is refused."""

import numpy as np
import pytest
from tests.support.host import small_integers
from tests.support.targets import (
    CPU,
    FRAMEWORKS,
    KERNEL,
    NATIVE,
    TORCH_CPU,
    on,
)
from tests.support.workload import (
    SHAPE,
    assert_mix_is_right,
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
def test_a_broadcast_result_is_no_view(target):
    result = target.get(tessreduce.forward(target.put(np.ones((3, 1), "float32")), (2, 3, 4)))
    assert result.flags.c_contiguous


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

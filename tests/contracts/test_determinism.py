"""The same call gives the same bits, whatever else has run or is running."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from tests.support.host import normal, poison
from tests.support.processes import run_code
from tests.support.targets import CPU, CUTENSOR, KERNEL, NATIVE, on
from tests.support.workload import SHAPE, bits_of, call_at_each_shape, digest, new_shapes, run_mix

import tessreduce


@on(NATIVE)
@pytest.mark.parametrize("calls", [200, pytest.param(10_000, marks=pytest.mark.stress)])
@pytest.mark.parametrize(
    ("shape", "src_dims"),
    [((4, 300_001), (4, 1)), ((20_001, 52), (52,)), ((1025, 1025), (24, 20))],
    ids=["rows", "columns", "ragged"],
)
def test_unsynchronised_calls(target, shape, src_dims, calls):
    grad = target.put(normal(shape))
    outs = target.put(poison((calls, *src_dims), "float32"))
    for call in range(calls):
        tessreduce.backward(grad, src_dims, out=outs[call], backend=target.backend)
    assert (target.get(outs) == target.get(target.backward(grad, src_dims))).all()


@on(CPU + NATIVE)
def test_eight_threads_on_eight_streams(target):
    """Work piles up behind a stall on every stream, and so reaches the GPU all at once."""
    threads, rounds = 8, 3 if target.on_gpu else 1
    inputs = [target.put(normal(SHAPE, seed)) for seed in range(threads)]
    alone = [bits_of(target, run_mix(target, x)) for x in inputs]
    start = threading.Barrier(threads, timeout=120)

    def work(x):
        with target.new_stream():
            run_mix(target, x)
            start.wait()
            target.stall()
            results = [run_mix(target, x) for _ in range(rounds)]
            return [bits_of(target, each) for each in results]

    with ThreadPoolExecutor(threads) as pool:
        together = list(pool.map(work, inputs))
    assert [own == [bits] * rounds for own, bits in zip(together, alone)] == [True] * threads


@on(NATIVE)
@pytest.mark.usefixtures("small_cache")
def test_after_the_caches_have_turned_over(target):
    before = digest(target)
    call_at_each_shape(target, new_shapes())
    assert digest(target) == before


@on([KERNEL[0], CUTENSOR[0]])
def test_in_another_process(target):
    printed = run_code(f"""
        from tests.support.targets import CuPy
        from tests.support.workload import digest
        print(digest(CuPy("cuda", {target.backend!r})))
    """)
    assert printed.strip() == digest(target)

"""torch.compile and torch.export."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("torch")

import torch
import torch.nn.functional as F
from tests.support.model import defined, model_inputs, ours
from tests.support.operations import CASES, Definition, cases
from tests.support.tensors import (
    ON_GPU,
    Calling,
    compile_whole,
    every_device,
    fresh_compiler,
    random,
    with_gradients,
)
from torch._dynamo.testing import CompileCounterWithBackend
from torch.testing import assert_close

import tessreduce

__all__ = ["fresh_compiler"]
pytestmark = pytest.mark.needs("torch")


@cases("backward-broadcast-weight", "multiply")
def test_complex_gradients(case):
    inputs = case.inputs(dtype=torch.complex128)
    compiled = compile_whole(case.ours)
    assert_close(with_gradients(compiled, inputs), with_gradients(case.defined, inputs))


@every_device
def test_one_inductor_graph_serves_even_ragged_and_cropped_shapes(device):
    counter = CompileCounterWithBackend("inductor")
    compiled = compile_whole(ours, counter, dynamic=True)
    for sizes in [(4, 20, 5), (6, 23, 7), (5, 8, 11), (7, 7, 7)]:
        inputs = model_inputs(device, *sizes)
        assert_close(with_gradients(compiled, inputs), with_gradients(defined, inputs))
    assert counter.frame_count == 1


def resized(library, x, scales):
    """Widths, counts and a stretch that are read from shapes."""
    width, count = scales.shape
    padded = library.pad(x, ((0, 0), (width, 1), (2, width)), ("reflect", "edge"))
    repeated = library.repeat(library.tile(padded, (count, 1, 1)), count, 1)
    return library.multiply(repeated, scales[None], stretch=(width, 2), tiled_axes=(1, 2))


def resized_inputs(device, *sizes):
    return [random(shape, device).requires_grad_() for shape in (sizes[:3], sizes[3:])]


RESIZED_SIZES = [(4, 5, 6, 3, 2), (3, 7, 4, 2, 5), (2, 2, 9, 6, 3)]


@every_device
def test_one_inductor_graph_serves_every_width_and_count(device):
    counter = CompileCounterWithBackend("inductor")
    compiled = compile_whole(partial(resized, tessreduce), counter, dynamic=True)
    for sizes in RESIZED_SIZES:
        inputs = resized_inputs(device, *sizes)
        expected = with_gradients(partial(resized, Definition), inputs)
        assert_close(with_gradients(compiled, inputs), expected)
    assert counter.frame_count == 1


@pytest.mark.parametrize("strict", [False, True])
def test_a_saved_program_pads_and_repeats_at_any_size(strict, tmp_path):
    module = Calling(lambda x, scales: resized(tessreduce, x, scales))
    free = tuple(dict.fromkeys(range(rank), torch.export.Dim.DYNAMIC) for rank in (3, 2))
    example = tuple(resized_inputs("cpu", *RESIZED_SIZES[0]))
    program = torch.export.export(module, example, dynamic_shapes=[free], strict=strict)
    torch.export.save(program, tmp_path / "model.pt2")
    loaded = torch.export.load(tmp_path / "model.pt2").module()
    for sizes in RESIZED_SIZES:
        inputs = resized_inputs("cpu", *sizes)
        expected = with_gradients(partial(resized, Definition), inputs)
        assert_close(with_gradients(loaded, inputs), expected)


def test_an_exported_width_may_be_0_and_an_exported_block_ragged():
    def call(x):
        scaled = tessreduce.multiply(x, x[0, ::4].clone(), stretch=4)
        return tessreduce.pad(scaled, ((0, 0), (0, 40 - x.shape[1])), "edge")

    free = [({1: torch.export.Dim.DYNAMIC},)]
    program = torch.export.export(Calling(call), (random((3, 13)),), dynamic_shapes=free).module()
    for length in 9, 16, 40:
        assert_close(program(random((3, length))), call(random((3, length))))


@every_device
@pytest.mark.parametrize("how", ["eager", "compiled", "vmap", "twice"])
@pytest.mark.parametrize("incoming", [torch.contiguous_format, torch.channels_last], ids=str)
def test_pad_and_repeat_keep_channels_last_both_ways(device, how, incoming):
    def resize(x):
        return tessreduce.repeat(tessreduce.pad(x, {2: 1, 3: (0, 2)}, "reflect"), 2, (2, 3))

    function = {
        "compiled": compile_whole(resize, "inductor", dynamic=True),
        "vmap": lambda x: torch.vmap(resize)(x[None])[0],
    }.get(how, resize)
    x = random((2, 8, 5, 6), device).contiguous(memory_format=torch.channels_last).requires_grad_()
    y = function(x)
    grad = random(y.shape, device).contiguous(memory_format=incoming)
    (to_x,) = torch.autograd.grad(y, x, grad, create_graph=how == "twice")
    assert y.is_contiguous(memory_format=torch.channels_last)
    assert how == "vmap" or to_x.stride() == x.stride()
    stock = F.interpolate(F.pad(x, (0, 2, 1, 1), "reflect"), scale_factor=2)
    assert_close((y, to_x), (stock, *torch.autograd.grad(stock, x, grad)))


def test_an_integer_argument_becomes_dynamic():
    def pad(library, src, width):
        return library.forward(src, (src.shape[0] + 2 * width,), offset=-width)

    counter = CompileCounterWithBackend("aot_eager")
    compiled, src = compile_whole(pad, counter), random((5,))
    for width in range(2, 9):
        assert_close(compiled(tessreduce, src, width), pad(Definition, src, width))
    assert counter.frame_count == 2


def test_keywords_and_ways_to_write_dims():
    def call(grad):
        return (
            tessreduce.backward(grad, 3, dtype=torch.float32, backend=("kernel", "array-api")),
            tessreduce.backward(grad, [2, 3], offset=[1], dtype="float32", backend="array-api"),
            tessreduce.backward(grad.to(torch.int8), grad[:2].shape),
        )

    grad = random((4, 7), dtype=torch.bfloat16)
    assert_close(compile_whole(call)(grad), call(grad), rtol=0, atol=0)


def test_the_backend_is_still_chosen_at_run_time():
    compiled = compile_whole(lambda grad: tessreduce.backward(grad, 3, backend="kernel"))
    with pytest.raises(tessreduce.BackendError, match="needs a CUDA array"):
        compiled(random((6,)))


@every_device
def test_out_and_accumulate(device):
    def call(grad, total, tiled):
        tessreduce.backward(grad, (2,), out=total[::2], accumulate=True)
        return tessreduce.forward(total, (6,), out=tiled)

    grad = torch.tensor([256, 0, 1, 0], dtype=torch.bfloat16, device=device)
    total, tiled = torch.ones_like(grad), grad.new_empty(6)
    assert compile_whole(call)(grad, total, tiled) is tiled
    assert tiled.tolist() == [258, 1, 1, 1, 258, 1]  # rounding 257 first would give 256


def test_transforms_inside_a_compiled_function():
    def per_sample(function):
        return torch.func.vmap(torch.func.grad(lambda x, s: function(x, s).sin().sum(), (0, 1)))

    case, inputs = CASES["multiply-shared"], (random((4, 5, 2)), random((4, 3, 2, 1)))
    assert_close(compile_whole(per_sample(case.ours))(*inputs), per_sample(case.defined)(*inputs))


def test_a_backward_pass_inside_a_compiled_function():
    def step(*inputs):
        ours(*inputs).sum().backward()

    inputs = model_inputs("cpu", 4, 20, 5)
    torch.compile(step, backend="aot_eager")(*inputs)
    assert_close([t.grad for t in inputs], torch.autograd.grad(defined(*inputs).sum(), inputs))


@pytest.mark.parametrize("mode", [torch.inference_mode, lambda: torch.autocast("cpu")])
def test_modes_around_a_compiled_function(mode):
    inputs = model_inputs("cpu", 4, 20, 5, torch.float32)
    with mode():
        result = compile_whole(ours)(*inputs)
    assert_close(result, compile_whole(ours)(*inputs), rtol=0, atol=0)
    assert_close(result, ours(*inputs))


@pytest.mark.filterwarnings("ignore:Dynamo")
@pytest.mark.parametrize("dims", [torch.tensor([7]), np.array([7])], ids=["tensor", "ndarray"])
def test_extents_that_break_the_graph_still_work(dims):
    compiled = torch.compile(lambda src, dims: tessreduce.forward(src, dims), backend="eager")
    assert compiled(torch.arange(3), dims).tolist() == [0, 1, 2, 0, 1, 2, 0]


@pytest.mark.filterwarnings("ignore:Dynamo")
def test_a_call_on_a_list_inside_a_compiled_function():
    def shift(x):
        return x + float(tessreduce.backward([1.0, 2.0, 3.0], 1)[0])

    assert torch.compile(shift, backend="eager")(torch.ones(3)).tolist() == [7, 7, 7]


def test_an_array_of_another_kind_is_a_type_error():
    with pytest.raises(TypeError, match="src is a NumPy array"):
        torch.compile(lambda x: tessreduce.add(x, [2.0]), backend="eager")(torch.ones(3))


def test_errors_keep_their_words():
    with pytest.raises(Exception, match=r"src_dims \(2, 2\) has 2 axes but grad \(6,\) has 1"):
        compile_whole(lambda grad: tessreduce.backward(grad, (2, 2)))(random((6,)))


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_is_dynamic_and_trainable(strict):
    free = torch.export.Dim.DYNAMIC
    program = torch.export.export(
        Calling(ours),
        tuple(model_inputs("cpu", 4, 20, 5)),
        dynamic_shapes=[({0: free}, {0: free, 1: free}, None)],
        strict=strict,
    )
    inputs = model_inputs("cpu", 6, 23, 7)
    assert_close(with_gradients(program.module(), inputs), with_gradients(defined, inputs))


FIRST_USE = """
import sys, warnings, numpy, torch, tessreduce
warnings.filterwarnings("error", message=".*(tessreduce|lru_cache).*")
torch._dynamo.config.error_on_recompile = True

@torch.compile(backend="aot_eager", fullgraph=True)
def scale(x, src):
    return tessreduce.backward(tessreduce.multiply(x, src, tiled_axes=1), src.shape)

x = torch.ones(4, 6, device=sys.argv[1], requires_grad=True)
src = torch.full((3,), 2.0, device=sys.argv[1], requires_grad=True)
for other in (numpy.ones(4), [1, 2], torch.ones(4), torch.nn.Parameter(torch.ones(4)), x):
    result = scale(x, src)
    assert result.tolist() == [16, 16, 16]
    assert torch.autograd.grad(result.sum(), (x, src))[1].tolist() == [8, 8, 8]
    tessreduce.backward(other, (2,))
"""


@every_device
def test_first_use_in_a_process_and_no_recompiles_as_caches_fill(device):
    command = [sys.executable, "-c", FIRST_USE, device]
    subprocess.run(command, check=True, timeout=300, cwd=Path(__file__).parents[2])


@pytest.mark.parametrize("device", [pytest.param("cuda", marks=ON_GPU)])
def test_inductors_cuda_graphs(device):
    compiled = torch.compile(ours, mode="reduce-overhead", fullgraph=True)
    for step in range(4):
        torch.compiler.cudagraph_mark_step_begin()
        inputs = [(t.detach() + step).requires_grad_() for t in model_inputs(device, 4, 20, 5)]
        results = [tensor.detach().clone() for tensor in with_gradients(compiled, inputs)]
        assert_close(results, with_gradients(defined, inputs))

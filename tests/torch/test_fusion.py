"""What `torch.compile` is given as plain operations, and that the promises hold for those."""

import pytest

pytest.importorskip("torch")

import torch
import torch.nn.functional as F
from tests.support.operations import Case
from tests.support.oracle import axes_to_tile
from tests.support.tensors import (
    ON_GPU,
    Calling,
    compile_whole,
    every_device,
    fresh_compiler,
    random,
    with_gradients,
)
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.testing import CompileCounterWithBackend
from torch._subclasses import FakeTensorMode
from torch.testing import assert_close

import tessreduce
from tessreduce._frameworks.base import check_call
from tessreduce._frameworks.torch import FRAMEWORK
from tessreduce._ops.tessellate.functions import MULTIPLY
from tessreduce._ops.tessellate.torch import decompositions

__all__ = ["fresh_compiler"]
pytestmark = pytest.mark.needs("torch")

PLAIN = [
    Case("affine", ((3, 5, 4), (3, 1, 4), (5, 1)), lambda t, *a: t.affine(*a)),
    Case("gated", ((3, 5, 4), (3, 1, 4), (3, 5, 4)), lambda t, *a: t.affine(*a)),
    Case("add", ((5, 4), ()), lambda t, x, s: t.add(x, s)),
    Case("shared", ((5, 4), (3, 1, 4)), lambda t, x, s: t.multiply(x, s)),
    Case("whole-tiles", ((6, 4), (3, 1)), lambda t, x, s: t.multiply(x, s, tiled_axes=0)),
    Case(
        "whole-blocks", ((6, 8), (3, 2)), lambda t, x, s: t.multiply(x, s, stretch=2, tiled_axes=1)
    ),
    Case("forward", ((3, 1),), lambda t, s: t.forward(s, (2, 6, 4))),
    Case("backward", ((2, 6, 4), (6, 1)), lambda t, g, w: t.backward(g, (3, 1), weight=w)),
    Case("scalars", ((), ()), lambda t, g, w: t.backward(g, (), weight=w)),
    Case("heads", ((2, 3, 4),), lambda t, x: t.repeat(x, 2, 1)),
    Case("tile", ((3, 2),), lambda t, x: t.tile(x, (2, 1, 2))),
]
OPAQUE = [
    Case("ragged", ((7, 4), (3, 1)), lambda t, x, s: t.multiply(x, s, tiled_axes=0)),
    Case("ragged-shift", ((7,), (), (3,)), lambda t, *a: t.affine(*a, tiled_axes=0)),
    Case("cropped", ((2, 4), (3, 4)), lambda t, x, s: t.add(x, s, tiled_axes=0)),
    Case("rolled", ((4,), (4,)), lambda t, x, s: t.add(x, s, offset=1)),
    Case("partial-block", ((5,), (3,)), lambda t, x, s: t.multiply(x, s, stretch=2)),
    Case("empty", ((0, 4), (4,)), lambda t, x, s: t.multiply(x, s)),
    Case("pad", ((3, 4),), lambda t, x: t.pad(x, ((0, 0), (0, 4)), "reflect")),
]


def listing(operators):
    """A backend that runs its graphs as they are, and adds ours among their operators to a set."""

    def compiler(graph, inputs):
        operators.update(str(n.target) for n in graph.graph.nodes if "tessreduce" in str(n.target))
        return torch._functorch.aot_autograd.make_boxed_func(graph)

    return aot_autograd(fw_compiler=compiler)


@every_device
@pytest.mark.parametrize("case", PLAIN + OPAQUE, ids=lambda case: case.name)
def test_which_calls_become_plain_operations(device, case):
    inputs, operators = case.inputs(device), set()
    found = with_gradients(compile_whole(case.ours, listing(operators)), inputs)
    assert_close(found, with_gradients(case.defined, inputs))
    assert bool(operators) == (case in OPAQUE)


@pytest.mark.parametrize("case", PLAIN, ids=lambda case: case.name)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_plain_results_are_laid_out_as_eager_ones_and_alias_nothing(case, dtype):
    inputs = case.inputs(dtype=dtype, requires_grad=False)
    inputs = [t.mT.contiguous().mT if t.ndim > 1 else t for t in inputs]
    with torch.autocast("cpu", torch.float16):
        found, eager = compile_whole(case.ours, "aot_eager")(*inputs), case.ours(*inputs)
    assert_close(found, eager, check_stride=True)
    assert found.untyped_storage() not in [each.untyped_storage() for each in inputs]


@every_device
def test_a_copy_that_changes_nothing_is_no_alias(device):
    x = random((3, 4), device)
    copies = compile_whole(
        lambda x: (tessreduce.forward(x, (3, 4)), tessreduce.backward(x, (3, 4)))
    )
    assert len({each.data_ptr() for each in (x, *copies(x))}) == 3


@pytest.mark.parametrize(
    "call",
    [
        lambda x: tessreduce.backward(x, (4,), backend="array-api"),
        lambda x: tessreduce.add(x, x[0], dtype=torch.float16),
        lambda x: tessreduce.add(x.cfloat(), x[0]),
        lambda x: tessreduce.backward(x.long(), (4,)),
    ],
    ids=["named backend", "float64 to half", "complex", "integers"],
)
def test_what_a_compiler_would_change_stays_ours(call):
    operators, x = set(), random((3, 4))
    assert_close(compile_whole(call, listing(operators))(x), call(x), rtol=0, atol=0)
    assert operators


def test_deterministic_algorithms_and_exports_keep_our_operators():
    model = Calling(lambda x: tessreduce.affine(x, x[0], x[1]))
    operators, x = set(), random((3, 4))
    torch.use_deterministic_algorithms(True)
    try:
        compile_whole(model, listing(operators))(x)
    finally:
        torch.use_deterministic_algorithms(False)
    assert operators == {"tessreduce.affine.default"}
    for strict in False, True:
        assert "tessreduce.affine" in str(torch.export.export(model, (x,), strict=strict).graph)


@pytest.mark.parametrize(
    ("x", "src", "is_plain"),
    [
        ((32, 256, 64, 64), (32, 256, 1, 1), True),
        ((32, 1024, 1152), (32, 1, 1152), True),
        ((2**24,), (), True),
        ((512, 512, 3, 3), (32, 1, 512, 1, 1), False),
        ((64, 256, 256, 3), (3,), False),
        ((2**24,), (4,), False),
        ((16, 16, 3, 3), (4, 1, 16, 1, 1), True),
    ],
    ids=str,
)
def test_large_sums_of_short_runs_stay_ours_on_a_gpu(x, src, is_plain):
    with FakeTensorMode():
        signatures = [(s, torch.empty(s).stride(), torch.float32, "cuda:0", 0) for s in (x, src)]
    entry = check_call(
        FRAMEWORK,
        MULTIPLY,
        MULTIPLY.parse(None, 1, axes_to_tile(x, src), None),
        (*signatures, None),
    )
    assert decompositions.suits_compiler(entry.problem) == is_plain


@pytest.mark.parametrize("tiled_axes", [(), (0, 1, 2)], ids=str)
def test_one_plain_graph_serves_every_size(tiled_axes):
    def layer(x, scale, shift):
        return tessreduce.affine(x, scale, shift, tiled_axes=tiled_axes)

    operators = set()
    counter = CompileCounterWithBackend(listing(operators))
    compiled = compile_whole(layer, counter, dynamic=True)
    for batch, length, width in (3, 5, 4), (2, 2000, 6), (7, 7, 7):
        shapes = (batch, length, width), (batch, 1, width), (width,)
        inputs = [random(shape, dtype=torch.float32).requires_grad_() for shape in shapes]
        assert_close(*(with_gradients(f, inputs) for f in (compiled, layer)), rtol=1e-4, atol=1e-4)
    assert (counter.frame_count, operators) == (1, set())


@every_device
def test_a_compiled_layer_saves_no_more_than_stock(device):
    def saved_bytes(affine):
        def layer(x, scale, shift):
            return F.silu(affine(F.layer_norm(x, x.shape[-1:]), 1 + scale, shift))

        shapes, saved = [(4, 64, 32), (4, 1, 32), (4, 1, 32)], []
        inputs = [random(s, device, torch.bfloat16).requires_grad_() for s in shapes]
        with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.nbytes), id):
            compile_whole(layer, "inductor")(*inputs)
        return sum(saved)

    assert 0 < saved_bytes(tessreduce.affine) <= saved_bytes(lambda x, s, b: x * s + b)


@every_device
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_halves_are_rounded_once_both_ways(device, backend):
    unit = 2.0**-7
    x = torch.full((258, 2), 1 + unit, dtype=torch.bfloat16, device=device)
    scale = x[0].clone().requires_grad_()
    shift = torch.full_like(x[:2, :1], -1 - 2 * unit).requires_grad_()
    result = compile_whole(lambda *a: tessreduce.affine(*a, tiled_axes=0), backend)(x, scale, shift)
    assert result.unique().tolist() == [unit**2]
    grad = torch.zeros_like(result)
    grad[0, 0], grad[0, 1], grad[2, 0] = 256, 1, 1  # Rounding 257 on the way would give 256.
    assert torch.autograd.grad(result, shift, grad)[0].flatten().tolist() == [258, 0]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=ON_GPU)])
@pytest.mark.parametrize(
    ("shape", "src_shape"), [((2**25, 2), (2,)), ((4096, 3), (3,)), ((2, 2**25), (2, 1))], ids=str
)
def test_long_sums_stay_accurate(device, shape, src_shape):
    def both(x, bias):
        return tessreduce.add(x, bias), tessreduce.backward(x, src_shape)

    compiled = compile_whole(both, "inductor", dynamic=False)
    bias = torch.zeros(src_shape, device=device, requires_grad=True)
    for x, tolerance in (torch.ones(shape), 0), (torch.rand(shape), 1e-6):
        x = x.to(device)
        result, total = compiled(x, bias)
        expected = x.sum_to_size(src_shape) if not tolerance else x.double().sum_to_size(src_shape)
        for found in total, *torch.autograd.grad(result, bias, x):
            assert (found - expected).norm() <= tolerance * expected.norm()

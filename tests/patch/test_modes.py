"""Patched operators under all that PyTorch can wrap around them."""

import io
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

pytest.importorskip("torch")

import torch
import torch.distributed as dist
from tests.support.patching import (
    CALLS,
    assert_same,
    deterministic,
    device,
    every_call,
    image,
    ours,
    whole_numbers,
    with_gradient,
)
from tests.support.processes import run_code
from torch import nn
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import tessreduce

__all__ = ["deterministic", "device"]
pytestmark = pytest.mark.needs("torch")


class Everything(nn.Module):
    """Small whole numbers stay exact."""

    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.tensor(2.0))

    def forward(self, x):
        return torch.cat([call(x * self.scale).flatten() for call in CALLS.values()])


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
@pytest.mark.parametrize("count", [1, 2, 3])
def test_convolutions_with_a_padding_mode(mode, count, device):
    conv = getattr(nn, f"Conv{count}d")(2, 2, 3, padding=1, padding_mode=mode, bias=False)
    nn.init.ones_(conv.to(device).weight)
    x = whole_numbers((2, 2, *[4] * count), device)
    assert ours(assert_same(lambda: [each.round() for each in with_gradient(conv, x)]))


@every_call
def test_autocast(name, device):
    for dtype in torch.float32, torch.bfloat16:
        with torch.autocast(device, torch.bfloat16):
            assert ours(assert_same(partial(with_gradient, CALLS[name], image(device, dtype))))


@every_call
@pytest.mark.parametrize("use_reentrant", [False, True])
def test_checkpointing(name, use_reentrant, device):
    def step():
        x = image(device)
        y = checkpoint(lambda x: CALLS[name](x).square(), x, use_reentrant=use_reentrant)
        y.sum().backward()
        return y, x.grad

    assert ours(assert_same(step))[name] == 2


@every_call
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_without_autograd(name, mode, device):
    with mode():
        for x in image(device), image(device).detach().clone():
            assert ours(assert_same(partial(CALLS[name], x))) == {name: 1}


@every_call
def test_results_can_be_changed_in_place(name, device):
    assert ours(
        assert_same(partial(with_gradient, lambda x: CALLS[name](x).mul_(2), image(device)))
    )


@every_call
def test_higher_and_batched_derivatives(name, device):
    def derivatives():
        x = image(device)
        y = CALLS[name](x)
        grads = torch.stack([y.detach(), -y.detach()])
        batched = torch.autograd.grad(y, x, grads, is_grads_batched=True, retain_graph=True)
        (first,) = torch.autograd.grad(y.pow(3).sum(), x, create_graph=True)
        with forward_ad.dual_level():
            tangent = forward_ad.unpack_dual(CALLS[name](forward_ad.make_dual(x, x + 1))).tangent
        return [*batched, first, *torch.autograd.grad(first.square().sum(), x), tangent]

    assert ours(assert_same(derivatives))


@every_call
@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_torch_func(name, device):
    def loss(x):
        return CALLS[name](x).square().sum()

    def transforms():
        x = image(device)
        batch = torch.stack([x, x + 1])
        return [
            with_gradient(torch.vmap(CALLS[name]), batch),
            torch.vmap(torch.func.grad(loss))(batch),
            torch.func.jvp(CALLS[name], (x,), (x,)),
            torch.func.hessian(loss)(x[:1]),
            torch.func.functionalize(CALLS[name])(x),
        ]

    assert_same(transforms)


def test_deterministic_reflect_gradients_under_torch_func(device, deterministic):
    x = torch.ones(2, 1, 4, device=device)
    with tessreduce.patch_torch():
        gradient = torch.func.grad(lambda x: nn.ReflectionPad1d(1)(x).sum())(x)
    assert gradient.tolist() == [[[1, 2, 2, 1]]] * 2


def test_a_sparse_incoming_gradient(device):
    def step():
        weight = torch.ones(1, 4, device=device, requires_grad=True)
        rows = torch.tensor([0, 2], device=device)
        nn.functional.embedding(rows, weight.repeat(3, 1), sparse=True).sum().backward()
        return weight.grad

    with tessreduce.patch_torch() as patch:
        assert step().tolist() == [[2] * 4]
    assert ours(patch) == {"repeat": 1}


def test_a_dispatch_mode_sees_the_same_operators(device):
    class Log(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen[-1].append(func)
            return func(*args, **(kwargs or {}))

    def step():
        seen.append([])
        with Log():
            return with_gradient(model, x)

    seen, model, x = [], Everything().to(device), image(device)
    assert_same(step)
    assert seen[0] == seen[1]


def test_subclasses_keep_their_type(device):
    class Tagged(torch.Tensor):
        pass

    x = image(device).as_subclass(Tagged)
    with tessreduce.patch_torch():
        assert {type(call(x)) for call in CALLS.values()} == {Tagged}
    assert_same(partial(with_gradient, Everything().to(device), x))


def test_every_thread_is_patched(device):
    model, x = Everything().to(device), image(device)
    with ThreadPoolExecutor(4) as pool:
        patch = assert_same(lambda: [*pool.map(partial(with_gradient, model), [x] * 8)])
    assert {ours(patch)[name] for name in CALLS} == {8}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_a_compiler_gets_the_same_graph(dynamic, mode, device):
    from torch._dynamo.testing import AotEagerAndRecordGraphs

    def step():
        torch.compiler.reset()
        backends.append(AotEagerAndRecordGraphs())
        model = Everything().to(device)
        compiled = torch.compile(model, backend=backends[-1], fullgraph=True, dynamic=dynamic)
        with mode():
            return with_gradient(compiled, image(device))

    backends = []
    assert_same(step)
    stock, patched = (
        [[node.target for node in g.graph.nodes] for g in each.fw_graphs + each.bw_graphs]
        for each in backends
    )
    assert stock == patched != []


def test_inductor(device):
    """PyTorch 2.11's fails on `Everything`, patched or not."""

    def sums(x):
        return torch.stack([call(x).square().sum() for call in CALLS.values()])

    def step():
        torch.compiler.reset()
        return with_gradient(torch.compile(sums, fullgraph=True), image(device))

    assert_same(step)


def test_compiled_autograd(device):
    def step():
        torch.compiler.reset()
        x = image(device)
        loss = Everything().to(device)(x).square().sum()
        with torch._dynamo.compiled_autograd._enable(torch.compile(backend="aot_eager")):
            loss.backward()
        return x.grad

    assert ours(assert_same(step)).keys() >= CALLS.keys()


@pytest.mark.parametrize("fullgraph", [False, True])
def test_deterministic_replicate_compiles_as_stock_does(fullgraph, device, deterministic):
    """On a GPU, PyTorch 2.11 breaks the graph there."""

    def step():
        torch.compiler.reset()
        pad = torch.compile(nn.ReplicationPad2d(1), backend="aot_eager", fullgraph=fullgraph)
        return with_gradient(pad, image(device))

    assert_same(step, may_raise=fullgraph)


def test_dynamo_does_not_compile_our_kernels(device):
    from torch._dynamo.testing import CompileCounter

    counter = CompileCounter()
    skipped = torch.compiler.disable(lambda x: x.repeat_interleave(2), recursive=False)
    torch.compiler.reset()
    with tessreduce.patch_torch() as patch:
        torch.compile(lambda x: skipped(x), backend=counter)(image(device))
    assert ours(patch)
    assert counter.frame_count == 0


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_needs_no_tessreduce(strict, device, tmp_path):
    model, x = Everything().to(device), image(device).detach()
    export = partial(torch.export.export, model, (x,), strict=strict)
    stock = export()
    graphs = [stock.graph_module.code, stock.run_decompositions().graph_module.code]
    with tessreduce.patch_torch():
        program = export()
        assert [program.graph_module.code, program.run_decompositions().graph_module.code] == graphs
        torch.export.save(program, tmp_path / "model.pt2")
    if strict:
        return
    printed = run_code(f"""
        import sys
        sys.modules["tessreduce"] = None
        import torch
        program = torch.export.load({str(tmp_path / "model.pt2")!r})
        print(program.module()(*program.example_inputs[0]).sum().item())
    """)
    assert float(printed) == model(x).sum().item()


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch has no TorchScript")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_torchscript(device):
    def traced_and_scripted():
        saved, x = io.BytesIO(), image(device)
        torch.jit.save(torch.jit.trace(Everything().to(device), x), saved)
        saved.seek(0)
        models = torch.jit.load(saved), torch.jit.script(nn.ReplicationPad2d(1))
        return [with_gradient(model, x) for model in models]

    assert ours(assert_same(traced_and_scripted))


def test_distributed_data_parallel(device, monkeypatch):
    def step():
        model = nn.parallel.DistributedDataParallel(Everything().to(device))
        for _ in range(2):
            model(image(device)).sum().backward()
        return model.module.scale.grad

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        assert ours(assert_same(step)).keys() >= CALLS.keys()
    finally:
        dist.destroy_process_group()


def test_cuda_graphs(device):
    if device == "cpu":
        pytest.skip("needs a GPU")

    def replayed():
        model, x = Everything().to(device), image(device)

        def step(x):
            y = model(x)
            return y, *torch.autograd.grad(y.square().sum(), x)

        torch.cuda.synchronize()
        with torch.cuda.stream(stream := torch.cuda.Stream()):
            step(x[:1].detach().requires_grad_())  # So the captured shape is a new one.
        torch.cuda.synchronize()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
            results = step(x)
        x.detach().add_(1)
        graph.replay()
        return [each.detach().clone() for each in results]

    assert ours(assert_same(replayed)).keys() >= CALLS.keys()

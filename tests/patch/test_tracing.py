"""The patch under `torch.compile`, which may use our operators, and under other tracers."""

import io
from functools import partial

import pytest

pytest.importorskip("torch")

import torch
import torch.nn.functional as F
from tests.support.patching import (
    ALL_NAMES,
    CALLS,
    Everything,
    assert_same,
    call_all,
    counts,
    deterministic,
    device,
    device_as_shipped,
    image,
    ours,
    set_least_sizes,
    take_cpu_tensors,
    whole_numbers,
    with_gradient,
)
from tests.support.processes import run_code
from torch import nn
from torch._dynamo.testing import AotEagerAndRecordGraphs, CompileCounterWithBackend
from torch.fx.experimental.proxy_tensor import make_fx

import tessreduce

__all__ = ["deterministic", "device", "device_as_shipped"]
pytestmark = pytest.mark.needs("torch")


def compiled_targets(function, x, **options):
    """Checks the compiled function against stock's. Gives both graphs' targets, and the patch."""

    def step():
        torch.compiler.reset()
        backends.append(AotEagerAndRecordGraphs())
        compiled = torch.compile(function, backend=backends[-1], fullgraph=True, **options)
        return with_gradient(compiled, x) if torch.is_grad_enabled() else compiled(x)

    backends = []
    patch = assert_same(step)
    nodes = [[n for g in b.fw_graphs + b.bw_graphs for n in g.graph.nodes] for b in backends]
    return *[[str(n.target) for n in each if n.op != "placeholder"] for each in nodes], patch


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("kind", CALLS)
def test_a_compiler_gets_our_operators_where_they_beat_it(kind, dynamic, device):
    name, call = CALLS[kind]
    stock, patched, patch = compiled_targets(call, image(device), dynamic=dynamic)
    if kind in ("reflect", "replicate", "circular", "nearest", "bilinear", "pool"):
        assert sum(target.startswith("tessreduce.") for target in patched) == 2
        assert counts(patch) == {name: (1, 0)}
    else:
        assert patched == stock


def test_a_compiler_keeps_a_reflection_along_one_axis(device):
    reflect = partial(F.pad, pad=(2, 1), mode="reflect")
    stock, patched, _ = compiled_targets(lambda x: reflect(x[0]), image(device))
    assert patched == stock != []


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("reason", ["inference", "small", "untagged"])
def test_otherwise_it_gets_the_same_graph(dynamic, reason, device, monkeypatch):
    if reason == "small":
        set_least_sizes(monkeypatch, 10**6)
    if reason == "untagged":  # The program has put its own tag on the compiler's caches.
        monkeypatch.setattr("tessreduce._patch.compiling.tag_caches", lambda names: None)
    with torch.inference_mode(reason == "inference"):
        stock, patched, _ = compiled_targets(
            Everything().to(device), image(device), dynamic=dynamic
        )
    assert patched == stock != []


def test_new_shapes_and_new_patches_compile_no_more_than_stock(device, monkeypatch):
    set_least_sizes(monkeypatch, 3000)  # The shapes lie on both sides of it.

    def frames(setting):
        torch.compiler.reset()
        counter = CompileCounterWithBackend("aot_eager")
        compiled = torch.compile(call_all, backend=counter, fullgraph=True)
        for shape in (2, 3, 4, 6), (5, 7, 12, 14), (2, 3, 6, 4), (9, 4, 20, 18):
            with setting():
                compiled(whole_numbers(shape, device).requires_grad_())
        return counter.frame_count

    # One graph has the first shape and one is dynamic. On a GPU, stock's own guards add a third.
    assert frames(tessreduce.patch_torch) == 2 <= frames(torch.enable_grad) < 4


@pytest.mark.parametrize(
    ("call", "lengths"),
    [
        *[
            (lambda x, mode=mode: F.pad(x, (0, -x.shape[-1] % 8), mode), (17, 18, 19, 24))
            for mode in ("reflect", "replicate")
        ],
        (lambda x: x.transpose(1, 2).repeat(1, 2, 1), (4, 6, 8, 20)),
        (lambda x: F.interpolate(x[..., :8], x.shape[-1], mode="linear"), (10, 12, 14)),
        (lambda x: F.interpolate(x.new_ones(2, 3, 8) * x.sum(), x.shape[-1]), (10, 12, 8)),
    ],
)
def test_planning_adds_no_guards(call, lengths, device):
    def frames():
        torch.compiler.reset()
        counter = CompileCounterWithBackend("aot_eager")
        compiled = torch.compile(call, backend=counter, fullgraph=True)
        for length in lengths:
            x = whole_numbers((2, 3, length), device).requires_grad_()
            torch.testing.assert_close(compiled(x), call(x))
        return counter.frame_count

    stock = frames()
    with tessreduce.patch_torch():
        assert frames() <= stock


def test_repeats_stay_in_one_graph_under_a_default_device_and_for_a_subclass(device):
    class Tagged(torch.Tensor):
        pass

    def repeats(x):
        return x.sin().repeat(2, 1, 1, 1).repeat_interleave(2).tile(2)

    def step(x):
        torch.compiler.reset()
        return torch.compile(repeats, backend="eager", fullgraph=True)(x)

    assert_same(partial(step, image(device).detach().as_subclass(Tagged)))
    with torch.device(device):
        assert_same(partial(step, image(device)))


@pytest.mark.parametrize("kind", [nn.Conv2d, nn.ConvTranspose2d])
def test_dynamo_does_not_compile_our_methods_where_it_skips_stocks(kind, device):
    def frames():
        torch.compiler.reset()
        model = nn.Sequential(*[kind(3 + i, 4 + i, 1) for i in range(3)]).to(device)
        model.compile(backend=(counter := CompileCounterWithBackend("eager")))
        model(image(device))
        return torch.tensor(counter.frame_count)

    assert_same(frames)


def test_inductor(device):
    def sums(x):
        return torch.stack([y.square().sum() for y in call_all(x)])

    def step():
        torch.compiler.reset()
        return with_gradient(torch.compile(sums, fullgraph=True), image(device))

    assert ours(assert_same(step)).keys() == {"pad", "interpolate", "adaptive_avg_pool"}


def test_inductors_caches_keep_patched_and_stock_graphs_apart(device):
    def runs_our_operators():
        torch.compiler.reset()
        compiled = torch.compile(CALLS["bilinear"][1])
        compiled(image(device))
        with torch.autograd.profiler.profile() as profile:
            compiled(image(device))
        return any(event.name.startswith("tessreduce::") for event in profile.function_events)

    assert not runs_our_operators()
    with tessreduce.patch_torch():
        assert runs_our_operators()
    assert not runs_our_operators()


def test_dynamo_may_first_be_used_while_patched():
    printed = run_code("""
        import torch, tessreduce, torch.nn.functional as F
        from torch import tile

        def layers(x):
            return tile(F.pad(x, (1, 1), "reflect"), (2,)).repeat(2, 1, 1)

        def run():
            torch.compiler.reset()
            compiled = torch.compile(layers, backend="eager", fullgraph=True)
            return compiled(torch.ones(1, 2, 3)).numel()

        with tessreduce.patch_torch():
            print(run())
        print(run())
    """)
    assert printed.split() == ["40", "40"]


def test_compiled_autograd(device):
    """It fails on stock's bilinear gradient, so ours is held to the eager one."""
    model, x = Everything().to(device), image(device)
    expected = torch.autograd.grad(model(x).sum(), (x, model.conv.bias))
    torch.compiler.reset()
    with tessreduce.patch_torch() as patch:
        loss = model(x).sum()
        with torch._dynamo.compiled_autograd._enable(torch.compile(backend="aot_eager")):
            loss.backward()
    torch.testing.assert_close((x.grad, model.conv.bias.grad), expected)
    assert ours(patch).keys() == ALL_NAMES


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
        torch.jit.save(torch.jit.trace(model, x), saved)
        saved.seek(0)
        parts = nn.ReplicationPad2d(1), nn.Upsample(8), model.conv, model.transposed
        return [each(x) for each in (torch.jit.load(saved), *map(torch.jit.script, parts))]

    model = Everything().to(device)
    assert_same(traced_and_scripted)


def test_torchscript_may_first_be_used_while_patched():
    if not hasattr(torch.jit, "script"):
        pytest.skip("this PyTorch has no TorchScript")
    printed = run_code("""
        import torch, tessreduce
        from torch import nn

        tessreduce.patch_torch()
        conv = nn.Conv2d(1, 1, 3, padding=1, padding_mode="reflect")
        layers = conv, nn.ConvTranspose2d(1, 1, 2), nn.Upsample(8), nn.AdaptiveAvgPool2d(2)
        print(torch.jit.script(nn.Sequential(*layers))(torch.ones(1, 1, 4, 4)).numel())
    """)
    assert printed.split() == ["4"]


@pytest.mark.parametrize("tracing_mode", ["real", "symbolic"])
def test_make_fx_gets_the_same_graph(tracing_mode, device, deterministic):
    codes = [make_fx(call_all, tracing_mode=tracing_mode)(image(device)).code]
    with tessreduce.patch_torch():
        codes.append(make_fx(call_all, tracing_mode=tracing_mode)(image(device)).code)
    assert codes[0] == codes[1]


def test_symbolic_trace_gets_the_same_graph(device):
    def layers(x):
        return torch.tile(F.pad(x, (1, 1, 1, 1), "reflect"), (2,)).repeat(2, 1, 1, 1)

    def codes():
        return [torch.fx.symbolic_trace(each).code for each in (layers, nn.Conv2d(1, 1, 1))]

    expected = codes()
    with tessreduce.patch_torch():
        assert codes() == expected


@pytest.mark.needs("onnxscript")
def test_onnx_gets_the_same_operators(monkeypatch, device="cpu"):
    take_cpu_tensors(monkeypatch)
    set_least_sizes(monkeypatch, 1)

    def operators():
        program = torch.onnx.export(model, (image(device).detach(),), dynamo=True, verbose=False)
        return [(node.domain, node.op_type) for node in program.model.graph]

    model = Everything().to(device).eval()
    expected = operators()
    with tessreduce.patch_torch():
        assert operators() == expected

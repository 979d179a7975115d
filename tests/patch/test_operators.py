"""Each patched operator against the stock one: values, dtypes, strides and errors."""

import importlib
import math
import random
from functools import partial

import pytest

pytest.importorskip("torch")

import torch
import torch.nn.functional as F
from tests.support.patching import (
    CALLS,
    assert_same,
    counts,
    deterministic,
    device,
    every_call,
    image,
    ours,
    whole_numbers,
    with_gradient,
)

import tessreduce
from tessreduce._frameworks.torch import compat
from tessreduce._patch import overrides

__all__ = ["deterministic", "device"]
pytestmark = pytest.mark.needs("torch")

OP_INFOS = [
    *[("nn.functional.pad", m) for m in ("reflect", "replicate", "replicate_negative", "circular")],
    *[("nn.functional.interpolate", mode) for mode in ("nearest", "nearest-exact")],
    *[(name, "") for name in ("nn.functional.upsample_nearest", "repeat", "tile")],
    ("repeat_interleave", ""),
]


def op_info(name, variant):
    module = importlib.import_module("torch.testing._internal.common_methods_invocations")
    (found,) = (op for op in module.op_db if (op.name, op.variant_test_name) == (name, variant))
    return found


@pytest.mark.needs("expecttest")
@pytest.mark.xdist_group("op-infos")  # They take seconds to import.
@pytest.mark.parametrize(("name", "variant"), OP_INFOS)
def test_pytorchs_own_samples(name, variant, device):
    op, taken = op_info(name, variant), 0
    for dtype in torch.float32, torch.bfloat16, torch.complex128, torch.int32, torch.bool:
        for sample in with_whole_factors(op.sample_inputs(device, dtype)):
            call = partial(_call_with, op, sample)
            x = whole_numbers(sample.input.shape, device, dtype)
            for laid_out in x, x.clone(memory_format=sample_format(sample.input)), spaced(x):
                patch = assert_same(partial(with_gradient, call, laid_out), may_raise=True)
                taken += sum(ours(patch).values())
    for wrong in op.error_inputs(device) if op.error_inputs_func else ():
        sample = wrong.sample_input
        assert_same(partial(_call_with, op, sample, sample.input), may_raise=True)
    assert taken or variant == "replicate_negative"  # Those crop an axis to nothing or less.


def with_whole_factors(samples):
    """PyTorch's own have none, so each that has a factor comes again with it rounded up."""
    for sample in samples:
        yield sample
        if factor := sample.kwargs.get("scale_factor"):
            sample.kwargs["scale_factor"] = math.ceil(factor)
            yield sample


def _call_with(op, sample, x):
    return op(x, *sample.args, **sample.kwargs)


def sample_format(x):
    formats = {4: torch.channels_last, 5: torch.channels_last_3d}
    return formats.get(x.ndim, torch.contiguous_format)


def spaced(x):
    return torch.stack([x, x], -1)[..., 0]


def in_any_layout(x, draw):
    order = draw.sample(range(x.ndim), x.ndim)
    permuted = x.permute(order).contiguous().permute([*map(order.index, range(x.ndim))])
    channels_last = x.clone(memory_format=sample_format(x))
    expanded = x[:1].expand(x.shape) if x.ndim else x
    return draw.choice([x, x, permuted, channels_last, channels_last, spaced(x), expanded])


def draw_pad(mode, draw):
    count = draw.randint(1, 3)
    shape = [draw.choice([1, 2, 3, 4, 5, 5]) for _ in range(count + draw.choice([1, 2, 2]))]
    widths = [draw.choice([-2, -1, 0, 0, 1, 1, 1, 1, 2, 2, 4]) for _ in range(2 * count)]
    # Where a crop leaves less than a margin copies, stock's results can be undefined.
    for index, extent in enumerate(shape[::-1][:count]):
        pair = widths[2 * index : 2 * index + 2]
        if extent + sum(min(width, 0) for width in pair) <= max(*pair, 0):
            widths[2 * index : 2 * index + 2] = [max(width, 0) for width in pair]
    return shape, partial(F.pad, pad=widths, mode=mode)


def draw_upsample(mode, draw):
    shape = [draw.randint(1, 5) for _ in range(draw.randint(3, 5))]
    factors = [draw.choice([1, 2, 2, 3, 3, 4, 2.1, 1.5]) for _ in shape[2:]]
    sizes = [int(extent * factor) for extent, factor in zip(shape[2:], factors)]
    options = draw.choice([{"size": sizes}, {"scale_factor": factors}])
    return shape, partial(F.interpolate, mode=mode, **options)


def draw_repeat(method, draw):
    shape = [draw.choice([0, 1, 1, 2, 2, 3, 4]) for _ in range(draw.randint(0, 4))]
    repeats = [draw.choice([-1, 0, 1, 1, 1, 2, 2, 2, 3]) for _ in range(draw.randint(0, 4))]
    return shape, lambda x: getattr(x, method)(repeats)


def draw_interleave(draw):
    shape = [draw.choice([0, 1, 1, 2, 2, 3, 4]) for _ in range(draw.randint(0, 4))]
    options = {"dim": draw.choice([None, None, -3, -1, 0, 1, 2])}
    options["output_size"] = draw.choice([None, None, 4])
    return shape, partial(
        torch.repeat_interleave, repeats=draw.choice([-1, 0, 1, 2, 2, 4]), **options
    )


DRAWS = {
    **{mode: partial(draw_pad, mode) for mode in ("reflect", "replicate", "circular")},
    **{mode: partial(draw_upsample, mode) for mode in ("nearest", "nearest-exact")},
    **{method: partial(draw_repeat, method) for method in ("repeat", "tile")},
    "repeat_interleave": draw_interleave,
}


@pytest.mark.parametrize("kind", DRAWS)
def test_random_calls_in_any_layout(kind, device):
    taken = 0
    for seed in range(60 if device == "cuda" else 300):
        shape, call = DRAWS[kind](draw := random.Random(seed))
        x = in_any_layout(whole_numbers(shape, device), draw)

        def lay_out(grad, seed=seed):
            return in_any_layout(grad, random.Random(-seed))

        taken += bool(ours(assert_same(partial(with_gradient, call, x, lay_out), may_raise=True)))
    assert taken > 5


@every_call
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_both_passes_are_ours(name, dtype, device):
    patch = assert_same(partial(with_gradient, CALLS[name], image(device, dtype)))
    has_own_gradient = name.endswith("2d")
    assert counts(patch) == dict.fromkeys(
        [name, f"{name}_backward"][: 1 + has_own_gradient], (1, 0)
    )


@pytest.mark.parametrize("mode", ["reflect", "replicate"])
def test_negative_widths_crop(mode, device):
    call = partial(F.pad, pad=(-2, 2, 1, -1), mode=mode)
    assert len(ours(assert_same(partial(with_gradient, call, image(device))))) == 2


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_factors_whose_reciprocals_round_badly_give_stocks_values(mode, device):
    x = torch.arange(3000.0, device=device).view(1, 1, -1)
    for factor in 3, 7, 10, 41, 47, 55, 61, 82, 97, 100:
        for options in {"scale_factor": factor}, {"size": 3000 * factor}:
            call = partial(F.interpolate, mode=mode, **options)
            patch = assert_same(partial(with_gradient, call, x))
            assert bool(ours(patch)) == (factor in (3, 7, 10, 100))


@every_call
def test_lazily_conjugated_tensors(name, device):
    x = (image(device) * (1 + 2j)).conj()
    assert_same(partial(with_gradient, CALLS[name], x), may_raise=True)
    with torch.inference_mode():
        assert_same(lambda: CALLS[name](x.detach().clone().conj()), may_raise=True)


@every_call
@pytest.mark.parametrize(
    "convert", [lambda x: x.to(torch.float8_e5m2), torch.Tensor.to_sparse], ids=["float8", "sparse"]
)
def test_tensors_that_we_do_not_cover(name, convert, device):
    x = convert(image(device).detach())
    assert not ours(assert_same(lambda: CALLS[name](x).float(), may_raise=True))


def test_a_gradient_of_the_wrong_shape_or_dtype_is_stocks_to_refuse(device):
    x, aten = image(device).detach(), torch.ops.aten
    for grad in x, x.new_ones(2, 3, 6, 7, dtype=torch.float64):
        call = partial(aten.replication_pad2d_backward, grad, x, [1] * 4)
        assert not ours(assert_same(call, may_raise=True))
    call = partial(aten.upsample_nearest2d_backward, x, [8, 10], x.shape)
    assert not ours(assert_same(call, may_raise=True))


@every_call
def test_small_tensors_are_stock_and_counted_once(name, device, monkeypatch):
    monkeypatch.setattr(overrides, "LEAST_ELEMENTS", 50_000)
    x = image(device)
    assert counts(assert_same(partial(CALLS[name], x))) == {name: (0, 1)}
    assert ours(assert_same(partial(CALLS[name], x.new_ones(500, 3, 6, 6)))) == {name: 1}


@pytest.mark.parametrize(
    "call",
    [
        lambda x: torch.ops.aten.reflection_pad1d(x, [1, 1, 1, 1]),
        lambda x: torch.ops.aten.replication_pad3d(x, [1, 1, 1, 1]),
        lambda x: torch.ops.aten.replication_pad1d_backward(x, x, [0, 0, 0, 0]),
        lambda x: torch.ops.aten.upsample_nearest1d(x, [8, 10]),
        lambda x: x.repeat(2**30, 2**30, 1, 1),
        lambda x: x.repeat_interleave(2**56, 0),
    ],
)
def test_wrong_dimensions_and_impossible_sizes_get_stock_errors(call, device):
    with pytest.raises(RuntimeError):
        call(image(device))
    assert not ours(assert_same(partial(call, image(device)), may_raise=True))


@pytest.mark.parametrize("name", ["reflection_pad2d", "upsample_nearest2d"])
def test_gradients_stay_out_of_python_until_a_large_tensor_comes(name, device, monkeypatch):
    monkeypatch.setattr(overrides, "LEAST_ELEMENTS", 50_000)
    small = partial(with_gradient, CALLS[name], image(device))
    large = partial(with_gradient, CALLS[name], whole_numbers((500, 3, 6, 6), device))
    for _ in range(2):
        assert counts(assert_same(small)) == {name: (0, 1)}
        patch = assert_same(lambda: [small(), large(), small()])
        assert counts(patch) == {name: (1, 2), f"{name}_backward": (1, 1)}
    assert "installation.py" not in torch._C._dispatch_dump_table(f"aten::{name}_backward")


@pytest.mark.parametrize("count", [1, 2, 3])
def test_deterministic_mode_may_start_after_the_forward_pass(count, device, request, monkeypatch):
    monkeypatch.setattr(overrides, "LEAST_ELEMENTS", 10**9)
    x = torch.ones(2, 3, *[4] * count, device=device, requires_grad=True)
    with tessreduce.patch_torch():
        y = F.pad(x, (1, 1) * count, "reflect")
        request.getfixturevalue("deterministic")
        y.sum().backward()
    assert x.grad.sum() == y.numel()


def test_circular_padding_gains_sooner_than_the_rest(device, monkeypatch):
    monkeypatch.setattr(overrides, "LEAST_ELEMENTS", 2**20)
    x = whole_numbers((1, 64, 8, 8), device)
    assert ours(assert_same(lambda: [call(x) for call in CALLS.values()])) == {"_pad_circular": 1}


@pytest.mark.parametrize(("width", "expected"), [(63, (0, 1)), (64, (1, 0))])
def test_circular_padding_on_both_sides_of_its_own_threshold(width, expected, device, monkeypatch):
    """It takes 256 times fewer elements than the rest: 64 rows of 64."""
    monkeypatch.setattr(overrides, "LEAST_ELEMENTS", 2**20)
    x = whole_numbers((1, 8, 8, width), device)
    patch = assert_same(partial(with_gradient, CALLS["_pad_circular"], x))
    assert counts(patch) == {"_pad_circular": expected}


@pytest.mark.parametrize("name", ["replication_pad2d", "repeat", "repeat_interleave"])
def test_a_copy_that_transposes_is_stock_but_its_gradient_is_ours(name, device):
    x = whole_numbers((2, 32, 4, 5), device).contiguous(memory_format=torch.channels_last)
    assert counts(assert_same(partial(CALLS[name], x))) == {name: (0, 1)}
    taken = ours(assert_same(partial(with_gradient, CALLS[name], x)))
    assert taken == {f"{name}_backward" if "pad" in name else name: 1}


class TestDeterministicAlgorithms:
    @pytest.fixture(autouse=True)
    def everything_is_small(self, device, monkeypatch):
        monkeypatch.setattr(overrides, "LEAST_ELEMENTS", 10**9)

    @pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
    @pytest.mark.parametrize("count", [1, 2, 3])
    @pytest.mark.parametrize("batch", [0, 2])
    def test_padding_is_ours_at_any_size(self, mode, count, batch, device, request):
        x = whole_numbers((batch, 3, *[4] * count), device)
        call = partial(F.pad, pad=(1, 2) * count, mode=mode)
        expected = with_gradient(call, x)
        request.getfixturevalue("deterministic")
        with tessreduce.patch_torch() as patch:
            actual = with_gradient(call, x)
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)
        assert ours(patch) or not batch

    def test_other_operators_still_need_their_size(self, device, deterministic):
        assert not ours(assert_same(partial(CALLS["repeat"], image(device))))

    @pytest.mark.parametrize("dtype", [torch.float32, torch.bool])
    def test_replicate_gives_what_the_slow_path_would(self, dtype, device, deterministic):
        def slow_path(call, x):
            """Where `F.pad` goes on a GPU."""
            pad = getattr(compat.decompositions(), compat.DETERMINISTIC_REPLICATE)
            return call(x) if x.is_cuda else pad(x, call.keywords["pad"])

        taken = 0
        for seed in range(60):
            shape, call = draw_pad("replicate", draw := random.Random(seed))
            x = whole_numbers([max(extent, 2) for extent in shape], device, dtype)
            x = x.clone(memory_format=draw.choice([sample_format(x), torch.contiguous_format]))
            taken += bool(ours(assert_same(partial(with_gradient, partial(slow_path, call), x))))
        assert taken == (60 if dtype.is_floating_point else 0)

    @pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
    def test_nothing_is_filled_first(self, mode, device, deterministic):
        if device == "cpu":
            pytest.skip("only our CUDA allocator leaves out the fill")
        x = image(device)
        grad = x.new_ones(2, 3, 6, 7)

        def step():
            torch.autograd.grad(F.pad(x, (1,) * 4, mode), x, grad)

        with tessreduce.patch_torch():
            step()
            with torch.autograd.profiler.profile() as profile:
                step()
        names = {event.name for event in profile.function_events}
        assert "aten::pad" in names or mode == "replicate"
        assert not {name for name in names if "fill" in name or "zero" in name or "index" in name}

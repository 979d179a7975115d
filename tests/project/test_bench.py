"""The parts of the benchmarks that need no GPU."""

import json
import math
import operator
import time
import weakref
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np
import pytest

from bench import reports
from bench.cases import ITEMSIZE, WORKLOADS, Case, workload_cases
from bench.cli import main
from bench.clock import wall_times
from bench.contenders.peers.formulas import boxes, pad_reshape_sum
from bench.random_cases import LARGEST_BYTES, LAYOUTS, SMALLEST_BYTES, random_cases
from bench.reports.figures import mean, measured, over_best, over_floor, summary
from bench.results import (
    AUTO,
    FLOOR,
    THIRD_PARTY,
    Declined,
    is_failure,
    new_row,
    recording,
    verdict,
)
from bench.timeline import MARKER, Event, busy_times

RESULTS = Path(__file__).parents[2] / "docs/results"
CASES = [
    Case("tiled", (6, 8), (3, 2)),
    Case("scalar", (5, 4), (1, 1)),
    Case("ragged", (7, 5, 9), (3, 2, 4)),
    Case("cropped", (3, 11), (5, 4)),
    Case("strided", (4, 7), (1, 3), strides=(1, 6)),
]
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def gradient(case):
    """A buffer of distinct values, and the case's view of it."""
    buffer = np.arange(1.0, case.span + 1) ** 2
    strides = [stride * buffer.itemsize for stride in case.element_strides]
    return buffer, np.ndarray(case.grad, buffer.dtype, buffer, strides=strides)


def scatter_add(grad, src):
    total = np.zeros(src)
    for index in np.ndindex(grad.shape):
        total[tuple(i % period for i, period in zip(index, src))] += grad[index]
    return total


def timed_row(name, **microseconds):
    row = new_row(Case(name, (4,), (2,)))
    row["results"] = {contender: {"us": us} for contender, us in microseconds.items()}
    return row


def record_of(rows, suite="backward"):
    return {"suite": suite, "machine": {"device": "a card"}, "complete": True, "rows": rows}


def printed(rows, suite="backward"):
    """The lines of a report, with single spaces between their cells."""
    return [" ".join(line.split()) for line in reports.render(record_of(rows, suite)).splitlines()]


@each_case
def test_pad_reshape_sum(case):
    _, grad = gradient(case)
    assert np.array_equal(pad_reshape_sum(grad, case.src, np.pad), scatter_add(grad, case.src))


@each_case
def test_boxes_cover_the_gradient_once_and_the_first_reaches_every_output(case):
    buffer, grad = gradient(case)
    total = np.zeros(math.prod(case.src))
    for number, box in enumerate(boxes(case)):
        for index in np.ndindex(*(mode.extent for mode in box.modes)):
            source = box.start + sum(i * mode.grad_stride for i, mode in zip(index, box.modes))
            target = sum(i * mode.src_stride for i, mode in zip(index, box.modes))
            assert number == 0 or total[target] > 0
            total[target] += buffer[source]
    assert np.array_equal(total.reshape(case.src), scatter_add(grad, case.src))


@each_case
def test_references_are_right_and_adjoint(case, torch):
    from bench import reference

    grad = torch.from_numpy(gradient(case)[1])
    total = reference.backward(grad, case.src)
    assert np.array_equal(total.numpy(), scatter_add(grad.numpy(), case.src))
    src = torch.arange(total.numel()).view(case.src)
    assert (reference.forward(src, case.grad) * grad).sum() == (src * total).sum()


def test_a_nan_or_a_wrong_shape_never_passes(torch):
    from bench.reference import Expected

    expected = Expected(torch.ones(2, dtype=torch.float64))
    assert "wrong" in verdict("torch", expected.error(torch.tensor([1, math.nan])), 1e-5)
    with pytest.raises(ValueError, match="shape"):
        expected.error(torch.ones(1))


@pytest.mark.parametrize("x_shape", [(2, 6, 3), (6, 3)])
def test_tiled_products_agree(x_shape, torch):
    from bench.contenders.peers.tiled_ops import with_repeat, with_view

    x, src = torch.randn(x_shape), torch.randn(2, 3, 1)
    for form in (with_repeat, with_view):
        assert torch.equal(form(operator.mul, x, src), x * src[:, torch.arange(6) % 3])


@pytest.fixture
def inputs(torch, monkeypatch):
    """The benchmark's inputs, from new pools of 4,096 bytes on the CPU."""
    from bench import inputs

    monkeypatch.setattr(inputs, "DEVICE", "cpu")
    monkeypatch.setattr(inputs, "_SMALLEST_POOL", 4096)
    inputs.release()
    yield inputs
    inputs.release()


def test_inputs_rotate_through_the_pool(inputs):
    case = Case("sliced", (4, 7), (1, 7), strides=(9, 1), start=2)
    grads = [inputs.fresh_grad(case) for _ in range(9)]
    assert {(grad.stride(), grad.storage_offset()) for grad in grads} == {((9, 1), 2)}
    assert len({grad.data_ptr() for grad in grads[:8]}) == 8
    assert grads[8].data_ptr() == grads[0].data_ptr()


def test_a_floor_that_fits_the_pool_allocates_nothing(inputs):
    grad = inputs.fresh((1000,), "float32")
    (read,) = inputs.fresh_bytes(15_001)
    assert (read.data_ptr(), read.nbytes) == (grad.data_ptr(), 15_008)


def test_scaling_multiplies_every_workloads_bytes():
    for case in workload_cases(list(WORKLOADS), ["float32"]):
        assert case.scaled(10).grad_bytes == 10 * case.grad_bytes
        assert case.scaled(10).span > 9 * case.span


def test_sweep_is_seeded_varied_and_within_its_sizes():
    drawn = random_cases(300, 0, list(ITEMSIZE))
    assert drawn[:20] == random_cases(20, 0, list(ITEMSIZE)) != random_cases(20, 1, list(ITEMSIZE))
    cases = [case for case, _ in drawn]
    assert all(SMALLEST_BYTES <= case.grad_bytes <= LARGEST_BYTES for case in cases)
    assert all(math.prod(case.grad) <= case.span <= 2 * math.prod(case.grad) for case in cases)
    assert {layout for _, layout in drawn} == set(LAYOUTS)
    assert {len(case.grad) for case in cases} == set(range(1, 7))
    assert {case.dtype for case in cases} == set(ITEMSIZE)
    roles = Counter(
        (s == d, s == 1, s > d, d % s > 0) for case in cases for d, s in zip(case.grad, case.src)
    )
    assert len(roles) == 5
    assert min(roles.values()) > 20


def test_events_are_summed_between_markers_with_overlaps_counted_once():
    spans = [(0, 1, "stray"), (2, 3, MARKER), (4, 6, "a"), (8, 11, "b"), (10, 12, "c")]
    spans += [(13, 14, MARKER), (15, 16, MARKER), (17, 18, "d")]
    events = [Event(1000 * start, 1000 * end, name) for start, end, name in reversed(spans)]
    assert busy_times(events) == [6, 0, 1]


@pytest.mark.parametrize(
    ("contender", "error", "fails"),
    [
        (AUTO, RuntimeError("fault"), True),
        ("tessreduce-cupy", RuntimeError("fault"), True),
        (FLOOR, RuntimeError("fault"), True),
        ("jax", RuntimeError("fault"), False),
        ("tessreduce-cutensor", Declined("half types"), False),
    ],
)
def test_an_exception_is_recorded_in_its_row(contender, error, fails):
    row = timed_row("a")
    with recording(row, contender):
        raise error
    assert str(error) in json.dumps(row)
    assert is_failure(row) == fails


@pytest.mark.parametrize("kind", [Declined, RuntimeError])
def test_a_recorded_exception_keeps_no_array_alive(kind):
    def check():
        answer = np.ones(1)
        with recording(timed_row("a"), "jax"):
            raise kind
        return weakref.ref(answer)

    assert check()() is None


@pytest.mark.needs("torch", "jax")
def test_varying_bits_are_found_in_any_frameworks_arrays(torch):
    from bench.contenders.peers import xla

    steady, calls = xla.jitted(lambda x: (x, x + 1)), count()
    drifting = replace(steady, call=lambda x: (x, x + next(calls)))
    assert steady.repeats_its_bits([torch.ones(3)])
    assert not drifting.repeats_its_bits([torch.ones(3)])


@pytest.mark.parametrize(
    ("contender", "error", "key"),
    [
        (AUTO, 0, "error"),
        (AUTO, 1e-3, "wrong"),
        ("tessreduce-jax", 1e-3, "wrong"),
        ("jax", 1e-3, "inaccurate"),
        ("jax", 1, "wrong"),
    ],
)
def test_only_a_peer_may_be_inaccurate(contender, error, key):
    assert list(verdict(contender, error, 1e-5)) == [key]


def test_summaries_skip_missing_figures_and_name_the_worst_row():
    rows = [
        timed_row("a", floor=10, tessreduce=10, jax=40, torch=20),
        timed_row("b", floor=10, tessreduce=40),
    ]
    assert mean(rows, over_floor(AUTO)) == pytest.approx(2)
    assert mean(rows, over_floor("jax", "torch")) == pytest.approx(2)
    excess = over_best([FLOOR], allowance=1)
    table = summary({"excess": (rows, excess), "absent": (rows, measured("cutensor"))})
    assert table.rows == [["excess", "2", "1.87", "3.90", "b float32"]]


def test_a_report_shows_failures_and_an_early_stop():
    row = timed_row("a", floor=1)
    row["results"][AUTO] = {"failed": "RuntimeError: fault"}
    text = reports.render(record_of([row]) | {"complete": False})
    assert "RuntimeError: fault" in text
    assert "stopped early" in text


def test_host_times_stand_beside_their_peers():
    rows = [timed_row("add", tessreduce=15, native=10), timed_row("a plan", tessreduce=3001)]
    assert printed(rows, "host")[-2:] == ["add `x + s` 15.0 10.0 1.50", "a plan - 3001.0 - -"]


def test_a_changed_constant_is_compared_with_the_present_one():
    row = timed_row("a", **{FLOOR: 1, "tessreduce-kernel": 2, "THREADS=128": 3}) | {"part": "drawn"}
    *_, present, changed = reports.render(record_of([row], "tuning")).splitlines()
    assert "2.000" in present and "1.500" in changed and "THREADS=128" in changed


def test_cpu_suite_then_its_table(tmp_path, capsys):
    path = str(tmp_path / "cpu.json")
    assert main(["cpu", "--workloads", "bias-4", "--json", path]) == 0
    assert main(["table", path]) == 0
    assert "| bias-4 |" in capsys.readouterr().out


@pytest.mark.needs("torch")
def test_cpu_layers_suite(capsys):
    assert main(["cpu_layers", "bias", "nearest-2x-nhwc", "--dtypes", "float32"]) == 0
    assert "nearest-2x-nhwc" in capsys.readouterr().out


@pytest.mark.needs("torch", "jax")
def test_cpu_resize_suite(capsys):
    assert main(["cpu_resize", "small-maps", "--dtypes", "float32"]) == 0
    assert "over `jax.image.resize`" in capsys.readouterr().out.partition("Summary")[2]


@pytest.mark.needs("torch", "jax")
def test_each_interpolation_is_the_same_in_every_form(torch):
    from bench.contenders.interpolation import INTERPOLATIONS, drawn_interpolations

    for whole in *INTERPOLATIONS.values(), *drawn_interpolations(10, seed=0):
        x, size = ([n // 16 + 2 for n in shape] for shape in (whole.x[2:], whole.size))
        layer = replace(whole, x=(2, 3, *x), size=(*size,))
        x, grad = layer.tensors(lambda shape: torch.randn(shape, dtype=torch.float64))
        result = layer.ours()(x)
        torch.testing.assert_close(layer.stock()(x), result)
        torch.testing.assert_close(layer.dense(torch.float64, "cpu")(x), result)
        if layer.is_the_same_in_jax and layer.channels_last:
            found, _ = layer.step_in_jax()(*[a.movedim(1, -1).float().numpy() for a in (x, grad)])
            np.testing.assert_allclose(found, result.movedim(1, -1), atol=1e-4)


@pytest.mark.parametrize("suite", ["backward", "models"])
def test_chart(suite, tmp_path):
    pytest.importorskip("matplotlib")
    path, png = tmp_path / "run.json", tmp_path / "chart.png"
    row = timed_row("a", floor=1, tessreduce=1.1, jax=3, native=2) | {"change": "patched"}
    path.write_text(json.dumps(record_of([row], suite)))
    assert main(["chart", str(path), str(png)]) == 0
    assert png.read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("sideways", "invalid choice"),
        ("--workloads style-33", "style-32"),
        ("--peers numpy", "torch-compile"),
        ("layers --dtypes int8", "bfloat16"),
        ("sweep --count 0", "positive"),
        ("tuning THREADS", "NAME="),
        ("table absent.json", "cannot read"),
        ("table list.json", "not written by"),
        ("chart cpu.json chart.png", "needs a run of backward"),
    ],
)
def test_bad_arguments_exit_2(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "list.json").write_text("[]")
    (tmp_path / "cpu.json").write_text(json.dumps(record_of([], suite="cpu")))
    with pytest.raises(SystemExit) as stop:
        main(arguments.split())
    assert stop.value.code == 2
    assert message in capsys.readouterr().err


@pytest.mark.needs("torch")
def test_each_resizing_is_the_same_in_both_forms():
    import torch

    from bench.contenders.copies import RESIZINGS

    for whole in RESIZINGS.values():
        own = len(getattr(whole, "pad", None) or getattr(whole, "repeat", whole.x))
        shape = (1,) * (len(whole.x) - own) + tuple(min(n, 600 // own**2) for n in whole.x[-own:])
        layer = replace(whole, x=shape)
        *operands, _ = layer.tensors(torch.randn)
        result = layer.ours()(*operands)
        assert result.shape == layer.result
        assert torch.equal(result, layer.stock()(*operands)), layer.name


@pytest.mark.parametrize("name", ["activations", "weights", "dit"])
def test_converted_models_have_the_gradients_of_stock_ones(name, torch):
    from bench.models.dit import Transformer
    from bench.models.operations import CONVERTED, STOCK
    from bench.models.stylegan import Synthesis

    model = Transformer(2, 8, 2, 5) if name == "dit" else Synthesis(2, (4, 6), name == "weights")
    model, inputs = model.double(), [each.double() for each in model.example(3)]
    gradients = [
        torch.autograd.grad(model(operations, *inputs).sin().sum(), [*model.parameters()])
        for operations in (CONVERTED, STOCK)
    ]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize(
    ("mode", "reached"),
    [
        ("reflect", {"pad", "conv_bias"}),
        ("circular", {"pad", "conv_bias"}),
        ("video", {"pad", "interpolate", "conv_bias"}),
    ],
)
def test_patched_models_reach_our_kernels(mode, reached, torch, monkeypatch):
    from tests.support.patching import ours, set_least_sizes, take_cpu_tensors

    from bench.models.generator import Generator
    from bench.models.operations import PATCHED
    from bench.models.video import VideoDecoder

    take_cpu_tensors(monkeypatch)
    set_least_sizes(monkeypatch, 1)
    is_video = mode == "video"
    model = VideoDecoder((2, 2, 2), (32, 32)) if is_video else Generator(mode, (8, 8), width=2)
    with PATCHED.setting() as patch:
        model(PATCHED, *model.example(1)).sum().backward()
    assert reached <= ours(patch).keys()


def test_a_contenders_setting_holds_for_its_own_calls_and_is_not_timed():
    inside, seen = [], []

    @contextmanager
    def setting(name):
        time.sleep(0.05)
        inside.append(name)
        yield
        inside.pop()

    times = wall_times(dict.fromkeys("ab", lambda: seen.extend(inside)), 2, setting=setting)
    assert seen == [*"abab"]
    assert max(times.values()) < 50_000


def test_a_mistyped_layer_leaves_the_last_results_alone(torch, tmp_path, capsys):
    (path := tmp_path / "results.json").write_text("kept")
    with pytest.raises(SystemExit, match="2"):
        main(["cpu_layers", "nope", "--json", str(path)])
    assert path.read_text() == "kept" and "nothing is named nope" in capsys.readouterr().err


def test_peers_wins_are_counted():
    lines = printed([timed_row("a", floor=10, tessreduce=11.5, jax=10.5)])
    assert "jax 1 1 1 a float32 1.10" in lines
    assert "auto less 0.5 us, over the best peer 1 1.05 1.05 a float32" in lines


def test_a_patched_models_wall_time_is_given_beyond_the_controls_noise():
    steps = {"slower": (104, 97), "level": (101, 103), "faster": (50, 102)}
    facts = {"change": "patched", "group": THIRD_PARTY}
    rows = [
        timed_row(name, native=100, tessreduce=ours, control=control) | facts
        for name, (ours, control) in steps.items()
    ]
    lines = printed(rows, "models")
    first = lines.index("slower 1.040 0.970 1.010")
    assert lines[first + 1 : first + 3] == ["level 1.010 1.030 1.000", "faster 0.500 1.020 0.520"]
    assert "wall time, over stock's 3 0.81 1.04 slower float32" in lines


def test_layers_are_compared_with_the_best_compiled_form():
    times = {"floor": 10, "tessreduce": 15, "compiled-torch": 14, "compiled-torch-repeat": 12}
    lines = printed([timed_row("adaln", **times) | {"part": "layer"}], "layers")
    assert "layers, over the best compiled form 1 1.25 1.25 layer adaln float32" in lines


@pytest.mark.parametrize("path", sorted(RESULTS.glob("*.json")), ids=lambda path: path.stem)
def test_the_results_in_the_docs_print(path, capsys):
    assert main(["table", str(path)]) == 0
    text = capsys.readouterr().out
    assert "| --- |" in text and "stopped early" not in text

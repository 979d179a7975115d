"""Whatever a template gives for a new length is what the checks and the planners give."""

import math
import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from operator import neg

import pytest
from tests.support.caches import forget_calls, kept_and_charged

import tessreduce
from tessreduce._core.layout import dense_strides
from tessreduce._core.op import GRAD
from tessreduce._core.program import H200
from tessreduce._core.variables import gcd, greatest
from tessreduce._frameworks import base
from tessreduce._ops import interpolate, tessellate
from tessreduce._runtime import backends, cache, cuda, templates
from tessreduce._runtime.cuda.launch import Launch
from tessreduce._runtime.table import FUNCTIONS
from tessreduce._runtime.templates import Templates

torch = pytest.importorskip("torch")
TENSORS = pytest.importorskip("tessreduce._frameworks.torch.tensors").TENSORS
recorded = pytest.importorskip("tessreduce._frameworks.torch.recorded")


@pytest.fixture(autouse=True)
def _on_an_h200(monkeypatch):
    for backend in tessellate.cuda, tessellate.cutensor, interpolate.cuda:
        monkeypatch.delattr(backend, "probe")
    monkeypatch.setattr(cuda, "describe_gpu", lambda index: H200)
    monkeypatch.setattr(cuda, "why_no_kernels", lambda index: None)
    monkeypatch.setattr(templates, "MISSES_PER_TEMPLATE", 1)
    forget_calls()
    yield
    forget_calls()


@pytest.fixture
def runs(monkeypatch):
    """Lists the calls that no template served."""
    found, run = [], Templates._run
    monkeypatch.setattr(Templates, "_run", lambda *args: found.append(args[1]) or run(*args))
    return found


def array(*shape, dtype="float32", order=None, misalignment=0):
    """Returns the signature of a CUDA tensor, which needs no memory."""
    native, device = getattr(torch, dtype), torch.device("cuda:0")
    return torch.Size(shape), dense_strides(shape, order), native, device, misalignment


def forward(length, mode):
    options = (16, 32, length + 6), 0, (-3,), mode, 1, "all"
    return "forward", (None, array(16, 32, length), None), options


def pad(x, mode, *widths):
    return "pad", (None, x, None), (((0, 0), (0, 0), *widths), mode)


def layer(name, x, *sources, stretch=1):
    return name, (x, *sources, None), (None, stretch, (), x[2])


def resize(x, size, mode, factor=None, antialias=False):
    return "interpolate", (x, None), (size, factor, mode, False, antialias, None)


def images(n, m, **named):
    return array(8, 64, n, m, **named)


LAST = {"dtype": "bfloat16", "order": (0, 2, 3, 1)}

COMMON = {
    "reflect": lambda n, m: forward(n * m, "reflect"),
    "edge": lambda n, m: forward(n * m, "edge"),
    "wrap": lambda n, m: forward(n * m, "wrap"),
    "images": lambda n, m: pad(images(n, m, dtype="bfloat16"), "reflect", (1, 1), (1, 1)),
    "channels-last": lambda n, m: pad(images(n, m, **LAST), "edge", (1, 1), (1, 1)),
    "volumes": lambda n, m: pad(array(2, 8, 16, n, m), "reflect", (1, 1), (2, 2), (2, 2)),
    "bias": lambda n, m: layer("add", array(16, 64, n * m, dtype="bfloat16"), array(64, 1)),
    "last bias": lambda n, m: layer("add", images(n, m, **LAST), array(64, 1, 1)),
    "repeat": lambda n, m: ("repeat", (None, images(n, m), None), (2, (2, 3))),
    "tile": lambda n, m: ("tile", (None, array(1, n * m // 16, 256), None), ((16, 1, 1),)),
    "doubling": lambda n, m: resize(images(n, m), None, "bilinear", factor=2),
}
"""Each gives a function's name, its signatures and its options, for two lengths."""

CALLS = COMMON | {
    "widths": lambda n, m: pad(array(4, 6, n * 50), "symmetric", (m // 8, m % 5)),
    "misaligned": lambda n, m: pad(array(3, n, m, misalignment=4 * (n % 4)), "constant", (2, 1)),
    "huge": lambda n, m: forward(n**3 * m**3 * 7, "reflect"),
    "offsets": lambda n, m: (
        "forward",
        (None, array(9, n), None),
        ((m, n * m), 0, (0, n - m), "wrap", 1, "all"),
    ),
    "columns": lambda n, m: ("tile", (None, array(1, 1024 * n), None), ((64 * m, 1),)),
    "blocks": lambda n, m: layer(
        "multiply", array(n, m * 9), array(n, -(-m * 9 // 32)), stretch=(1, 32)
    ),
    "affine": lambda n, m: layer("affine", images(n, m), array(8, 64, 1, 1), array(n, m)),
    "misfits": lambda n, m: layer("add", array(5, n % 4, m), array(m % 4, 1)),
    "sizes": lambda n, m: resize(images(64, 48), (n, m), "bilinear"),
    "antialias": lambda n, m: resize(images(n, m, **LAST), (96, 96), "cubic", antialias=True),
    "small-maps": lambda n, m: resize(array(n, m, 7, 9), (n % 5 + 12, m % 7 + 12), "bilinear"),
    "nearest": lambda n, m: resize(array(4, 80, n * 3), m * 7 + 1, "nearest"),
}


def lengths(seed, count, least=0):
    """Without a `least`, some are tiny, round or equal, which takes other paths."""
    rng = random.Random(seed)
    for _ in range(count):
        n, m = rng.randrange(least, 400), rng.randrange(least, 400)
        odd = [(n % 5, m), (n, m % 3), (n, n), (n // 8 * 8, m // 32 * 32), (n % 9, m % 9)]
        yield rng.choice(odd) if not least and rng.random() < 0.4 else (n, m)


def plans(name, signatures, options, is_fresh=False):
    """Returns the problem and the program of a call and of its gradients, or else its error."""
    function = FUNCTIONS[name]
    try:
        entry = base.check_call(TENSORS, function, function.parse(*options), signatures)
    except ValueError as error:
        return str(error)
    op, out = entry.op, entry.problem.out
    named = dict(zip(op.operands, signatures))
    named[GRAD] = out.shape, out.strides, getattr(torch, out.dtype.name), signatures[-2][3], 0
    calls = [each and op.vjp(n, *entry.layouts) for n, each in zip(op.operands, entry.layouts)]
    entries = [entry]
    for call in (*calls, op.fused_vjp(calls, *entry.layouts)):
        if call and call.op:
            entries.append(base.check_op(TENSORS, call.op, (*map(named.get, call.operands),)))
    check = cache.cached(Templates, recorded.check_backward, (*map(bool, entry.layouts),)).call
    *_, checked = check(entry.problem, entry.layouts, named[GRAD])
    by_op = [(each.problem, each.layouts) for each in entries[1:]]
    assert by_op[-1] in checked and all(each in by_op for each in filter(None, checked))
    return [(each.problem, each.layouts, program(each.problem, is_fresh)) for each in entries]


def program(problem, is_fresh):
    if isinstance(problem, interpolate.Resize) and not problem.resamplings:
        return None  # It is lowered as a copy.
    name, _, (_, steps, scratch), reasons, _ = backends.choose(problem, TENSORS, is_fresh)
    steps = [step.packed() if isinstance(step, Launch) else step for step in steps]
    return name, steps, scratch, repr(reasons)


def fresh_plans(calls):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(templates, "MOST_TEMPLATES", 0)
        forget_calls()
        found = [plans(*call, is_fresh=True) for call in calls]
    forget_calls()
    return found


@pytest.mark.parametrize("name", CALLS)
def test_a_length_has_its_own_plan_in_any_order_of_calls(name):
    calls = [CALLS[name](*pair) for pair in lengths(name, 40)]
    expected = fresh_plans(calls)
    for step in 1, -1:
        forget_calls()
        for _ in range(2):  # The second time, nearly every call has a template.
            assert repr([plans(*call) for call in calls[::step]]) == repr(expected[::step])


def test_kinds_do_not_mix_even_between_threads(monkeypatch):
    monkeypatch.setattr(templates, "MISSES_PER_TEMPLATE", 3)
    calls = [call(*pair) for pair in lengths(0, 12, least=32) for call in CALLS.values()]
    expected = fresh_plans(calls)
    with ThreadPoolExecutor(4) as pool:
        assert [*pool.map(lambda call: plans(*call), calls)] == expected


@pytest.mark.parametrize("name", COMMON)
def test_a_few_templates_serve_most_lengths(name, runs):
    for pair in lengths(0, 60, least=64):
        plans(*COMMON[name](*pair))
    calls = [COMMON[name](*pair) for pair in lengths(1, 60, least=64)]
    runs.clear()
    found = [plans(*call) for call in calls]
    assert len(runs) < 15
    assert found == fresh_plans(calls)


def test_other_constants_get_other_templates(monkeypatch):
    call = forward(50_000, "reflect")
    before = plans(*call)
    tuning = tessellate.tuning
    monkeypatch.setattr(tuning, "TUNING", replace(tuning.TUNING, expand_block_size=64))
    assert before != plans(*call) == plans(*call, is_fresh=True)


def test_a_program_with_few_shapes_makes_no_template(monkeypatch):
    monkeypatch.undo()
    monkeypatch.setattr(templates, "_Kind", lambda example: pytest.fail("it made a kind"))
    for length in [*range(4, 16)] * 3:
        tessreduce.pad(torch.ones(length, requires_grad=True), 2, "reflect").sum().backward()


def test_only_a_path_that_keeps_coming_gets_a_template(monkeypatch, runs):
    monkeypatch.setattr(templates, "MISSES_PER_TEMPLATE", 4)
    call = Templates(lambda n: "abcdefgh"[n // 100]).call
    common, rare = [*range(10, 90)], [*range(100, 800, 100)] * 3
    assert "".join(map(call, common + rare + common)) == "a" * 80 + "bcdefgh" * 3 + "a" * 80
    assert runs == [(n,) for n in common[:4] + rare]
    runs.clear()
    assert [call(n) for n in (101, 102, 201)] == ["b", "b", "c"]
    assert runs == [(101,), (201,)]


def test_values_and_gradients_are_right_at_every_length():
    for length in range(4, 40):
        x = torch.arange(2.0 * length).view(1, 2, length).requires_grad_()
        ours = tessreduce.pad(x, {2: (3, length % 4)}, "reflect")
        theirs = torch.nn.functional.pad(x, (3, length % 4), "reflect")
        assert torch.equal(ours, theirs)
        assert torch.equal(*[torch.autograd.grad(y, x, theirs)[0] for y in (ours, theirs)])


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=str)
@pytest.mark.parametrize("learners", [(0,), (1,), (2,), (0, 1, 2)], ids=str)
def test_a_layer_has_its_gradients_at_every_length_and_layout(dtype, learners):
    for length in range(2, 12):
        shapes = (3, length), (3, 1), (3, length)
        operands = [torch.randn(shape, dtype=dtype) for shape in shapes]
        inputs = [operands[index].requires_grad_() for index in learners]
        ours, theirs = tessreduce.affine(*operands), operands[0] * operands[1] + operands[2]
        for grad in torch.randn_like(ours), torch.randn(length, 3, dtype=dtype).T:
            both = [torch.autograd.grad(y, inputs, grad, retain_graph=True) for y in (ours, theirs)]
            torch.testing.assert_close(*both)


def test_templates_keep_no_more_than_they_are_charged():
    problems = [
        plans(*call(100, 200))[-1][0] for call in CALLS.values() if call is not CALLS["huge"]
    ]
    kept, charged = kept_and_charged(lambda: [backends.choose(p, TENSORS).name for p in problems])
    assert charged / 4 < kept <= charged


FUNCTIONS_OF_TWO = {
    "arithmetic": lambda a, b: [a * b - a // 3, divmod(-a, 7), a / 8, 1 << a % 9, abs(a - b)],
    "branches": lambda a, b: {"most": max(a, b, 20), "order": sorted([(a, "a"), (b, "b")])},
    "steps": lambda a, b: (gcd(a, b), greatest(a, b / 2), math.floor(a * 0.3), round(b / 4)),
    "indices": lambda a, b: ("abc"[a % 3], [0] * (b % 4), {1: "one"}.get(a % 2), f"{b % 5}"),
    "conversions": lambda a, b: (int(a / 9), math.sqrt(b % 3), bool(a % 2), isinstance(a, int)),
    "negations": lambda a, b: (-(-a // 7), neg(-(a < b)), -a * -b, -(a - b) % 5, (-a) ** 2, 2 - -b),
    "fixed values": lambda a, b: ("abc"[(c := a % 3)], c * 2 + b, -c, bool(c), int(c / 2)),
    "an unknown operator": lambda a, b: a ^ b,
    "a hidden variable": lambda a, b: slice(a, b),
    "a number in a message": lambda a, b: f"{(a, b)}",
}


@pytest.mark.parametrize("name", FUNCTIONS_OF_TWO)
def test_any_function_gives_its_own_result(name, runs):
    function = FUNCTIONS_OF_TWO[name]
    call, pairs = Templates(function).call, [*lengths(name, 60)]
    for _ in range(3):  # A more general kind may take over calls that had a template.
        runs.clear()
        assert [repr(call(*pair)) for pair in pairs] == [repr(function(*pair)) for pair in pairs]
    assert bool(runs) == name.startswith(("a ", "an "))


def test_a_kind_tells_types_and_lengths_apart():
    call = Templates(lambda value: value).call
    values = 5, 6, 5.0, 1, True, None, (5, 6), (5, 5), (5, 6, 7), [5, 6], "5", (), ((5,), 6)
    values += "ab", ("a", "b"), {5: 0, 6: 0}, (5, True), (5, 1), ((), 6), ([], 6), H200, (*H200,)
    assert [repr(call(value)) for value in values * 2] == [*map(repr, values * 2)]

"""Shapes that are likely mistakes are refused, traced or not, with remedies that work."""

import ast
import importlib
import itertools
import random
import re
from dataclasses import dataclass, replace

import numpy as np
import pytest
from tests.support import oracle
from tests.support.host import assert_equal, small_integers
from tests.support.targets import CPU, FRAMEWORKS, on

import tessreduce
from tessreduce import add, affine, backward, forward, multiply, plan


class Jax:
    """As much of a target as these tests need."""

    marks = (pytest.mark.needs("jax"),)
    get = staticmethod(np.asarray)

    def __repr__(self):
        return "jax"

    def put(self, values):
        return importlib.import_module("jax.numpy").asarray(values)


every_framework = on([*FRAMEWORKS, Jax()])
LAYERS = ("add", "multiply", "affine")
SUMS_AND_COPIES = ("backward", "forward", "plan")


@dataclass(frozen=True)
class Call:
    """A call of any function by its shapes, both of which include the batch axes."""

    name: str
    big: tuple[int, ...]
    source: tuple[int, ...]
    options: dict

    def passing(self, **options):
        return replace(self, options=self.options | options)

    def run(self, target):
        """A plan is returned as it is. `affine` takes the source as its scale and its shift."""
        big, source = map(target.put, self._values())
        function, batch_dims = getattr(tessreduce, self.name), self.options.get("batch_dims", 0)
        if self.name in LAYERS:
            arguments = (big, source, source) if function is affine else (big, source)
        elif function is forward:
            arguments = source, self.big[batch_dims:]
        else:
            arguments = big, self.source[batch_dims:]
        result = function(*arguments, **self.options)
        return result if function is plan else target.get(result)

    def refusal(self, target):
        with pytest.raises(ValueError) as caught:
            self.run(target)
        return str(caught.value)

    def check(self, target):
        """Asserts that the call is accepted, and gives the oracle's result."""
        result, (big, source) = self.run(target), self._values()
        formula = {name: value for name, value in self.options.items() if name != "tiled_axes"}
        batch_dims = self.options.get("batch_dims", 0)
        if self.name == "plan":
            assert result == self.passing(tiled_axes=range(len(self.big))).run(target)
            return
        if self.name == "backward":
            expected = oracle.backward(big, self.source[batch_dims:], **formula)
        elif self.name == "forward":
            expected = oracle.forward(source, self.big[batch_dims:], **formula)
        elif self.name == "affine":
            scaled = oracle.layer("multiply", big, source, **self.options)
            expected = oracle.layer("add", scaled, source, **self.options)
        else:
            expected = oracle.layer(self.name, big, source, **self.options)
        assert_equal(result, expected.astype("float32"))

    def _values(self):
        return small_integers(self.big), small_integers(self.source, seed=1)


@every_framework
class TestCommonMistakes:
    @pytest.mark.parametrize("name", LAYERS)
    def test_a_style_for_each_sample_that_lacks_the_token_axis(self, target, name):
        call = Call(name, (4, 16, 64), (4, 64), {})
        assert re.search(r"4 for 16 on axis 1; reshape \w+ to \(4, 1, 64\)", call.refusal(target))
        replace(call, source=(4, 1, 64)).check(target)

    @pytest.mark.parametrize("name", LAYERS)
    @pytest.mark.parametrize("positions", [(196, 8), (1, 196, 8)], ids=str)
    def test_positions_that_leave_out_the_class_token(self, target, name, positions):
        call = Call(name, (2, 197, 8), positions, {})
        assert re.search(r"196 for 197 on axis 1; give \w+ 1 or 197 there", call.refusal(target))
        call.passing(tiled_axes=1).check(target)

    @pytest.mark.parametrize("name", LAYERS + SUMS_AND_COPIES)
    def test_none_for_tiled_axes(self, target, name):
        with pytest.raises(TypeError, match=r"tiled_axes is None; pass the axes .* or \(\)"):
            Call(name, (4, 6), (4, 6), {"tiled_axes": None}).run(target)

    @pytest.mark.parametrize("name", LAYERS)
    def test_all_for_the_tiled_axes_of_a_layer(self, target, name):
        with pytest.raises(TypeError, match="tiled_axes is 'all'; pass the axes"):
            Call(name, (4, 6), (2, 3), {"tiled_axes": "all"}).run(target)

    @pytest.mark.parametrize("name", SUMS_AND_COPIES)
    @pytest.mark.parametrize(("option", "value"), [("stretch", 2), ("offset", -1)])
    def test_one_integer_that_would_move_batch_and_channels(self, target, name, option, value):
        call = Call(name, (2, 3, 4, 4), (2, 3, 2, 2), {option: value})
        message, dims = call.refusal(target), "dims (4, 4)" if name == "forward" else "dims (2, 2)"
        assert message.startswith(f"{option}={value} would also") and "axes (0, 1)" in message
        assert f"pass {option}={value, value}" in message
        assert "batch_dims=2 with" in message and message.endswith(dims)
        call.passing(batch_dims=2).check(target)
        call.passing(**{option: (value, value)}).check(target)

    @pytest.mark.parametrize("name", ["add", "multiply", "backward", "forward"])
    def test_one_stretch_for_blocks_along_a_row(self, target, name):
        call = Call(name, (300, 512), (300, 4), {"stretch": 128})
        message = call.refusal(target)
        assert "pass stretch=(128,)" in message
        assert "crop" not in message and "tiled_axes" not in message
        call.passing(stretch=(128,)).check(target)

    @pytest.mark.parametrize(
        ("big", "source"),
        [((4, 4), (4, 4)), ((4, 6), (2, 3)), ((1, 6), (1, 3)), ((3, 6), (3,))],
        ids=["all-equal", "none-equal", "equal-at-1", "one-axis"],
    )
    @pytest.mark.parametrize("options", [{"stretch": 2}, {"offset": -1}], ids=str)
    def test_one_integer_is_accepted_where_it_is_clear(self, target, big, source, options):
        Call("backward", big, source, options).check(target)


def draw_shapes(rng, extents=(1, 2, 3, 4, 6, 8)):
    """A big shape, and a source of no more axes whose extents are often related to its own."""
    big = tuple(rng.choices(extents, k=rng.randint(0, 4)))
    source = [rng.choice([1, n, n, n, max(n // 2, 1), rng.choice(extents)]) for n in big]
    while source and rng.random() < 0.3:
        del source[rng.choice([0, rng.randrange(len(source))])]
    return big, tuple(source)


def draws(target):
    """JAX and the GPU compile for many of the shapes, and so get fewer."""
    return range(400 if target in CPU else 20)


def broadcast(*shapes):
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        return None


@every_framework
class TestStrictBroadcasting:
    def check(self, target, calls, is_valid):
        for call in calls:
            if is_valid(call):
                call.check(target)
            else:
                assert str(call.source) in call.refusal(target), call
        assert {is_valid(call) for call in calls} == {False, True}

    @pytest.mark.parametrize("name", SUMS_AND_COPIES)
    def test_no_tiled_axes_accept_what_broadcast_to_does(self, target, name):
        rng = random.Random(0)
        shapes = [draw_shapes(rng, (0, 1, 2, 3, 4, 6)) for _ in draws(target)]
        shapes += [pair[::-1] for pair in shapes[::5]]
        calls = [Call(name, *pair, {"tiled_axes": ()}) for pair in shapes]
        self.check(target, calls, lambda call: broadcast(call.big, call.source) == call.big)

    @pytest.mark.parametrize("name", LAYERS)
    def test_layers_accept_what_numpy_broadcasts(self, target, name):
        rng = random.Random(1)
        shapes = [rng.sample(draw_shapes(rng, (0, 1, 2, 3, 4, 6)), 2) for _ in draws(target)]
        calls = [Call(name, *pair, {}) for pair in shapes]
        self.check(target, calls, lambda call: broadcast(call.big, call.source) is not None)


@pytest.mark.needs("torch")
def test_backward_with_no_tiled_axes_is_sum_to_size():
    torch, rng, outcomes = importlib.import_module("torch"), random.Random(2), set()
    for _ in range(600):
        big, source = rng.sample(draw_shapes(rng, (0, 1, 2, 3, 4, 6)), 2)
        grad = torch.tensor(small_integers(big))
        try:
            expected = grad.sum_to_size(source)
        except RuntimeError:
            outcomes.add("refused")
            with pytest.raises(ValueError, match="src_dims"):
                backward(grad, source, tiled_axes=())
        else:
            outcomes.add("accepted")
            assert torch.equal(backward(grad, source, tiled_axes=()), expected)
    assert outcomes == {"accepted", "refused"}


TUPLE = r"(\([-\d, ]*\))"


def offers(call, message):
    """Each remedy that spells out arguments, as their names and the call that follows it."""
    for remedy in message.partition("; ")[2].split(", or "):
        found = re.findall(rf"(tiled_axes|stretch|offset)={TUPLE}", remedy)
        options = {option: ast.literal_eval(value) for option, value in found}
        if batch := re.search(rf"batch_dims=(\d+) with \w+ {TUPLE}", remedy):
            options["batch_dims"] = count = int(batch[1])
            shape = call.big if call.name == "forward" else call.source
            assert ast.literal_eval(batch[2]) == shape[count:], message
        remedied = call.passing(**options)
        if reshape := re.search(rf"(?:reshape \w+ to|the leading 1s:) {TUPLE}", remedy):
            yield {"reshape", *options}, replace(remedied, source=ast.literal_eval(reshape[1]))
        elif options:
            yield set(options), remedied


def draw_call(rng, name, form):
    """`form` says how the call gives its stretch or its offset, if it has one."""
    (big, source), options = draw_shapes(rng), {}
    if form != "neither":
        option = "stretch" if name == "affine" else rng.choice(["stretch", "stretch", "offset"])
        one = rng.choice([2, 2, 3, 4] if option == "stretch" else [-1, 1, 2])
        each = tuple(rng.choice([one, int(option == "stretch")]) for _ in source)
        options[option] = one if form == "integer" else each[rng.randint(0, len(each)) :]
    if rng.random() < 0.5:
        options["tiled_axes"] = tuple(axis for axis in range(len(big)) if rng.random() < 0.25)
    return Call(name, big, source, options)


@every_framework
@pytest.mark.parametrize("name", LAYERS + SUMS_AND_COPIES)
@pytest.mark.parametrize("form", ["neither", "tuple", "integer"])
def test_every_offered_remedy_is_accepted_and_gives_the_oracles_result(target, name, form):
    """A call with one integer may also have a wrong shape, which its next refusal then names."""
    rng, offered, refused_again = random.Random(3), set(), []

    def follow(call, refusals_left):
        try:
            return call.check(target)
        except ValueError as error:
            message = str(error)
        if not refusals_left:
            return refused_again.append(f"{call}: {message}")
        for kinds, remedied in offers(call, message):
            offered.update(kinds)
            follow(remedied, refusals_left - 1)

    for call in [draw_call(rng, name, form) for _ in draws(target)]:
        follow(call, 2 if form == "integer" else 1)
    if refused_again:
        pytest.fail(f"{len(refused_again)} remedies fail, such as {min(refused_again, key=len)}")
    expected = {"tiled_axes", "stretch", "reshape"}
    if (form, name) == ("integer", "affine"):  # A stretched source is never told to reshape.
        expected.remove("reshape")
    elif form == "integer":
        expected |= {"offset"} if name in LAYERS else {"offset", "batch_dims"}
    assert offered, "no refusal offered a remedy"
    assert offered >= expected or target not in CPU


ZEROS = {"mode": "constant"}
"""In this mode, an empty source is not an error of its own."""

# Each function takes an x of shape (n, 6) and a y of shape (m, 3).
TRACED = {
    "crop-forward": lambda x, y: forward(y[:, 0], (2, x.shape[0]), **ZEROS),
    "crop-backward": lambda x, y: backward(x.T, y.shape[0], **ZEROS),
    "crop-blocks": lambda x, y: forward(y[:, 0], (2, x.shape[0]), stretch=2, **ZEROS),
    "crop-shifted-blocks": lambda x, y: backward(x.T, y.shape[0], stretch=2, offset=-1, **ZEROS),
    "stretch-may-be-equal": lambda x, y: backward(x, y.shape, stretch=2, **ZEROS),
    "stretch-may-differ": lambda x, y: forward(y, (x.shape[0], 3), stretch=2, **ZEROS),
    "stretch-from-a-shape": lambda x, y: forward(y, x.shape, stretch=x.shape[0] // 4 + 1, **ZEROS),
    "stretch-layer": lambda x, y: multiply(
        x, tessreduce.pad(y, {0: (0, 1)}), stretch=2, tiled_axes=0
    ),
    "offset": lambda x, y: add(x, tessreduce.pad(y, {0: (0, 1)}), offset=-1, tiled_axes=(0, 1)),
}
every_traced_call = pytest.mark.parametrize("name", TRACED)
SIZES = [*itertools.product((5, 4, 2, 1, 0), (4, 2, 1, 0))]
MOST_ROWS = 7


def operands(n, m):
    return small_integers((n, 6)), small_integers((m, 3), seed=1)


def masked_operands(n, m):
    """Operands of fixed shapes, and masks that keep `n` and `m` of their rows."""
    return *operands(MOST_ROWS, MOST_ROWS), np.arange(MOST_ROWS) < n, np.arange(MOST_ROWS) < m


def masked(function):
    return lambda x, y, x_mask, y_mask: function(x[x_mask], y[y_mask])


def check_traced(name, traced, function, arrays_of=operands, sizes=SIZES):
    """Asserts that `traced` refuses the sizes that `function` does, and agrees on all others."""
    words, refused = "crops axis 1" if name.startswith("crop") else "would also", set()
    for size in sizes:
        arrays = arrays_of(*size)
        try:
            expected = function(*arrays)
        except ValueError as error:
            assert words in str(error)
            refused.add(size)
            with pytest.raises(Exception) as caught:
                traced(*arrays)
            # JAX reports a failed check of shapes as the cause of an error of its own.
            assert words in f"{caught.value} {caught.value.__cause__}", size
        else:
            assert_equal(np.asarray(traced(*arrays)), expected)
    assert 0 < len(refused) < len(sizes)


def accepted_size(function):
    """A size to trace at. A tracer would take an extent of 0 or 1 for a constant."""
    try:
        function(*operands(5, 2))
    except ValueError:
        return 4, 4
    return 5, 2


@pytest.mark.needs("torch")
@every_traced_call
class TestTorch:
    @pytest.fixture
    def torch(self):
        torch = importlib.import_module("torch")
        torch.compiler.reset()
        options = {"capture_dynamic_output_shape_ops": True, "recompile_limit": len(SIZES)}
        with importlib.import_module("torch._dynamo").config.patch(options):
            yield torch

    def on_numpy(self, torch, function):
        return lambda *arrays: function(*map(torch.tensor, arrays))

    def export(self, torch, function, arrays, **options):
        from tests.support.tensors import Calling

        return torch.export.export(Calling(function), tuple(map(torch.tensor, arrays)), **options)

    def test_compile_with_dynamic_sizes(self, torch, name):
        compiled = torch.compile(TRACED[name], backend="aot_eager", fullgraph=True, dynamic=True)
        check_traced(name, self.on_numpy(torch, compiled), TRACED[name])

    def test_compile_with_sizes_that_depend_on_data(self, torch, name):
        function = masked(TRACED[name])
        compiled = torch.compile(function, backend="aot_eager", fullgraph=True)
        check_traced(name, self.on_numpy(torch, compiled), function, masked_operands)

    @pytest.mark.parametrize("strict", [False, True])
    def test_export_before_and_after_saving(self, torch, name, strict, tmp_path):
        function = TRACED[name]
        dynamic = [tuple({0: torch.export.Dim(each, min=0)} for each in "nm")]
        example = operands(*accepted_size(function))
        program = self.export(torch, function, example, dynamic_shapes=dynamic, strict=strict)
        torch.export.save(program.run_decompositions(), tmp_path / "model.pt2")
        for each in program, torch.export.load(tmp_path / "model.pt2"):
            check_traced(name, self.on_numpy(torch, each.module()), function)

    def test_export_with_sizes_that_depend_on_data(self, torch, name):
        function = masked(TRACED[name])
        program = self.export(torch, function, masked_operands(*accepted_size(TRACED[name])))
        check_traced(name, self.on_numpy(torch, program.module()), function, masked_operands)


@pytest.mark.needs("jax")
@every_traced_call
def test_jax_export(name):
    """A symbolic extent is at least 1 in JAX, so an empty operand is sliced from a row."""
    jax = importlib.import_module("jax")

    def function(x, y):
        return TRACED[name](x[1:], y[1:])

    n, m = jax.export.symbolic_shape("n, m")
    specs = [jax.ShapeDtypeStruct(shape, "float32") for shape in ((n, 6), (m, 3))]
    exported = jax.export.export(jax.jit(function))(*specs)
    check_traced(name, exported.call, function, lambda n, m: operands(n + 1, m + 1))

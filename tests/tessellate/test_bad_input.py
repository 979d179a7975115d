"""Bad input is refused before anything is written, naming the argument, shapes and remedy."""

import re
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import pytest
from tests.support.checks import unchanged
from tests.support.host import Layout, small_integers
from tests.support.targets import CPU, FRAMEWORKS, KERNEL, NUMPY, TORCH_CPU, on

import tessreduce
from tessreduce import ArraySpec

REMEDY = re.compile(r"; .*\b(pass|give|drop|write|use|cast|leave|merge|move|convert|name|copy)\b")


class Given(NamedTuple):
    """Stands for an array of the target's kind."""

    shape: tuple[int, ...]
    dtype: str = "float32"
    steps: tuple[int, ...] = ()


@contextmanager
def refused(error, *fragments):
    with pytest.raises(error) as caught:
        yield
    message = str(caught.value)
    assert [fragment for fragment in fragments if fragment not in message] == [], message
    assert REMEDY.search(message), f"no remedy in: {message}"


def check_refusal(target, function, arguments, error, fragments):
    arrays = {
        name: target.put(Layout(steps=given.steps).store(small_integers(given.shape, given.dtype)))
        for name, given in arguments.items()
        if isinstance(given, Given)
    }
    with unchanged(target, *arrays.values()), refused(error, *fragments):
        function(**arguments | arrays)


def cases(**named):
    return pytest.mark.parametrize(
        ("changes", "error", "fragments"),
        [
            pytest.param(changes, error, fragments, id=name)
            for name, (changes, error, *fragments) in named.items()
        ],
    )


TILING_MISTAKES = {
    "negative_batch_dims": ({"batch_dims": -1}, ValueError, "batch_dims", "-1"),
    "batch_dims_past_rank": ({"batch_dims": 3}, ValueError, "batch_dims", "3"),
    "fractional_batch_dims": ({"batch_dims": 0.0}, TypeError, "batch_dims", "0.0"),
    "bool_batch_dims": ({"batch_dims": False}, TypeError, "batch_dims", "False"),
    "out_of_wrong_shape": ({"out": Given((3, 2))}, ValueError, "out", "(3, 2)"),
    "out_of_wrong_kind": ({"out": "array"}, TypeError, "out", "str"),
}
OFFSET_MISTAKES = {
    "too_many_offsets": ({"offset": (1, 2, 3)}, ValueError, "offset", "(1, 2, 3)", "(2, 3)"),
    "fractional_offset": ({"offset": 1.0}, TypeError, "offset", "1.0"),
    "text_offset": ({"offset": (1, "2")}, TypeError, "offset", "'2'"),
}


@on(FRAMEWORKS)
@pytest.mark.parametrize("function", [tessreduce.backward, tessreduce.plan])
@cases(
    **TILING_MISTAKES,
    **OFFSET_MISTAKES,
    too_many_dims=({"src_dims": (1, 2, 3)}, ValueError, "src_dims", "(1, 2, 3)", "grad", "(4, 6)"),
    too_many_after_batch=({"batch_dims": 1}, ValueError, "src_dims", "(4, 6)", "batch_dims"),
    negative_extent=({"src_dims": (2, -1)}, ValueError, "src_dims", "(2, -1)"),
    fractional_extent=({"src_dims": (2, 1.5)}, TypeError, "src_dims", "1.5"),
    whole_float_extent=({"src_dims": (2, 3.0)}, TypeError, "src_dims", "3.0"),
    bool_extent=({"src_dims": (2, True)}, TypeError, "src_dims", "True"),
    text_dims=({"src_dims": "2,3"}, TypeError, "src_dims", "2,3"),
    no_dims=({"src_dims": None}, TypeError, "src_dims", "None"),
    nested_dims=({"src_dims": [(2, 3)]}, TypeError, "src_dims", "(2, 3)"),
    unordered_dims=({"src_dims": {2, 3}}, TypeError, "src_dims"),
    float_array_dims=({"src_dims": np.array([2.0, 3.0])}, TypeError, "src_dims", "2.0"),
    zero_extent=({"src_dims": (0, 3)}, ValueError, "src_dims", "(0, 3)", "(4, 6)"),
    short_form_crops=({"src_dims": (7,)}, ValueError, "src_dims", "(7,)", "(4, 6)", "(1, 7)"),
    short_form_with_batch=(
        {"grad": Given((2, 4, 6)), "src_dims": (3,), "batch_dims": 1},
        ValueError,
        *("src_dims", "(3,)", "(2, 4, 6)", "batch_dims"),
    ),
    offset_on_batch_axis=(
        {"grad": Given((2, 6)), "src_dims": (3,), "batch_dims": 1, "offset": (1, 1)},
        ValueError,
        *("offset", "(1, 1)", "(3,)"),
    ),
    rank_33=({"grad": Given((1,) * 31 + (4, 6))}, ValueError, "grad", "33", "32"),
    bool_grad=({"grad": Given((4, 6), "bool")}, TypeError, "grad", "bool"),
    no_grad=({"grad": None}, TypeError, "grad", "None"),
    weight_of_wrong_shape=({"weight": Given((4, 3))}, ValueError, "weight", "(4, 3)", "(4, 6)"),
    weight_of_more_axes=({"weight": Given((1, 4, 6))}, ValueError, "weight", "(1, 4, 6)", "(4, 6)"),
    weight_of_wrong_dtype=({"weight": Given((6,), "float64")}, TypeError, "weight", "float64"),
    weight_of_the_other_half=(
        {"grad": Given((4, 6), "float16"), "weight": Given((6,), "bfloat16")},
        TypeError,
        *("weight", "bfloat16"),
    ),
    dtype_of_another_kind=({"dtype": "int32", "out": None}, TypeError, "dtype", "int32", "float32"),
    complex_dtype=({"dtype": "complex64", "out": None}, TypeError, "dtype", "complex64"),
    unknown_dtype=({"dtype": "float33"}, TypeError, "dtype", "float33"),
    dtype_against_out=({"dtype": "float64"}, TypeError, "dtype", "float64", "out", "float32"),
    integer_out=({"out": Given((2, 3), "int32")}, TypeError, "out", "int32", "float32"),
    out_that_broadcasts=({"out": Given((1, 2, 3))}, ValueError, "out", "(1, 2, 3)", "(2, 3)"),
    broadcast_out=({"out": Given((2, 3), steps=(0, 1))}, ValueError, "out", "(2, 3)", "overlap"),
    accumulate_without_out=({"accumulate": True, "out": None}, ValueError, "accumulate", "out"),
    text_accumulate=({"accumulate": "no"}, TypeError, "accumulate", "'no'"),
    unknown_backend=({"backend": "cudnn"}, ValueError, "backend", "cudnn", "kernel"),
    auto_among_backends=({"backend": ("kernel", "auto")}, ValueError, "backend", "auto"),
    no_backends=({"backend": ()}, ValueError, "backend", "()"),
    none_for_backend=({"backend": None}, TypeError, "backend", "None"),
    backend_declines=(
        {"backend": "cutensor", "weight": Given((6,))},
        tessreduce.BackendError,
        *("cutensor", "(4, 6)"),
    ),
)
def test_backward_and_plan(target, function, changes, error, fragments):
    valid = {"grad": Given((4, 6)), "src_dims": (2, 3), "out": Given((2, 3))}
    check_refusal(target, function, valid | changes, error, fragments)


@on(FRAMEWORKS)
@cases(
    **TILING_MISTAKES,
    **OFFSET_MISTAKES,
    too_few_dims=({"dims": (6,)}, ValueError, "dims", "(6,)", "src", "(2, 3)"),
    negative_extent=({"dims": (4, -1)}, ValueError, "dims", "(4, -1)"),
    fractional_extent=({"dims": (4, 6.5)}, TypeError, "dims", "6.5"),
    empty_src=({"src": Given((0, 3))}, ValueError, "src", "(0, 3)", "(4, 6)"),
    short_form_crops=({"src": Given((7,))}, ValueError, "src", "(7,)", "(4, 6)", "(1, 7)"),
    short_form_with_batch=({"batch_dims": 1}, ValueError, "src", "(2, 3)", "(4, 6)", "batch_dims"),
    rank_33=({"dims": (1,) * 31 + (4, 6)}, ValueError, "dims", "33", "32"),
    no_src=({"src": None}, TypeError, "src", "None"),
    out_of_wrong_dtype=({"out": Given((4, 6), "float64")}, TypeError, "out", "float64", "float32"),
    broadcast_out=({"out": Given((4, 6), steps=(1, 0))}, ValueError, "out", "(4, 6)", "overlap"),
)
def test_forward(target, changes, error, fragments):
    valid = {"src": Given((2, 3)), "dims": (4, 6), "out": Given((4, 6))}
    check_refusal(target, tessreduce.forward, valid | changes, error, fragments)


@on(FRAMEWORKS)
@pytest.mark.parametrize("function", [tessreduce.add, tessreduce.multiply])
@cases(
    **OFFSET_MISTAKES,
    empty_src=({"src": Given((0, 3))}, ValueError, "src", "(0, 3)", "x", "(4, 6)"),
    crop_of_an_unnamed_axis=(
        {"src": Given((7,)), "tiled_axes": ()},
        ValueError,
        *("src", "(7,)", "(4, 6)", "tiled_axes=(1,) to crop"),
    ),
    rank_33=({"x": Given((1,) * 31 + (4, 6))}, ValueError, "x", "33", "32"),
    no_x=({"x": None}, TypeError, "x is", "None"),
    text_src=({"src": "3"}, TypeError, "src", "str"),
)
def test_add_and_multiply(target, function, changes, error, fragments):
    valid = {"x": Given((4, 6)), "src": Given((2, 3)), "tiled_axes": (-2, -1)}
    check_refusal(target, function, valid | changes, error, fragments)


@cases(
    negative_extent=({"shape": (4, -6)}, ValueError, "shape", "(4, -6)"),
    fractional_extent=({"shape": (4, 6.5)}, TypeError, "shape", "6.5"),
    unknown_dtype=({"dtype": "float33"}, TypeError, "dtype", "float33"),
    too_few_strides=({"element_strides": (1,)}, ValueError, "element_strides", "(1,)", "(4, 6)"),
    unknown_device=({"device": "tpu"}, ValueError, "device", "tpu"),
)
def test_array_spec(changes, error, fragments):
    with refused(error, *fragments):
        ArraySpec(**{"shape": (4, 6)} | changes)


EACH_FIRST_ARRAY = pytest.mark.parametrize(
    ("name", "call"),
    [
        ("grad", lambda array: tessreduce.backward(array, (1,))),
        ("grad", lambda array: tessreduce.plan(array, (1,))),
        ("src", lambda array: tessreduce.forward(array, (2, 2))),
        ("x", lambda array: tessreduce.add(array, array)),
        ("x", lambda array: tessreduce.multiply(array, array)),
    ],
    ids=["backward", "plan", "forward", "add", "multiply"],
)
EACH_SECOND_ARRAY = pytest.mark.parametrize(
    ("name", "call"),
    [
        ("weight", lambda first, other: tessreduce.backward(first, (3,), weight=other)),
        ("out", lambda first, other: tessreduce.backward(first, (3,), out=other)),
        ("out", lambda first, other: tessreduce.plan(first, (3,), out=other)),
        ("out", lambda first, other: tessreduce.forward(first, (3,), out=other)),
        ("src", tessreduce.add),
        ("src", tessreduce.multiply),
    ],
    ids=["backward-weight", "backward-out", "plan-out", "forward-out", "add", "multiply"],
)


class TestKindsOfArray:
    @EACH_FIRST_ARRAY
    @pytest.mark.parametrize(
        ("array", "error"),
        [
            (np.array(["a", "b"]), TypeError),
            (np.array([1, None]), TypeError),
            (np.array([1, 2], "timedelta64[s]"), TypeError),
            (np.ma.masked_array([1.0, 2.0], [True, False]), TypeError),
            ([[1.0, 2.0], [3.0]], ValueError),
            ({0: 1.0}, TypeError),
        ],
        ids=["text", "objects", "times", "masked", "uneven-rows", "dict"],
    )
    def test_arrays_that_are_not_plain_numbers(self, name, call, array, error):
        with refused(error, name):
            call(array)

    @EACH_FIRST_ARRAY
    @on([TORCH_CPU])
    def test_sparse_tensor(self, target, name, call):
        with refused(TypeError, name, "sparse"):
            call(target.xp.eye(2).to_sparse())

    def test_a_spec_is_only_for_plan(self):
        with refused(TypeError, "grad", "ArraySpec"):
            tessreduce.backward(ArraySpec((4, 6)), (6,))

    @EACH_SECOND_ARRAY
    @on([TORCH_CPU, *KERNEL])
    def test_mixed_with_numpy(self, target, name, call):
        host = np.ones(3, "float32")
        for pair in ((host, target.put(host)), (target.put(host), host)):
            with refused(TypeError, name, "NumPy"):
                call(*pair)

    @EACH_SECOND_ARRAY
    @on(KERNEL[1:])
    def test_cupy_mixed_with_torch(self, target, name, call):
        host = np.ones(3, "float32")
        with refused(TypeError, name, "CuPy", "PyTorch"):
            call(target.put(host), KERNEL[0].put(host))

    @EACH_SECOND_ARRAY
    @on(KERNEL[1:])
    def test_different_devices(self, target, name, call):
        pair = [each.put(np.ones(3, "float32")) for each in (target, TORCH_CPU)]
        for arrays in (pair, pair[::-1]):
            with refused(ValueError, name, "cpu", "cuda"):
                call(*arrays)

    def test_specs_on_different_devices(self):
        with refused(ValueError, "out", "cuda:0", "cuda:1"):
            tessreduce.plan(ArraySpec(6, device="cuda:0"), 3, out=ArraySpec(3, device="cuda:1"))

    @on(CPU)
    def test_cuda_backends_each_give_their_reason(self, target):
        grad = target.put(np.ones(6, "float32"))
        with refused(tessreduce.BackendError, "cutensor", "kernel", "cpu"):
            tessreduce.backward(grad, (3,), backend=("cutensor", "kernel"))


class TestOutThatCannotBeWritten:
    @on(FRAMEWORKS)
    @pytest.mark.parametrize(
        ("name", "call"),
        [
            ("grad", lambda a, out: tessreduce.backward(a, (4,), out=out)),
            ("grad", lambda a, out: tessreduce.backward(a, (4,), out=out, accumulate=True)),
            ("src", lambda a, out: tessreduce.forward(a, (4,), out=out)),
        ],
        ids=["backward", "accumulate", "forward"],
    )
    @pytest.mark.parametrize(
        ("read", "written"),
        [
            (slice(0, 4), slice(0, 4)),
            (slice(1, 5), slice(4, 8)),
            (slice(7, 11), slice(4, 8)),
            (slice(0, 8, 2), slice(1, 9, 2)),
        ],
        ids=["same", "last-element", "first-element", "interleaved"],
    )
    def test_overlaps_the_input(self, target, name, call, read, written):
        """The valid call comes first: what it leaves in a cache must not excuse the next."""
        memory, apart = (target.put(small_integers(12)) for _ in range(2))
        call(memory[read], apart[written])
        with unchanged(target, memory), refused(ValueError, "out", name, "overlap"):
            call(memory[read], memory[written])

    @on(FRAMEWORKS)
    def test_overlaps_the_weight(self, target):
        grad, out = target.put(small_integers((3, 4))), target.put(small_integers(4))
        with unchanged(target, out), refused(ValueError, "out", "weight", "overlap"):
            tessreduce.backward(grad, (4,), weight=out, out=out)

    @on([NUMPY, KERNEL[0]])
    def test_overlaps_an_input_that_runs_backwards(self, target):
        memory = target.put(small_integers(12))
        with unchanged(target, memory), refused(ValueError, "out", "grad", "overlap"):
            tessreduce.backward(memory[:2:-1], (4,), out=memory[:4])

    @on(FRAMEWORKS)
    def test_overlaps_itself_with_no_zero_stride(self, target):
        out = target.put(np.ndarray((2, 3), "float32", small_integers(5), strides=(8, 4)))
        with unchanged(target, out), refused(ValueError, "out", "(2, 3)", "overlap"):
            tessreduce.backward(target.put(small_integers((4, 6))), (2, 3), out=out)

    @pytest.mark.parametrize("function", [tessreduce.backward, tessreduce.forward])
    def test_read_only(self, function):
        out = np.zeros(3)
        out.flags.writeable = False
        with refused(ValueError, "out", "read-only"):
            function(np.ones(6), (3,), out=out)

    @pytest.mark.parametrize("function", [tessreduce.backward, tessreduce.forward])
    def test_list(self, function):
        with refused(TypeError, "out", "list"):
            function([1.0] * 6, (3,), out=[0.0] * 3)


@pytest.mark.parametrize(
    ("name", "valid", "equal"),
    [
        ("src_dims", (1,), (1.0,)),
        ("src_dims", (1,), (True,)),
        ("offset", 1, 1.0),
        ("offset", 1, True),
    ],
)
def test_a_cached_call_does_not_excuse_a_bad_argument_that_compares_equal(name, valid, equal):
    tessreduce.backward(np.ones(6), **{"src_dims": (3,), name: valid})
    with refused(TypeError, name):
        tessreduce.backward(np.ones(6), **{"src_dims": (3,), name: equal})

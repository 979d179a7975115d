"""The public names, and the forms that arguments may take."""

import dataclasses

import numpy as np
import pytest
from tests.support.host import assert_equal, small_integers
from tests.support.targets import CPU, FRAMEWORKS, KERNEL, NUMPY, TORCH_CPU, on

import tessreduce
from tessreduce import ArraySpec
from tessreduce._runtime.table import FUNCTIONS


def test_public_names():
    functions = {"backward", "forward", "add", "multiply", "affine", "pad", "repeat", "tile"}
    functions |= {"plan", "patch_torch", *FUNCTIONS}  # Every operation is exported.
    public = functions | {"ArraySpec", "Plan", "Patch", "BackendError"}
    assert set(tessreduce.__all__) == public | {"__version__"}
    assert {name for name in vars(tessreduce) if not name.startswith("_")} - {"torch"} == public
    assert issubclass(tessreduce.BackendError, RuntimeError)


@pytest.mark.parametrize(
    "form", [3, np.int8(3), np.array(3), (3,), [3], [np.int64(3)], np.array([3], "uint8")], ids=repr
)
def test_forms_of_dims_and_offset(form):
    assert tessreduce.backward(np.arange(7), form).tolist() == [9, 5, 7]
    assert tessreduce.forward(np.arange(2), form).tolist() == [0, 1, 0]
    assert tessreduce.forward(np.arange(5), 4, offset=form).tolist() == [3, 4, 0, 1]
    assert ArraySpec(form) == ArraySpec((3,))


@on([TORCH_CPU])
def test_dims_from_torch(target):
    grad = target.xp.ones(4, 6)
    for form in (target.xp.Size([2, 3]), target.xp.tensor([2, 3])):
        assert tessreduce.backward(grad, form).tolist() == [[4] * 3] * 2


def test_nested_lists_count_as_numpy():
    rows = [[1, 2, 3], [4, 5, 6]]
    assert_equal(tessreduce.backward(rows, 2), np.array([14, 7]))
    assert_equal(tessreduce.backward(rows, 2, weight=[1, 0, -1]), np.array([-4, 0]))
    assert_equal(tessreduce.forward([1.5, 2], 3), np.array([1.5, 2, 1.5]))
    assert_equal(
        tessreduce.add(rows, [10, 20], tiled_axes=1), np.array([[11, 22, 13], [14, 25, 16]])
    )
    assert_equal(
        tessreduce.multiply(np.array(rows), [1, -1], tiled_axes=1),
        np.array([[1, -2, 3], [4, -5, 6]]),
    )


@on(CPU)
def test_forms_of_dtype(target):
    for form in ("float64", np.float64, np.dtype("float64"), target.dtype("float64")):
        assert_equal(target.fold(np.ones(4, "float32"), 2, dtype=form), np.full(2, 2.0))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
def test_numpy_arrays_that_are_byte_swapped_read_only_or_packed(dtype):
    values = small_integers((40, 6), dtype)
    swapped = values.astype(values.dtype.newbyteorder())
    packed = np.zeros(values.shape, [("flag", "u1"), ("value", dtype)])["value"]
    packed[...] = values
    values.flags.writeable = False
    for array in (swapped, packed, values):
        assert tessreduce.backward(array, 6).tolist() == values.sum(0).tolist()
        assert tessreduce.forward(array, (80, 6)).tolist() == values.tolist() * 2
        assert tessreduce.multiply(array, array[0]).tolist() == (values * values[0]).tolist()


@on([TORCH_CPU, KERNEL[1]])
def test_lazy_conj_and_neg_bits_are_honoured(target):
    values = small_integers((40, 6), "complex64")
    conjugate = target.put(values).conj()
    for lazy, plain in ((conjugate, values.conj()), (conjugate.imag, -values.imag)):
        assert lazy.is_conj() or lazy.is_neg()
        assert_equal(target.get(tessreduce.backward(lazy, 6)), plain.sum(0))
        assert_equal(target.get(tessreduce.backward(lazy, 6, weight=lazy)), (plain * plain).sum(0))
        assert_equal(target.get(tessreduce.forward(lazy, (80, 6))), np.tile(plain, (2, 1)))
        assert_equal(target.get(tessreduce.add(lazy, lazy[0])), plain + plain[0])


class TestPlan:
    def test_is_frozen(self):
        plan = tessreduce.plan(ArraySpec((4, 6), "int32"), 6)
        assert isinstance(plan, tessreduce.Plan)
        with pytest.raises(dataclasses.FrozenInstanceError):
            plan.backend = "cutensor"
        with pytest.raises(TypeError):
            plan.reasons["kernel"] = "no"

    @on(FRAMEWORKS)
    def test_writes_nothing(self, target):
        out = target.put(np.zeros(6, "float32"))
        tessreduce.plan(target.put(np.ones((4, 6), "float32")), 6, out=out)
        assert not target.get(out).any()

    def test_a_spec_may_stand_for_any_one_array(self):
        arrays = {"grad": np.ones((4, 6)), "weight": np.ones((4, 1)), "out": np.ones(6)}
        whole = tessreduce.plan(src_dims=6, **arrays)
        assert whole.backend == NUMPY.backend
        for name, array in arrays.items():
            spec = ArraySpec(array.shape, array.dtype, device="cpu")
            assert str(tessreduce.plan(src_dims=6, **arrays | {name: spec})) == str(whole)

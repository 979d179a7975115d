"""A kernel's parameters are declared once, in CUDA, and Python can't disagree with them."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.variants import specimens

from tessreduce._backends.cuda import params
from tessreduce._backends.cuda.kernels import source_files

KERNELS = ("rows", "columns", "direct", "expand")
every_kernel = pytest.mark.parametrize("kernel", KERNELS)
pytestmark = pytest.mark.xdist_group("specimens")


def launch_of(kernel):
    role = "multiply" if kernel == "expand" else "fused"
    launches = (program.steps[0] for program in specimens(role, "bfloat16").values())
    return next(launch for launch in launches if launch.variant.kernel == kernel)


def leaves(value, field, path, kernel):
    """The C++ expression and the value of each integer that was given for a field."""
    if field.length:
        for index, each in enumerate(value):
            yield from leaves(each, field._replace(length=""), f"{path}[{index}]", kernel)
    elif field.type == "Index":
        yield path, value
    else:
        fields = params.declarations(kernel)[field.type]
        value = params.fast_divmod(value, 32) if field.type == "FastDivmod" else value
        for own in fields:
            given = value[own.name] if len(fields) > 1 else value
            yield from leaves(given, own, f"{path}.{own.name}", kernel)


@pytest.fixture
def edit_source(monkeypatch):
    def edit(name, old, new):
        assert old in source_files()[name]
        monkeypatch.setitem(source_files(), name, source_files()[name].replace(old, new))
        params.declarations.cache_clear()

    yield edit
    params.declarations.cache_clear()


def compile_source(source):
    from tessreduce._backends.cuda.compiler import compile_source

    return compile_source(source, "sm_90")


def test_these_are_all_the_kernels():
    assert {name for name in source_files() if name.endswith(".cu")} == {f"{k}.cu" for k in KERNELS}


@pytest.mark.needs("cupy")
@every_kernel
@pytest.mark.parametrize("swapped", [False, True])
def test_the_compiler_finds_each_value_under_its_name(kernel, swapped, edit_source):
    """The packed words initialise a `Params` in order, and assertions read it back by name."""
    launch = launch_of(kernel)
    launch = launch._replace(variant=launch.variant._replace(index_bits=32))
    before = launch.packed_params()
    if swapped:
        edit_source("indices.cuh", "Index divisor, multiplier,", "Index multiplier, divisor,")
    words = launch.packed_params()
    assert (words != before) == swapped
    named = list(leaves(launch.params, params.Field("", "Params", ""), "given", kernel))
    assert len(named) == len(words)
    checks = [f"static_assert(unsigned({path}) == {value % 2**32}u);" for path, value in named]
    initialiser = f"constexpr Params given = {{{', '.join(f'int({word}u)' for word in words)}}};"
    compile_source("\n".join([launch.variant.source(), initialiser, *checks]))


@every_kernel
@pytest.mark.parametrize("fault", ["missing", "unknown", "misspelt"])
@pytest.mark.parametrize("struct", ["params", "arrays"])
def test_a_wrong_name_is_refused(kernel, fault, struct):
    launch = launch_of(kernel)
    values = dict(getattr(launch, struct))
    if fault != "unknown":
        values.popitem()
    if fault != "missing":
        values["other"] = 0
    with pytest.raises(TypeError, match="for a struct of"):
        getattr(launch._replace(**{struct: values}), f"packed_{struct}")()


def test_an_array_of_the_wrong_length_is_refused():
    launch = launch_of("expand")
    with pytest.raises(TypeError, match=r"Offsets strides\["):
        launch._replace(params=launch.params | {"strides": []}).packed_params()


@pytest.mark.needs("cupy")
def test_a_field_that_python_does_not_read_stops_the_compiler(edit_source):
    edit_source("rows.cu", "  Index lane_bits;", "  Index lane_bits; Index unseen;")
    with pytest.raises(RuntimeError, match="static assertion failed"):
        compile_source(launch_of("rows").variant.source())


@settings(max_examples=300)
@given(st.sampled_from([32, 64]), st.data())
def test_division_by_multiplier_is_exact(bits, data):
    most = 2 ** (bits - 1) - 1
    value, multiplier, shift = params.fast_divmod(data.draw(st.integers(1, most)), bits).values()
    assert multiplier < 2**bits
    for number in data.draw(st.integers(0, most)), most, most // value * value - 1:
        assert ((number * multiplier >> bits) + number) >> shift == number // value

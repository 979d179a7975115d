"""Every kind of launch of the resize kernels. `tests/sanitize.py` runs these too."""

from dataclasses import replace
from functools import cache

import pytest
from tests.support.host import Layout
from tests.support.resize_cases import Resize, draw_resize
from tests.support.targets import KERNEL
from tests.support.thresholds import Number, set_to

from tessreduce._core.program import H200
from tessreduce._ops.interpolate import cuda

CUPY = KERNEL[0]
PARTS = 4
TRAITS = "SLIDE", "HAS_PLANES", "RESIZES_ROWS", "HAS_DENSE_ROWS", "REALIGNS", "IS_FLOAT", "TEAM"
COUNTS = "GROUP", "WIDTH", "RUN", "SHARERS", "LINES"
LONG = Resize((2, 5, 3001), (1, 2), (7, 2), {"mode": "cubic", "antialias": True})
MANY_MAPS = [
    Resize((1301, 3, 5), (1, 2), (7, 9), {"mode": "linear"}, "bfloat16"),
    Resize((1100, 7, 5, 3), (1, 2), (3, 4), {"mode": "cubic", "antialias": True}),
    Resize((2203, 1, 2), (1, 2), (3, 5), {"mode": "nearest"}, "int8"),
    Resize((601, 9, 2), (1, 2), (2, 7), {"mode": "area"}, "complex128"),
    Resize((300, 2, 2), (1, 2), (3, 3), {"mode": "cubic"}, "float16"),
]
"""Each has several lines in a box, and most end within a box."""


def launches(case):
    problems = [case.problem(is_adjoint) for is_adjoint in (False, case.dtype != "bool")]
    return [cuda.plan(each, H200).steps[0] for each in problems if each.resamplings]


@cache
def specimens():
    """Returns a small case for each pair of traits that the planner gives together."""
    seen, cases = set(), {}
    for index, case in enumerate([*map(draw_resize, range(1500)), LONG]):
        case = replace(case, layout=replace(case.layout, steps=(), padding=(), misalignment=0))
        for launch in launches(case):
            constants = dict(launch.variant.constants)
            traits = [(name, constants.get(name)) for name in (*TRAITS, "IS_ADJOINT")]
            traits += [(name, constants.get(name, 1) > 1) for name in COUNTS]
            pairs = {(a, b) for a in traits for b in traits}
            if pairs - seen:
                seen |= pairs
                cases[index] = case
    return [*cases.values(), *MANY_MAPS]


def test_the_specimens_reach_every_trait():
    variants = [dict(each.variant.constants) for case in specimens() for each in launches(case)]
    for name in *TRAITS, *COUNTS:
        assert len({each[name] for each in variants if name in each}) > 1, name


@pytest.mark.gpu
@pytest.mark.parametrize("part", range(PARTS))
def test_every_kind_of_resize(part):
    """With no pool and no guard band, a sanitizer sees any read or write past an array."""
    with CUPY.xp.cuda.using_allocator(None):
        for case in specimens()[part::PARTS]:
            for is_adjoint in {False, case.dtype != "bool"}:
                values = case.values(is_adjoint).copy("K")
                case.assert_right(
                    CUPY.get(case.call(CUPY.put(values), is_adjoint)), values, is_adjoint
                )


@pytest.mark.gpu
@pytest.mark.stress
@pytest.mark.parametrize("first", range(10_000, 10_400, 25))
def test_many_random_cases(first):
    for seed in range(first, first + 25):
        draw_resize(seed, most_elements=400_000).check(CUPY)


def test_many_small_maps_share_boxes():
    found = [launch.variant for case in MANY_MAPS for launch in launches(case)]
    assert {variant.kernel for variant in found} == {"resize_maps"}
    assert {dict(variant.constants)["LINES"] for variant in found} == {2, 4, 8}


@pytest.mark.parametrize(("shape", "size"), [((8, 64), (32, 8)), ((64, 8), (8, 32))])
def test_of_two_axes_of_a_small_map_the_one_that_shrinks_goes_first(shape, size):
    launch = launches(Resize((1, *shape), (1, 2), size, {"mode": "area"}))[0]
    assert [each["items"] for each in launch.params["passes"]] == [8 * 8, 8 * 32]


@pytest.mark.parametrize(("channels", "rows"), [(3, 2), (2, 1)])
def test_a_thread_that_loads_single_elements_takes_more_rows_at_once(channels, rows):
    case = Resize((8, 60, 90, channels), (1, 2), (120, 180), {"mode": "cubic"}, "bfloat16")
    _, adjoint = launches(case)
    assert dict(adjoint.variant.constants)["UNROLL"] == rows


@pytest.mark.gpu
@pytest.mark.parametrize("misalignment", [1, 3])
@pytest.mark.parametrize("case", MANY_MAPS, ids=lambda case: case.dtype)
def test_a_resize_of_small_maps_may_start_anywhere(case, misalignment):
    with CUPY.xp.cuda.using_allocator(None):
        replace(case, layout=Layout(misalignment=misalignment)).check(CUPY)


@pytest.mark.needs("cupy")
@pytest.mark.parametrize("shape", [(64, 64, 64), (4, 64, 64, 64), (4096, 8, 8)], ids=str)
def test_float32_results_are_stored_in_whole_vectors(shape):
    """Left to itself, the compiler stores their four elements one by one."""
    from tessreduce._runtime.cuda.compiler import compile_source

    case = Resize(shape, (1, 2), (2 * shape[1], 2 * shape[2]), {"mode": "linear"})
    variant = launches(case)[0].variant
    assert b"st.global.v4" in compile_source(variant.source(), "compute_90", variant.package)


@pytest.mark.needs("cupy")
@pytest.mark.parametrize("architecture", ["sm_75", "sm_100"])
@pytest.mark.parametrize("extent_limit", [0, 2**28], ids=["64-bit", "32-bit"])
def test_the_kernels_compile(architecture, extent_limit):
    from tessreduce._runtime.cuda.compiler import compile_source

    with set_to({Number("interpolate/tuning", "int32_extent_limit"): extent_limit}):
        variants = [launch.variant for case in specimens() for launch in launches(case)]
    by_kind = {(v.kernel, *map(dict(v.constants).get, ("SLIDE", "REALIGNS"))): v for v in variants}
    for variant in by_kind.values():
        assert compile_source(variant.source(), architecture, variant.package).startswith(
            b"\x7fELF"
        )

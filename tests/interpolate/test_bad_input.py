"""A bad resize gets an error of one line that names the argument."""

import numpy as np
import pytest
from tests.support.targets import CPU, on

from tessreduce import interpolate, interpolate_backward

REFUSALS = [
    (ValueError, "size or scale_factor; neither", {}),
    (ValueError, "size or scale_factor; both", {"size": 4, "scale_factor": 2}),
    (ValueError, "mode 'lanczos' is unknown", {"size": 4, "mode": "lanczos"}),
    (TypeError, "mode None is unknown", {"size": 4, "mode": None}),
    (ValueError, "mode 'trilinear' is for 3 axes", {"size": 4, "mode": "trilinear"}),
    (ValueError, "mode 'bicubic' is for 2 axes", {"size": 4, "mode": "bicubic", "axes": 3}),
    (ValueError, r"size \(4, 4, 4\) has 3 entries for 2 axes", {"size": (4, 4, 4)}),
    (ValueError, r"size \(4,\) has 1 entries for 2 axes", {"size": (4,)}),
    (ValueError, r"size \(\) has 0 entries", {"size": ()}),
    (ValueError, r"size is \(4, 0\)", {"size": (4, 0)}),
    (ValueError, "size.* is too large", {"size": 2**40}),
    (TypeError, "size .* not an integer", {"size": 4.0}),
    (ValueError, "scale_factor .* has 3 entries", {"scale_factor": (2, 2, 2)}),
    (ValueError, "scale_factor holds nan", {"scale_factor": float("nan")}),
    (ValueError, "scale_factor holds inf", {"scale_factor": (2, float("inf"))}),
    (ValueError, "scale_factor holds -2", {"scale_factor": -2}),
    (ValueError, r"size from scale_factor is \(0, 0\)", {"scale_factor": 0.1}),
    (TypeError, "scale_factor holds '2'", {"scale_factor": "2"}),
    (TypeError, "scale_factor holds True", {"scale_factor": True}),
    (TypeError, "scale_factor holds 2j", {"scale_factor": 2j}),
    (
        ValueError,
        "align_corners is True but mode 'area'",
        {"size": 4, "mode": "area", "align_corners": True},
    ),
    (
        ValueError,
        "antialias is True but mode 'nearest'",
        {"size": 4, "mode": "nearest", "antialias": True},
    ),
    (TypeError, "align_corners is None", {"size": 4, "align_corners": None}),
    (ValueError, "axes is empty", {"size": 4, "axes": ()}),
    (ValueError, "axes names axis 4", {"size": 4, "axes": 4}),
    (ValueError, "axes names an axis .* twice", {"size": 4, "axes": (3, -1)}),
]


def refusal(error, words, function, *arguments, **options):
    with pytest.raises(error, match=words) as caught:
        function(*arguments, **{"mode": "linear"} | options)
    assert "\n" not in str(caught.value)


@on(CPU)
@pytest.mark.parametrize(("error", "words", "options"), REFUSALS, ids=[row[1] for row in REFUSALS])
def test_options(target, error, words, options):
    refusal(error, words, interpolate, target.put(np.ones((2, 3, 4, 6), "float32")), **options)


@on(CPU)
@pytest.mark.parametrize(
    ("error", "words", "shape", "dtype"),
    [
        (ValueError, r" \(2, 3, 0\) is empty", (2, 3, 0), "float32"),
        (ValueError, r" \(4, 6\) has no axis after .*; pass axes", (4, 6), "float32"),
        (TypeError, " has dtype uint8 but mode 'linear'", (2, 3, 4), "uint8"),
        (TypeError, " has dtype float8_e5m2", (2, 3, 4), "float8_e5m2"),
    ],
)
def test_arrays(target, error, words, shape, dtype):
    x = target.put(np.ones(shape, dtype))
    refusal(error, f"^x{words}", interpolate, x, 5)
    refusal(error, f"^grad{words}", interpolate_backward, x, 5)


def test_the_adjoints_own_arguments():
    grad = np.ones((1, 1, 8), "float32")
    refusal(TypeError, "src_size is None", interpolate_backward, grad, None, scale_factor=2)
    refusal(ValueError, r"src_size is \(0,\)", interpolate_backward, grad, 0)
    refusal(
        ValueError,
        r"scale_factor .* \(3,\) to \(6,\)",
        interpolate_backward,
        grad,
        3,
        scale_factor=2,
    )
    refusal(
        TypeError, "bool, which can't be summed", interpolate_backward, grad > 0, 3, mode="nearest"
    )


def test_area_refuses_positions_past_int64():
    x = np.broadcast_to(np.float32(1), (2**32,))
    refusal(ValueError, "size is .* must fit int64", interpolate, x, 2**31 + 1, mode="area", axes=0)


def test_a_mode_is_required():
    with pytest.raises(TypeError, match="'mode'"):
        interpolate(np.ones((1, 1, 4)), 8)


@pytest.mark.parametrize(
    "form", [2, 2.0, np.float32(2), np.array(2), [2, 2.0], np.array([2.0, 2])], ids=repr
)
def test_forms_of_a_factor(form):
    assert interpolate(np.ones((1, 1, 3, 4)), scale_factor=form, mode="bilinear").shape == (
        1,
        1,
        6,
        8,
    )

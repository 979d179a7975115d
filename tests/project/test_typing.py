"""What a type checker makes of the public functions."""

from pathlib import Path
from textwrap import dedent

import pytest
from tests.support.processes import run_python

PROGRAM = """
    from typing import Any, assert_type

    import jax
    import numpy as np
    import torch
    from numpy.typing import NDArray

    import tessreduce

    def tensors(x: torch.Tensor, parameter: torch.nn.Parameter) -> None:
        assert_type(tessreduce.backward(x, x.shape, weight=x, out=x), torch.Tensor)
        assert_type(tessreduce.forward(x, [2, 3], offset=1), torch.Tensor)
        assert_type(tessreduce.pad(x, ((1, 1), (0, 2)), ("edge", "wrap")), torch.Tensor)
        assert_type(tessreduce.repeat(x, 2, (2, 3)), torch.Tensor)
        assert_type(tessreduce.interpolate(x, mode="area", scale_factor=(2, 0.5)), torch.Tensor)
        assert_type(tessreduce.add(x, parameter), torch.Tensor)
        assert_type(tessreduce.multiply(parameter, x), torch.Tensor)
        assert_type(tessreduce.affine(x, parameter, x, tiled_axes=1), torch.Tensor)
        assert_type(tessreduce.plan(x, 3, weight=tessreduce.ArraySpec(3)), tessreduce.Plan)

    def others(x: jax.Array, host: NDArray[np.float32]) -> None:
        assert_type(tessreduce.multiply(x, x), jax.Array)
        assert_type(tessreduce.tile(x, (2, 1)), jax.Array)
        assert_type(tessreduce.interpolate_backward(x, 3, mode="cubic"), jax.Array)
        assert_type(tessreduce.pad([1, 2], {0: 1}), NDArray[Any])
        assert_type(tessreduce.backward(host, 3, weight=[1.0]), NDArray[Any])
        assert_type(tessreduce.forward([1, 2], 3), NDArray[Any])
        assert_type(tessreduce.add(host, 2.0), NDArray[Any])
"""


@pytest.mark.needs("mypy", "torch", "jax")
def test_a_result_has_the_type_of_the_arrays_given(tmp_path):
    (tmp_path / "user.py").write_text(dedent(PROGRAM), encoding="utf-8")
    run_python("-m", "mypy", str(tmp_path / "user.py"), cwd=Path(__file__).parents[2])

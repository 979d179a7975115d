"""Programs that `torch.export` saved with earlier releases load, run and differentiate.

The files in `data/` were written by the release that they are named after. Never write them again.
"""

from pathlib import Path

import pytest
from support.processes import run_code

pytestmark = pytest.mark.needs("torch")

RECIPE = """
    import torch
    import tessreduce

    tessreduce.forward(torch.empty(1, device="meta"), 1)
    program = torch.export.load({path!r}).module()
"""

CHECKS = {
    "0.1.0-layers": """
        from test_torch_compile import defined, model_inputs
        from torch_cases import with_gradients

        inputs = model_inputs("cpu", 6, 23, 7)
        torch.testing.assert_close(with_gradients(program, inputs), with_gradients(defined, inputs))
    """,
    "0.1.0-dtypes": """
        from torch_cases import Definition, random

        def defined(grad, x, src):
            return (
                Definition.backward(grad.half().float(), (3,), offset=1),
                Definition.multiply(x.half(), src.float()),
                Definition.multiply(grad, src, offset=(1, 2)).sum(0, keepdim=True),
            )

        def with_gradients(function):
            inputs = [random(shape).round().requires_grad_() for shape in ((4, 7), (1, 7), (2, 3))]
            results = function(*inputs)
            loss = sum(each.square().sum() for each in results)
            return results, torch.autograd.grad(loss, inputs)

        torch.testing.assert_close(with_gradients(program), with_gradients(defined))
    """,
}


@pytest.mark.parametrize("name", CHECKS)
def test_in_a_new_process_by_the_documented_recipe(name):
    path = Path(__file__).with_name("data") / f"{name}.pt2"
    run_code(RECIPE.format(path=str(path)), CHECKS[name])


def test_the_released_schemas_still_bind():
    """An operator may gain arguments that have defaults, and change in no other way."""
    import torch

    import tessreduce

    tessreduce.forward(torch.empty(1, device="meta"), 1)
    rest = "SymInt[] shape, ScalarType dtype, SymInt[] shifts, str backends) -> Tensor"
    for released in (
        f"fold(Tensor big, Tensor? weight, {rest}",
        f"spread(Tensor? weight, Tensor source, {rest}",
        f"collapse(Tensor big, Tensor source, {rest}",
        f"add(Tensor? weight, Tensor source, {rest}",
        "multiply_gradients(Tensor grad, Tensor x, Tensor source, SymInt[] shifts)"
        " -> (Tensor, Tensor)",
    ):
        schema = getattr(torch.ops.tessreduce, released.partition("(")[0]).default._schema
        assert schema.is_backward_compatible_with(torch._C.parse_schema(f"tessreduce::{released}"))

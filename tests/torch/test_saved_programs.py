"""Programs and graphs that releases saved load, run and differentiate.

The files in `data/` were written by the release that they are named after. Never write them again.
"""

import pickle
from pathlib import Path

import pytest
from tests.support.processes import run_code

pytestmark = pytest.mark.needs("torch")

DATA = Path(__file__).parents[1] / "data"

RECIPES = {
    "import": "import tessreduce.torch",
    "meta-call": "import tessreduce; tessreduce.forward(torch.empty(1, device='meta'), 1)",
}
"""The second is what the manuals of 0.1 and 0.2 said to do."""

LOAD = """
    import pickle
    import torch

    {recipe}
    with open({path!r}, "rb") as file:
        is_export = file.name.endswith(".pt2")
        program = torch.export.load(file).module() if is_export else pickle.load(file)
"""

HARNESS = """
    from tests.support.operations import Definition as D
    from tests.support.tensors import random

    def with_gradients(function, length):
        inputs = [random(shape).requires_grad_() for shape in ((4, length), (4, 3), (2,))]
        results = function(*inputs)
        loss = sum(each.sin().sum() for each in results)
        return tuple(results), torch.autograd.grad(loss, inputs)

    def check(program, *lengths):
        for length in lengths:
            actual, expected = (with_gradients(each, length) for each in (program, defined))
            torch.testing.assert_close(actual, expected)
"""

LAYERS_OF_0_2 = """
    def defined(x, src, shift):
        return (
            D.add(x, src, offset=1, tiled_axes=(0, 1)),
            D.multiply(x, src, stretch=2, tiled_axes=(0, 1)),
            x[:1, :1] * src,
            D.affine(x, src, shift, tiled_axes=(0, 1)),
            D.add(x * 2, shift, tiled_axes=1),
            D.backward(x, (4, 3), stretch=2, weight=x),
            D.forward(src, (4, 5), offset=-1, mode="reflect"),
            D.pad(x, ((1, 0), (2, 3)), "edge"),
            src.repeat_interleave(2, 1),
            src.tile((2, 1)),
        )
"""

LAYERS_OF_0_3 = """
    def defined(x, src, shift):
        return (
            D.interpolate(x, (6, 5), mode="bicubic", antialias=True, axes=(0, 1)),
            D.interpolate(src, scale_factor=2.5, mode="nearest", axes=(1,)),
            D.interpolate_backward(x, (3,), mode="linear", align_corners=True, axes=(1,)),
            D.add(x, src, offset=(0, 1), tiled_axes=1),
            D.multiply(x, src, stretch=(1, 2), tiled_axes=1),
            D.affine(x, src, shift, stretch=(1, 2), tiled_axes=1),
            D.backward(x, (4, 3), weight=x, tiled_axes=1),
            D.forward(src, (4, 5), offset=(0, -1), mode="reflect", tiled_axes=1),
            D.pad(x, ((1, 0), (2, 3)), "edge"),
            D.repeat(src, 2, 1),
            D.tile(src, (2, 1)),
        )
"""

CHECKS = {
    "0.1.0-layers.pt2": [
        """
        from tests.support.model import defined, model_inputs
        from tests.support.tensors import with_gradients

        inputs = model_inputs("cpu", 6, 23, 7)
        torch.testing.assert_close(with_gradients(program, inputs), with_gradients(defined, inputs))
    """
    ],
    "0.1.0-dtypes.pt2": [
        """
        from tests.support.operations import Definition
        from tests.support.tensors import random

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
    """
    ],
    "0.2.0-layers.pt2": [HARNESS, LAYERS_OF_0_2, "check(program, 7, 12)"],
    "0.2.0-make-fx.pickle": [HARNESS, LAYERS_OF_0_2, "check(program, 7)"],
    "0.2.0-symbolic-trace.pickle": [
        HARNESS,
        LAYERS_OF_0_2,
        """
        check(program, 7, 2, 12)
        check(pickle.loads(pickle.dumps(program)), 7)
        check(torch.compile(program, backend="aot_eager", fullgraph=True), 7)
    """,
    ],
    "0.2.0-gradients.pt2": [
        """
        from tests.support.operations import Definition as D
        from tests.support.tensors import random

        x, src = random((4, 9)), random((4, 3))
        shifted, tiled = (D.forward(src, x.shape, offset=offset) for offset in ((0, 1), None))
        torch.testing.assert_close(
            tuple(program(x, src, random((2,)))),
            (
                (x * shifted).sum(0, keepdim=True),
                *(x * shifted, D.backward(x, (4, 3), offset=(0, 1), weight=x)),
                *(x * tiled, D.backward(x, (4, 3), weight=x), D.backward(x, (2,))),
            ),
        )
    """
    ],
    "0.3.0-layers.pt2": [HARNESS, LAYERS_OF_0_3, "check(program, 7, 12)"],
    "0.3.0-symbolic-trace.pickle": [HARNESS, LAYERS_OF_0_3, "check(program, 7, 12)"],
}


@pytest.mark.parametrize(
    ("name", "recipe"), [*[(name, "import") for name in CHECKS], ("0.1.0-dtypes.pt2", "meta-call")]
)
def test_in_a_new_process(name, recipe):
    run_code(LOAD.format(recipe=RECIPES[recipe], path=str(DATA / name)), *CHECKS[name])


def test_every_file_is_checked():
    assert {path.name for path in DATA.glob("0.*")} == set(CHECKS)


def test_a_graph_that_is_pickled_today_stays_strict():
    import torch

    import tessreduce

    graph = torch.fx.symbolic_trace(lambda x, src: tessreduce.multiply(x, src, stretch=2))
    with pytest.raises(ValueError, match="would also stretch axis 0"):
        pickle.loads(pickle.dumps(graph))(torch.ones(4, 6), torch.ones(4, 3))


def test_the_released_schemas_still_bind():
    """An operator may gain arguments that have defaults, and change in no other way."""
    import torch

    import tessreduce.torch  # noqa: F401

    first = "SymInt[] shape, ScalarType dtype, SymInt[] shifts, str backends"
    second = f"{first}, str modes='', SymInt[] stretches=[], int[] order=[]"
    three = "Tensor grad, Tensor x, Tensor source"
    for released in (
        *[
            f"{name}({tensors}, {rest}) -> Tensor"
            for rest in (first, second)
            for name, tensors in [
                ("fold", "Tensor big, Tensor? weight"),
                ("spread", "Tensor? weight, Tensor source"),
                ("collapse", "Tensor big, Tensor source"),
                ("add", "Tensor? weight, Tensor source"),
            ]
        ],
        f"affine(Tensor weight, Tensor source, Tensor bias, {second}) -> Tensor",
        f"affine_gradients({three}, {second}) -> (Tensor, Tensor, Tensor)",
        f"multiply_gradients({three}, SymInt[] shifts) -> (Tensor, Tensor)",
    ):
        schema = getattr(torch.ops.tessreduce, released.partition("(")[0]).default._schema
        assert schema.is_backward_compatible_with(torch._C.parse_schema(f"tessreduce::{released}"))

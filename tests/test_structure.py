"""Imports within the package point one way."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

import tessreduce

PACKAGE = Path(tessreduce.__file__).parent

LAYERS = (
    *("_errors", "_dtypes", "_layout", "_arguments", "_spec", "_tiling", "_problem", "_planner"),
    *("_cuda", "_frameworks", "_backends", "_calls", "_torch", "_api", "__init__"),
    *("_demo", "_cli", "__main__"),
)
"""Each may import those before it."""


def imports_of(path):
    package = ".".join(path.relative_to(PACKAGE.parent).parent.parts)
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def imports_by_layer():
    found = {}
    for path in PACKAGE.rglob("*.py"):
        layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        found.setdefault(layer, set()).update(imports_of(path))
    return found


def test_every_module_has_its_layer():
    assert set(imports_by_layer()) == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_those_below_it(layer):
    own = (name.split(".")[1] for name in imports_by_layer()[layer] if "tessreduce." in name)
    used = {name if name in LAYERS else "__init__" for name in own}
    assert used <= set(LAYERS[: LAYERS.index(layer) + 1])


def test_the_planner_imports_no_array_library():
    used = {name.partition(".")[0] for name in imports_by_layer()["_planner"]}
    assert "tessreduce" in used
    assert not used & {"cuda", "cupy", "cupy_backends", "jax", "numpy", "torch"}

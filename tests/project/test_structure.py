"""Imports within the package point one way."""

import ast
import re
from importlib.util import resolve_name
from pathlib import Path

import pytest

import tessreduce

PACKAGE = Path(tessreduce.__file__).parent

LAYERS = (
    *("_core", "_backends", "_frameworks", "_plan", "_patch", "torch", "_api", "__init__"),
    *("_demo", "_startup", "_run", "_cli", "__main__"),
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


def files_importing(*libraries):
    return {
        path.relative_to(PACKAGE).as_posix()
        for path in PACKAGE.rglob("*.py")
        if any(f"{name}.".startswith(f"{each}.") for name in imports_of(path) for each in libraries)
    }


def test_few_files_import_a_gpu_library():
    assert files_importing("cuda", "nvmath", "cupy", "cupy_backends", "cupyx") == {
        "_backends/cuda/compiler.py",
        "_backends/cuda/runtime.py",
        "_backends/cutensor/binding.py",
        "_frameworks/cupy.py",
    }


def test_pytorch_stays_in_its_folder_and_its_private_apis_in_one_file():
    outside = {name for name in files_importing("torch") if "_frameworks/torch/" not in name}
    assert outside == {"_frameworks/__init__.py"}  # to ask whether Dynamo is tracing
    private = re.compile(r"\b(torch|forward_ad)(\.\w+)*(\.| import )_[^_]")
    users = [path.name for path in PACKAGE.rglob("*.py") if private.search(path.read_text("utf-8"))]
    assert users == ["compat.py"]


@pytest.mark.parametrize("backend", ["blocked", "cuda", "cutensor", "xla"])
def test_a_backend_can_be_read_without_the_others(backend):
    """cuTENSOR alone borrows another's devices and streams."""
    files = files_importing(f"tessreduce._runtime.backends.{backend}")
    users = {name.split("/")[1] for name in files if name.startswith("_backends/")}
    assert users == {backend, "__init__.py", *(["cutensor"] if backend == "cuda" else [])}

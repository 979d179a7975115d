"""Runs a program with PyTorch patched, as `python` would run it.

`runpy` puts the old `__main__` back at the end. A thread or an exit hook could then no longer
pickle the program's classes, as `torch.save` does.
"""

import os
import pkgutil
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, NamedTuple

from . import patch_torch


class Program(NamedTuple):
    name: str
    """For `sys.argv[0]`."""
    module: ModuleType
    code: CodeType


def run_patched(name: str, arguments: Sequence[str], is_module: bool) -> bool:
    """False if there is no such program. Its exceptions pass through, `SystemExit` too.

    The patch stays, for threads that go on.
    """
    patch = patch_torch()
    sys.argv = [name, *arguments]
    if not (program := _find_program(name, is_module)):
        patch.undo()
        return False
    sys.argv[0], sys.modules["__main__"] = program.name, program.module
    exec(program.code, vars(program.module))
    return True


def _find_program(name: str, is_module: bool) -> Program | None:
    """Finding a module runs its package, and finding a script sets `sys.path`."""
    if is_module:
        spec = _find_module(name)
        return _from_spec(str(spec.origin), spec) if spec else None
    path = os.path.abspath(name)
    folder = pkgutil.get_importer(path)  # or a zip file
    if folder or not sys.flags.safe_path:  # Without that flag, `python -m` put a folder first.
        first = path if folder else os.path.dirname(os.path.realpath(path))
        sys.path[: not sys.flags.safe_path] = [first]
    if folder:
        spec = folder.find_spec("__main__")
        return _from_spec(name, spec) if spec else None
    if not os.path.exists(path):
        return None
    module = ModuleType("__main__")
    module.__file__ = path
    return Program(name, module, compile(Path(path).read_bytes(), path, "exec"))


def _find_module(name: str) -> ModuleSpec | None:
    """Of a package, its `__main__`."""
    try:
        spec = find_spec(name) if name and not name.startswith(".") else None
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # The package is there, and lacks something else.
        return None
    return find_spec(f"{name}.__main__") if spec and spec.submodule_search_locations else spec


def _from_spec(name: str, spec: ModuleSpec) -> Program | None:
    loader: Any = spec.loader
    if not (code := loader.get_code(spec.name)):
        return None
    module = module_from_spec(spec)
    module.__name__ = "__main__"
    return Program(name, module, code)

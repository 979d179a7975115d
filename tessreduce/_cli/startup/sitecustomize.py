"""Makes a new interpreter patch PyTorch as soon as its program has imported it.

`run` puts this folder first on PYTHONPATH. Python imports this file as it starts, then runs the
program itself. With -E, -I or -S it would not, so this file is the script, and runs the program.

The program must find no module loaded that `python` would not load, so keep imports out of the top.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

_FOLDER = os.path.dirname(__file__)

_WATCHED = "torch", "tessreduce._frameworks.torch", "tessreduce._patch.installation"
"""The patch imports these, so it waits until all are loaded."""


class PatchingFinder:
    """Finds what the other finders would, and patches after the watched imports."""

    def __init__(self) -> None:
        self._is_patched = False
        self._importing: list[ModuleType] = []

    def find_spec(
        self, name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if self._is_patched or name not in (*_WATCHED, "tessreduce"):
            return None
        if name == "tessreduce":  # A checkout that is not installed may not be on `sys.path`.
            path = [os.path.normpath(os.path.join(_FOLDER, "..", "..", ".."))]
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (each.find_spec(name, path, target) for each in later)), None)
        if spec and spec.loader and name in _WATCHED:
            vars(spec.loader)["exec_module"] = self._then_patch(spec.loader.exec_module)
        return spec

    def _then_patch(self, execute: "Callable[[ModuleType], None]") -> "Callable[..., None]":
        def exec_module(module: "ModuleType") -> None:
            self._importing.append(module)
            try:
                execute(module)
            except BaseException as error:
                _drop_our_frames(error)
                raise
            finally:
                self._importing.remove(module)
            self.patch_if_ready()

        return exec_module

    def patch_if_ready(self) -> None:
        if "torch" in sys.modules and not (self._importing or self._is_patched):
            from tessreduce import patch_torch

            self._is_patched = True
            patch_torch()


def _drop_our_frames(error: BaseException) -> None:
    """A bare `raise` after this does not add the caller's frame again."""
    while error.__traceback__ and error.__traceback__.tb_frame.f_globals is globals():
        error.__traceback__ = error.__traceback__.tb_next


def _run_program() -> None:
    """Follow `pymain_run_python` in CPython. Unlike `runpy.run_path`, this keeps `__main__`."""
    import pkgutil
    import runpy
    from importlib.machinery import SourceFileLoader, SourcelessFileLoader

    run_as_main = vars(runpy)["_run_module_as_main"]
    del sys.orig_argv[-len(sys.argv)], sys.argv[: 2 if sys.argv[1] == "--" else 1]
    sys.modules["__main__"] = type(sys)("__main__")
    main, name = vars(sys.modules["__main__"]), sys.argv[0]
    main.update(__builtins__=sys.modules["builtins"], __annotations__={})
    path = os.getcwd() if name == "." else os.path.join(os.getcwd(), name)
    is_folder = name not in ("-m", "-") and pkgutil.get_importer(path)  # It may be a zip file.
    if not sys.flags.safe_path:
        first = {"-m": os.getcwd(), "-": ""}.get(name, os.path.dirname(os.path.realpath(path)))
        sys.path[:1] = [] if is_folder else [first]
    if name == "-m":
        run_as_main(sys.argv.pop(1))
    elif is_folder:
        sys.path.insert(0, path)
        run_as_main("__main__", alter_argv=False)
    elif name == "-":
        main.update(__file__="<stdin>", __cached__=None, __loader__=sys.__loader__)
        exec(compile(sys.stdin.buffer.read(), "<stdin>", "exec"), main)
    else:
        is_compiled = name.endswith(".pyc")
        loader = (SourcelessFileLoader if is_compiled else SourceFileLoader)("__main__", path)
        main.update(__file__=path, __cached__=None, __loader__=loader)
        code = loader.get_code("__main__") if is_compiled else None
        exec(code or compile(loader.get_data(path), path, "exec"), main)


def _watch_imports() -> None:
    sys.meta_path.insert(0, finder := PatchingFinder())
    finder.patch_if_ready()  # A .pth file may have imported PyTorch already.


if __name__ == "sitecustomize":
    sys.path.remove(_FOLDER)
    del sys.path_importer_cache[_FOLDER]
    if "_TESSREDUCE_PYTHONPATH" in os.environ:
        os.environ["PYTHONPATH"] = os.environ.pop("_TESSREDUCE_PYTHONPATH")
    else:
        del os.environ["PYTHONPATH"]
    _watch_imports()
    # The user's own module replaces this one. If there is none, `site` ignores the error.
    del sys.modules[__name__]
    __import__(__name__)
elif __name__ == "__main__":
    _watch_imports()
    try:
        _run_program()
    except BaseException as error:
        _drop_our_frames(error)
        raise

"""Makes a new interpreter patch PyTorch as soon as its program has imported it.

`run` puts this folder first on PYTHONPATH. Python imports this file as it starts, then runs the
program itself. With -E, -I or -S it would not, so this file is the script, and runs the program.
A worker of `multiprocessing` runs this file as it unpickles its parent's `Hook`.

The program must find no module loaded that `python` would not load, so keep imports out of the top.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

_FILE, _FOLDER = __file__, os.path.dirname(__file__)

_PYTORCH = "torch", "tessreduce._frameworks.torch", "tessreduce._patch.installation"
"""The patch imports these, so it waits until none of them is half loaded."""


class ImportWatcher:
    """Finds what the other finders would, and calls `action` once the first of `names` is loaded.

    It waits while any of the others is being imported.
    """

    def __init__(self, names: "Sequence[str]", action: "Callable[[], None]") -> None:
        self._names, self._action, self._has_acted = names, action, False
        self._importing: list[ModuleType] = []

    def start(self) -> None:
        sys.meta_path.insert(0, self)
        self._act_if_ready()  # A .pth file or a fork server may have imported the module already.

    def find_spec(
        self, name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if name == "tessreduce":  # A checkout that is not installed may not be on `sys.path`.
            path = [os.path.normpath(os.path.join(_FOLDER, "..", "..", ".."))]
        elif self._has_acted or name not in self._names:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (each.find_spec(name, path, target) for each in later)), None)
        if spec and spec.loader and name in self._names:
            vars(spec.loader)["exec_module"] = self._then_act(spec.loader.exec_module)
        return spec

    def _then_act(self, execute: "Callable[[ModuleType], None]") -> "Callable[..., None]":
        def exec_module(module: "ModuleType") -> None:
            self._importing.append(module)
            try:
                execute(module)
            except BaseException as error:
                _drop_our_frames(error)
                raise
            finally:
                self._importing.remove(module)
            self._act_if_ready()

        return exec_module

    def _act_if_ready(self) -> None:
        if self._names[0] in sys.modules and not (self._importing or self._has_acted):
            self._has_acted = True
            self._action()


class Hook:
    """Patches this process with the options of `run`, and passes them on to its workers."""

    def __init__(self, exclude: list[str], reports: bool) -> None:
        self._exclude, self._reports, self._is_patched = exclude, reports, False

    def install(self) -> None:
        ImportWatcher(_PYTORCH, self._patch).start()
        ImportWatcher(["multiprocessing.spawn"], self._follow_workers).start()

    def _patch(self) -> None:
        self._is_patched = True
        if self._reports:
            from tessreduce._cli.report import patch_and_report

            patch_and_report(self._exclude)
        else:
            from tessreduce import patch_torch

            patch_torch(exclude=self._exclude)

    def _follow_workers(self) -> None:
        """Add this hook to the data that a worker unpickles before it imports the program."""
        spawn = vars(sys.modules["multiprocessing.spawn"])
        stock = spawn["get_preparation_data"]

        def get_preparation_data(name: str) -> object:
            try:
                return stock(name) | {"tessreduce": self}
            except BaseException as error:
                _drop_our_frames(error)
                raise

        spawn["get_preparation_data"] = get_preparation_data

    def __reduce__(self) -> tuple[object, ...]:
        """Unpickling runs this file, which is not on the worker's path, and installs a hook."""
        from importlib.machinery import SourceFileLoader  # `multiprocessing.spawn` has loaded it.

        loader = SourceFileLoader("hook", _FILE)
        code = f"exec(loader.get_code(None)); Hook({self._exclude}, {self._reports}).install()"
        return exec, (code, {"__name__": "hook", "__file__": _FILE, "loader": loader})

    def explain_a_missing_report(self) -> None:
        """Have this process, but none forked from it, say at its exit if it was never patched."""
        was_loaded, pid = "atexit" in sys.modules, os.getpid()
        import atexit

        if not was_loaded:
            del sys.modules["atexit"]

        @atexit.register
        def explain() -> None:
            if not self._is_patched and os.getpid() == pid:
                print("tessreduce: the main process never imported PyTorch", file=sys.__stderr__)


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


def _hook_main_process() -> None:
    """The options leave the environment, so that other programs do not inherit them."""
    exclude = os.environ.pop("_TESSREDUCE_EXCLUDE").split()
    reports = os.environ.pop("_TESSREDUCE_REPORT") == "True"
    hook = Hook(exclude, reports)
    if reports:
        hook.explain_a_missing_report()
    hook.install()


if __name__ == "sitecustomize":
    sys.path.remove(_FOLDER)
    del sys.path_importer_cache[_FOLDER]
    if "_TESSREDUCE_PYTHONPATH" in os.environ:
        os.environ["PYTHONPATH"] = os.environ.pop("_TESSREDUCE_PYTHONPATH")
    else:
        del os.environ["PYTHONPATH"]
    _hook_main_process()
    # The user's own module replaces this one. If there is none, `site` ignores the error.
    del sys.modules[__name__]
    __import__(__name__)
elif __name__ == "__main__":
    _hook_main_process()
    try:
        _run_program()
    except BaseException as error:
        _drop_our_frames(error)
        raise

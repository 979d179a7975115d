"""Runs a program in a fresh interpreter, which patches PyTorch when the program imports it.

This process has loaded NumPy, so a program could no longer configure its BLAS here. The new
interpreter starts with `startup/sitecustomize.py`.
"""

import os
import pkgutil
import re
import signal
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NoReturn

_HOOK = Path(__file__).with_name("startup") / "sitecustomize.py"


def run_patched(
    name: str, arguments: Sequence[str], *, is_module: bool, exclude: Iterable[str], reports: bool
) -> NoReturn:
    """Replace this process, so that the program gets its ID, files and signals."""
    command, environment = [sys.executable, *_interpreter_options()], _starting_environment()
    environment.update(_TESSREDUCE_EXCLUDE=" ".join(exclude), _TESSREDUCE_REPORT=str(reports))
    if sys.flags.ignore_environment or sys.flags.no_site or os.pathsep in str(_HOOK):
        command.append(str(_HOOK))  # Python won't import the hook, so the hook runs the program.
    else:
        if (path := environment.get("PYTHONPATH")) is not None:
            environment["_TESSREDUCE_PYTHONPATH"] = path
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(_HOOK.parent), path]))
    command += ["-m"] if is_module else ["--"] if re.match("-.", name) else []
    command += [name, *arguments]
    if sys.platform == "win32":  # There, `exec` starts another process and does not wait for it.
        signal.signal(signal.SIGINT, lambda *_: None)  # The console interrupts the program too.
        sys.exit(subprocess.call(command, env=environment))
    os.execve(sys.executable, command, environment)


def _interpreter_options() -> list[str]:
    """Return the options that Python was given before its program, such as -u in `-um name`."""
    options: list[str] = []
    arguments = iter(sys.orig_argv[1:])
    while re.match(r"-\w|--check-hash-based-pycs", option := next(arguments, "")):
        if last := re.match(r"-([^-WX]*?)[cm]", option):  # The program follows -c or -m.
            return [*options, f"-{last[1]}"] if last[1] else options
        takes_value = re.fullmatch(r"-[^WX]*[WX]|--.*", option)
        options += [option, next(arguments)] if takes_value else [option]
    return options


def _starting_environment() -> dict[str, str]:
    """Undo Python's coercion of the C locale, so that the new process turns UTF-8 mode on too."""
    environment = dict(os.environ)
    coerces = not environment.keys() & {"LC_ALL", "PYTHONCOERCECLOCALE"}
    if coerces and sys.flags.utf8_mode and environment.get("LC_CTYPE") == "C.UTF-8":
        environment["LC_CTYPE"] = "C"
    return environment


def has_script(name: str) -> bool:
    """A script is a file, a folder or zip file with a `__main__`, or - for stdin."""
    if importer := pkgutil.get_importer(os.path.abspath(name)):
        return importer.find_spec("__main__") is not None
    return name == "-" or os.path.exists(name)


def has_module(name: str) -> bool:
    """Return whether `python -m` would find something to run.

    The module's packages will run in the new interpreter. They run here too only if the module is
    not in their folders, since a package may extend its `__path__`.
    """
    if not all(name.split(".")):
        return False
    try:
        return _has_code(name, _find_without_importing) or _has_code(name, find_spec)
    except Exception as error:  # If the package fails, Python will show why.
        return not (isinstance(error, ImportError) and f"{name}.".startswith(f"{error.name}."))


def _has_code(name: str, find: Callable[[str], ModuleSpec | None]) -> bool:
    spec = find(name)
    if spec and spec.submodule_search_locations is not None:
        return _has_code(f"{name}.__main__", find)
    loader: Any = spec and spec.loader
    return bool(spec and loader.get_code(spec.name))


def _find_without_importing(name: str) -> ModuleSpec | None:
    package, _, child = name.rpartition(".")
    if not package:
        return find_spec(name)
    parent = _find_without_importing(package)
    return parent and PathFinder.find_spec(child, [*(parent.submodule_search_locations or ())])

"""`python -m tessreduce run` does what `python` does, and patches PyTorch on import."""

import os
import py_compile
import signal
import subprocess
import sys
import zipfile
from pathlib import Path
from textwrap import dedent

import pytest
from tests.support.programs import CHECKOUT, RUN, both_starts, python, same_as_python, write
from tests.support.programs import in_an_empty_folder as in_an_empty_folder

pytestmark = pytest.mark.needs("torch")

REPORT = """
    import sys
    print(sorted(vars()), __name__, __file__, __cached__, __package__, __doc__, __builtins__)
    print(type(__loader__), __spec__ and (__spec__.name, __spec__.origin))
    print(sys.argv, sys.orig_argv[1:], sys.path, sys.executable, sep="\\n")
    print(sys.flags, sys.warnoptions, sys._xoptions, sys.stdout.write_through, __debug__)
    print(sys.modules.keys() & {"numpy", "torch", "tessreduce"})

    import atexit, os, pickle, signal
    print(sorted(os.environ.items()), [*map(signal.getsignal, signal.valid_signals())])
    class Model: pass
    atexit.register(lambda: print("saved", len(pickle.dumps(Model()))))
"""
PROGRAMS = [
    *("work/train.py", "./work/../work/train.py", "link.py", "-- -odd.py", "train.pyc", "-"),
    *("work", ".", "work.zip", "-m work", "-m work.train", "-m spaces.inner.train"),
]


@pytest.mark.parametrize("program", PROGRAMS)
@both_starts
def test_a_program_sees_what_it_does_under_python(program, flags):
    for name in "work/train", "work/__main__", "__main__", "-odd", "spaces/inner/train":
        write(f"{name}.py", REPORT)
    write("work/__init__.py", "import sys; print('the package runs', sys.argv, flush=True)")
    Path("link.py").symlink_to("work/train.py")
    py_compile.compile("work/train.py", "train.pyc")
    with zipfile.ZipFile("work.zip", "w") as archive:
        archive.write("__main__.py")
    arguments = "--report", "--exclude", "-1,2", "-m", "x", "--", "-h", "--version", ""
    assert "saved" in same_as_python(flags, *program.split(), *arguments, stdin=dedent(REPORT))


@pytest.mark.parametrize("program", ["train.py", "-m train"])
def test_the_stack_and_the_loaded_modules_are_pythons(program):
    modules = "import sys; print(sorted(sys.modules))"
    write("train.py", modules, "import traceback; traceback.print_stack()")
    assert "train.py" in same_as_python([], *program.split())


@pytest.mark.parametrize(
    "options",
    [
        *("-u", "-OO", "-P", "-sBb", "-W error -Wignore::UserWarning", "-uX utf8 -Xmine=cm"),
        *("--check-hash-based-pycs always", "-S"),
    ],
)
def test_the_interpreters_options_hold(options, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(CHECKOUT), *sys.path]))  # -S needs it.
    write("work/train.py", REPORT)
    assert "saved" in same_as_python(options.split(), "work/train.py")


@pytest.mark.parametrize("program", ["work/train.py", "work"])
def test_isolated_mode_holds(program):
    write("work/train.py", REPORT)
    write("work/__main__.py", REPORT)
    # Under -I, `-m tessreduce` would find only an installed copy.
    start = f"import sys; sys.path.insert(0, {str(CHECKOUT)!r}); import tessreduce.__main__"
    expected = python("-I", *program.split())
    assert expected[0] == 0
    assert python("-I", "-c", start, "run", *program.split()) == expected


def test_options_may_be_joined_to_the_m():
    write("train.py", REPORT)
    assert python("-uOmtessreduce", "run", "train.py") == python("-uO", "train.py")


@pytest.mark.parametrize("path", [None, "", f"a{os.pathsep}{os.pathsep}b"])
@both_starts
def test_pythonpath_is_as_it_was_set(path, flags, monkeypatch):
    monkeypatch.delenv("PYTHONPATH") if path is None else monkeypatch.setenv("PYTHONPATH", path)
    write("work/train.py", REPORT, "os.system('env | sort')")
    assert ("PYTHONPATH" in same_as_python(flags, "work/train.py")) == (path is not None)


@pytest.mark.parametrize("locale", ["C", "C.UTF-8"])
def test_the_locale_sets_the_same_encoding(locale, monkeypatch):
    monkeypatch.delenv("LC_ALL", raising=False)
    monkeypatch.setenv("LC_CTYPE", locale)
    write("train.py", REPORT)
    assert "utf8_mode" in same_as_python([], "train.py")


def test_the_users_own_sitecustomize_runs(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(CHECKOUT), "site"]))
    write("site/sitecustomize.py", "import sys; sys.was_customized = True")
    write("train.py", "import sys; print(sys.was_customized, sys.modules['sitecustomize'])")
    assert same_as_python([], "train.py").startswith("True")


@pytest.mark.parametrize("program", ["work/train.py", "-m work.train"])
@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("raise SystemExit(7)", 7),
        ("raise SystemExit('no data')", 1),
        ("def step(): 1 / 0\nstep()", 1),
        ("x = (", 1),
        ("raise KeyboardInterrupt", -signal.SIGINT),
        ("import sys; sys.exit(len(sys.stdin.read()))", 3),
    ],
    ids=["status", "message", "exception", "syntax", "interrupt", "stdin"],
)
@both_starts
def test_a_program_ends_as_it_does_under_python(code, status, program, flags):
    write("work/train.py", code)
    assert "tessreduce" not in same_as_python(flags, *program.split(), status=status, stdin="abc")


def test_a_failing_import_of_pytorch_has_pythons_traceback():
    write("work/torch.py", "raise OSError('no libtorch')")
    write("work/train.py", "import torch")
    assert "no libtorch" in same_as_python([], "work/train.py", status=1)


@pytest.mark.parametrize("module", ["train", "absent"])
def test_a_failing_package_has_pythons_traceback(module):
    write("work/__init__.py", "import a_missing_library")
    write("work/train.py")
    assert "a_missing_library" in same_as_python([], "-m", f"work.{module}", status=1)


def test_a_package_may_extend_its_path():
    write("work/__init__.py", "__path__.append('elsewhere')")
    write("elsewhere/train.py", "print('trained')")
    assert same_as_python([], "-m", "work.train") == "trained\n"


def test_a_signal_reaches_the_program():
    write("train.py", "import os; print(os.getpid(), flush=True); input()")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, *RUN, "train.py"], **pipes) as process:
        assert int(process.stdout.readline()) == process.pid
        process.terminate()
        assert process.wait() == -signal.SIGTERM


COUNT_PATCHES = """
    import sys

    def patches():
        return sys.modules["tessreduce._patch.installation"]._holds.total()
"""
IMPORTS = {
    "plainly": "import torch",
    "a-submodule": "from torch.nn import functional",
    "after-tessreduce": "import tessreduce; assert 'torch' not in sys.modules; import torch",
    "through-tessreduce": "import tessreduce._frameworks.torch.routes",
    "through-its-operators": "import tessreduce.torch",
    "by-patching": "import tessreduce; tessreduce.patch_torch().undo()",
    "in-two-threads": """
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor() as threads:
            counts = threads.map(lambda name: __import__(name) and patches(), ["torch"] * 2)
        assert [*counts] == [1, 1]
    """,
    "after-find-spec": """
        from importlib.util import find_spec
        assert find_spec("torch") and "torch" not in sys.modules
        import torch
    """,
    "lazily": """
        from importlib.util import LazyLoader, find_spec, module_from_spec
        spec = find_spec("torch")
        spec.loader = LazyLoader(spec.loader)
        torch = sys.modules["torch"] = module_from_spec(spec)
        spec.loader.exec_module(torch)
        torch.ones(1)
    """,
}


@pytest.mark.parametrize("how", IMPORTS)
def test_pytorch_is_patched_once_it_is_imported(how):
    write("train.py", COUNT_PATCHES, IMPORTS[how], "print(patches())")
    assert python(*RUN, "train.py") == (0, "1\n", "")


@both_starts
def test_the_patch_is_that_of_the_tessreduce_that_was_run(flags, monkeypatch):
    monkeypatch.delenv("PYTHONPATH")
    report = "print(patches(), sys.modules['tessreduce'].__file__)"
    write("work/train.py", COUNT_PATCHES, "import torch", report)
    expected = f"1 {Path.cwd() / 'tessreduce' / '__init__.py'}\n"
    assert python(*flags, *RUN, "work/train.py") == (0, expected, "")


def test_a_program_may_configure_pytorch_before_importing_it(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.delenv("MKL_NUM_THREADS", raising=False)
    code = """
        import os
        os.environ["OMP_NUM_THREADS"] = "1"
        import torch
        print(torch.get_num_threads(), type(torch.__loader__), type(torch.__spec__.loader))
    """
    write("train.py", code)
    assert same_as_python([], "train.py").startswith("1 ")


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("", "SCRIPT"),
        ("-m", "SCRIPT"),
        ("--report", "SCRIPT"),
        ("--exclude", "expected one argument"),
        ("--exclude pad,sum -m this", "'sum'"),
        ("--exclude train.py", "'train.py'"),
        ("--rep -m this", "--rep"),
        ("absent.py", "no script 'absent.py'"),
        (".", "no script '.'"),
        ("-m absent.train", "no module named 'absent.train'"),
        ("-m json.absent", "no module named 'json.absent'"),
        ("-m json.decoder.py", "no module named 'json.decoder.py'"),
        ("-m .json", "no module named '.json'"),
        ("-m html", "no module named 'html' to run"),
        ("-m sys", "no module named 'sys' to run"),
    ],
)
def test_a_bad_command_prints_one_line_and_exits_2(arguments, complaint):
    status, printed, errors = python(*RUN, *arguments.split())
    assert (status, printed, errors.count("\n")) == (2, "", 1)
    assert complaint in errors

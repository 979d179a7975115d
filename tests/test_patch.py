"""Patching and undoing, and `python -m tessreduce run`."""

import gc
import itertools
import subprocess
import sys
from functools import partial

import pytest

pytest.importorskip("torch")

import torch
from patching import CALLS, assert_same, counts, device, image, ours
from support.processes import run_code, run_python

import tessreduce
from tessreduce._cli import main
from tessreduce._frameworks.torch import compat
from tessreduce._frameworks.torch.patch import installation, overrides

__all__ = ["device"]
pytestmark = pytest.mark.needs("torch")

REFLECT = "reflection_pad2d"


def registrations():
    names = (f"aten::{each.name}" for each in overrides.OPERATORS)
    function = getattr(compat.decompositions(), compat.DETERMINISTIC_REPLICATE)
    return [*map(torch._C._dispatch_dump_table, names), function]


def test_undo_leaves_pytorch_as_it_was(device):
    before = registrations()
    patch = tessreduce.patch_torch()
    assert isinstance(patch, tessreduce.Patch)
    for mode, count in itertools.product(("nearest", "nearest-exact"), (1, 2, 3)):
        torch.nn.functional.interpolate(torch.ones((1,) * (2 + count), device=device), 2, mode=mode)
    CALLS[REFLECT](image(device))  # Now no override of a gradient is waiting.
    assert all(a != b for a, b in zip(before, registrations()))
    patch.undo()
    assert registrations() == before
    with pytest.raises(KeyError), tessreduce.patch_torch():
        raise KeyError
    assert registrations() == before


def test_it_holds_until_every_patch_is_undone_and_each_has_its_own_counts(device):
    before, call = registrations(), partial(CALLS[REFLECT], image(device))
    first = tessreduce.patch_torch()
    call()
    second = tessreduce.patch_torch()
    call()
    first.undo()
    first.undo()
    call()
    call()
    second.undo()
    call()
    assert (counts(first), counts(second)) == ({REFLECT: (2, 0)}, {REFLECT: (3, 0)})
    assert registrations() == before


def test_a_patch_that_nobody_keeps_stays(device):
    before = registrations()
    tessreduce.patch_torch()
    gc.collect()
    assert registrations() != before
    (patch,) = installation.INSTALLATION._holders
    patch.undo()


@pytest.mark.parametrize("name", CALLS)
def test_a_backward_pass_may_outlast_the_patch(name, device):
    x = image(device)
    with tessreduce.patch_torch():
        y = CALLS[name](x)
    gradients = [torch.autograd.grad(each.square().sum(), x) for each in (y, CALLS[name](x))]
    torch.testing.assert_close(*gradients)


def test_with_no_gpu_it_does_nothing(monkeypatch):
    monkeypatch.setattr(overrides, "LEAST_ELEMENTS", 0)
    assert not counts(assert_same(lambda: [call(image("cpu")) for call in CALLS.values()]))


def test_importing_patches_nothing_and_patching_is_silent_and_starts_no_cuda():
    code = """
        import torch, tessreduce
        from tessreduce._frameworks.torch.patch import installation
        table = lambda: torch._C._dispatch_dump_table("aten::_pad_circular")
        assert "installation.py" not in table()
        installation.BACKEND_KEY = installation.BACKEND_KEY or "CPU"
        tessreduce.patch_torch(), tessreduce.patch_torch()
        assert "installation.py" in table()
        if torch.version.cuda:
            from cuda.bindings import driver
            assert driver.cuDeviceGetCount()[0].name == "CUDA_ERROR_NOT_INITIALIZED"
    """
    script = "\n".join(line.removeprefix(" " * 8) for line in code.splitlines())
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


class TestAnotherPyTorch:
    def check(self, device, stock):
        calls = lambda: [call(image(device)) for call in CALLS.values()]  # noqa: E731
        with pytest.warns(RuntimeWarning) as caught:
            patch = assert_same(calls)
        assert ours(patch).keys() == CALLS.keys() - stock
        (warning,) = caught
        assert all(name in str(warning.message) for name in stock)
        assert warning.filename.endswith("patching.py")

    def test_with_other_schemas(self, device, monkeypatch):
        for each in overrides.OPERATORS:
            if each.name in (REFLECT, "repeat"):
                monkeypatch.setattr(each, "arguments", "self, something")
        self.check(device, {REFLECT, "repeat"})

    def test_with_no_stock_kernels_to_fall_back_on(self, device, monkeypatch):
        monkeypatch.delattr(torch.library, "get_kernel")
        self.check(device, set(CALLS))

    def test_where_another_library_has_overridden_an_operator(self, device):
        key = f"Autograd{device.upper()}"
        stock = torch.library.get_kernel("aten::repeat", key)
        with torch.library._scoped_library("aten", "IMPL") as library:
            library.impl("repeat", stock.call_boxed, key, with_keyset=True)
            self.check(device, {"repeat"})


@pytest.mark.gpu
def test_large_cuda_tensors_are_ours_as_it_is_shipped():
    x = torch.ones(8, 32, 64, 64, device="cuda")
    patch = assert_same(
        lambda: [call(each) for call in CALLS.values() for each in (x, x[:1, :1, :8])]
    )
    assert counts(patch) == dict.fromkeys(CALLS, (1, 1))


@pytest.mark.gpu
def test_where_our_kernels_cannot_run_everything_is_stock():
    printed = run_code("""
        import sys, warnings
        import torch, tessreduce
        x = torch.ones(8, 32, 64, 64, device="cuda")
        sys.modules["cuda.bindings"] = None
        with tessreduce.patch_torch() as patch, warnings.catch_warnings(record=True) as caught:
            x.repeat(2, 1, 1, 1), x.repeat(3, 1, 1, 1)
        print(len(caught), *(line for line in str(patch).splitlines() if "repeat " in line))
    """)
    assert printed.split() == ["1", "repeat", "0", "2"]


PROGRAM = """
import sys
from tessreduce._frameworks.torch.patch import INSTALLATION
import neighbour
print(__name__, len(INSTALLATION._holders), sys.argv[0].endswith("train.py"), *sys.argv[1:])
"""


@pytest.mark.parametrize("program", [["scripts/train.py"], ["-m", "train"]], ids=repr)
def test_run_gives_a_program_its_own_arguments(program, tmp_path):
    (folder := tmp_path / "scripts").mkdir()
    (folder / "train.py").write_text(PROGRAM)
    (folder / "neighbour.py").touch()
    arguments = ["--offset", "-1,2", "-m", "x", "--", "-h", "--version"]
    where = folder if "-m" in program else tmp_path
    printed = run_python("-m", "tessreduce", "run", *program, *arguments, cwd=where)
    assert printed.split() == ["__main__", "1", "True", *arguments]


SAVES_AT_EXIT = """
import atexit, pickle, sys
class Model: pass
atexit.register(lambda: print(len(pickle.dumps(Model())), __package__, sys.argv))
print(__name__, __file__, __spec__ and __spec__.name, sys.path[0])
"""


@pytest.mark.parametrize("program", ["work/__main__.py", "-- work/__main__.py", "-m work"])
def test_run_gives_a_program_the_main_module_that_python_does(program, tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "work/__main__.py").write_text(SAVES_AT_EXIT)
    patched = run_python("-m", "tessreduce", "run", *program.split(), cwd=tmp_path)
    assert patched == run_python(*program.split(), cwd=tmp_path)
    assert patched.count("\n") == 2


def test_run_takes_a_folder(tmp_path):
    (tmp_path / "__main__.py").write_text(SAVES_AT_EXIT)
    assert run_python("-m", "tessreduce", "run", tmp_path) == run_python(tmp_path)


@pytest.mark.parametrize(("code", "status"), [("raise SystemExit(7)", 7), ("1 / 0", 1)])
def test_run_has_the_programs_exit_status(code, status, tmp_path):
    (script := tmp_path / "train.py").write_text(code)
    done = subprocess.run([sys.executable, "-m", "tessreduce", "run", script], capture_output=True)
    assert done.returncode == status
    assert (b"ZeroDivisionError" in done.stderr) == (status == 1)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("run", "SCRIPT"),
        ("run -m", "SCRIPT"),
        ("run absent.py", "no script 'absent.py'"),
        ("run -m absent.train", "no module named 'absent.train'"),
        ("run -m json.absent", "no module named 'json.absent'"),
        ("run -m html", "no module named 'html' to run"),
        ("run -m sys", "no module named 'sys' to run"),
    ],
)
def test_run_with_no_program_prints_one_line_and_exits_2(arguments, complaint, capsys, monkeypatch):
    for name in "argv", "path":
        monkeypatch.setattr(sys, name, [*getattr(sys, name)])
    with pytest.raises(SystemExit) as exit_:
        main(arguments.split())
    printed = capsys.readouterr().err
    assert (exit_.value.code, printed.count("\n")) == (2, 1)
    assert complaint in printed

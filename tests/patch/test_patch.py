"""Patching and undoing."""

import gc
import itertools
import subprocess
import sys
from functools import partial

import pytest

pytest.importorskip("torch")

import torch
from tests.support.patching import CALLS, assert_same, counts, device, image, ours
from tests.support.processes import run_code

import tessreduce
from tessreduce._frameworks.torch import compat
from tessreduce._patch import installation, overrides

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
    (patch,) = installation._holders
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
        import ctypes.util, torch, tessreduce
        from tessreduce._patch import installation
        table = lambda: torch._C._dispatch_dump_table("aten::_pad_circular")
        assert "installation.py" not in table()
        installation.BACKEND_KEY = installation.BACKEND_KEY or "CPU"
        tessreduce.patch_torch(), tessreduce.patch_torch()
        assert "installation.py" in table()
        assert not torch.cuda.is_initialized()
        if ctypes.util.find_library("cuda"):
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

"""`run --report` and `run --exclude`."""

import os
import re
import sys
from pathlib import Path

import pytest
from tests.support.programs import CHECKOUT, RUN, both_starts, python, same_as_python, write
from tests.support.programs import in_an_empty_folder as in_an_empty_folder

pytestmark = pytest.mark.needs("torch")

NO_PYTORCH = "tessreduce: the main process never imported PyTorch\n"
PADS = """
    import torch, tessreduce
    patch = tessreduce.patch_torch()
    for _ in range(3):
        torch.nn.functional.pad(torch.ones(1, 1, 4), (1, 1), "reflect")
    print(patch)
"""
"""It prints the report that `run` should print too."""


@pytest.mark.parametrize(
    ("flag", "ending", "status", "complaint"),
    [
        ("-u", "", 0, ""),
        ("-S", "import sys; sys.stdout.close(); sys.stderr = None; sys.exit(7)", 7, ""),
        ("-E", "1 / 0", 1, "(?s)Traceback.*division by zero\n"),
    ],
    ids=["normally", "exit", "exception"],
)
def test_the_report_comes_last_however_the_program_ends(
    flag, ending, status, complaint, monkeypatch
):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(CHECKOUT), *sys.path]))  # -S needs it.
    write("train.py", PADS, ending)
    found, report, errors = python(flag, *RUN, "--report", "train.py")
    assert (found, "pad" in report) == (status, True)
    assert re.fullmatch(f"{complaint}tessreduce: the main process\n{re.escape(report)}", errors)


@pytest.mark.parametrize("program", ["train.py", "-- train.py", "-m train", "-"])
@both_starts
def test_with_no_pytorch_the_report_is_one_line(program, flags):
    code = "import os, sys; print(sys.argv, sorted(os.environ)); os.fork() and os.wait()"
    write("train.py", code)
    program = *program.split(), "--exclude", "all"
    _, expected, _ = python("-u", *flags, *program, stdin=code)
    found = python("-u", *flags, *RUN, "--exclude", "pad", "--report", *program, stdin=code)
    assert found == (0, expected, NO_PYTORCH)


def test_the_options_load_no_module():
    write("train.py", "import sys; print(sorted(sys.modules))")
    expected = 0, same_as_python([], "train.py", options=["--exclude=pad"]), NO_PYTORCH
    assert python(*RUN, "--report", "train.py") == expected


def test_the_options_hold_in_isolated_mode():
    write("train.py")
    start = f"import sys; sys.path.insert(0, {str(CHECKOUT)!r}); import tessreduce.__main__"
    assert python("-I", "-c", start, "run", "--report", "train.py") == (0, "", NO_PYTORCH)


def test_excluded_operations_stay_stock():
    code = """
        import torch
        x = torch.ones(8, 64, 256, 256, device="meta", requires_grad=True)
        torch.nn.functional.pad(x, (1, 1, 1, 1), "reflect")
        x.repeat(2, 1, 1, 1), x.tile(2), x.repeat_interleave(2, 0)
    """
    write("train.py", code)
    options = "--exclude", "pad,tile", "--report", "--exclude=repeat_interleave"
    status, _, report = python(*RUN, *options, "train.py")
    excluded = re.findall(r"(?m)^(\w+) .*stock: excluded$", report)
    assert (status, excluded) == (0, ["pad", "tile", "repeat_interleave"])
    assert "\nrepeat " in report


def test_torchrun_patches_every_rank_and_each_reports():
    keep = "import os, sys; open(os.environ['RANK'], 'w').write(f'{patch}\\n{sys.argv[1:]}')"
    write("train.py", PADS, keep)
    torchrun = "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"
    status, _, errors = python(*torchrun, *RUN, "--report", "train.py", "--epochs=3")
    assert status == 0, errors
    for rank in "01":
        report, _, arguments = Path(rank).read_text().rpartition("\n")
        assert arguments == "['--epochs=3']"
        assert f"tessreduce: the main process of rank {rank}\n{report}\n" in errors

"""Writes small programs, and runs them with `python` and with `python -m tessreduce run`."""

import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest

import tessreduce

RUN = "-m", "tessreduce", "run"
CHECKOUT = Path(tessreduce.__file__).parents[1]

both_starts = pytest.mark.parametrize("flags", [[], ["-E"]], ids=["plain", "-E"])
"""Python does not import our start-up hook under -E, so `run` takes another way."""


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    """It serves every test of a module that imports it. The link is for -E to find tessreduce."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(CHECKOUT))
    Path("tessreduce").symlink_to(CHECKOUT / "tessreduce")


def write(name, *parts):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("\n".join(map(dedent, parts)))


def python(*arguments, stdin=""):
    command = [sys.executable, *arguments]
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=300)
    return done.returncode, done.stdout, done.stderr


def same_as_python(flags, *program, status=0, stdin="", options=()):
    """Returns all that the program printed."""
    expected = python(*flags, *program, stdin=stdin)
    assert expected[0] == status, expected
    assert python(*flags, *RUN, *options, *program, stdin=stdin) == expected
    return expected[1] + expected[2]

"""Runs Python in a fresh process, with the same tessreduce as the tests."""

import os
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import tessreduce

ROOT = Path(__file__).resolve().parents[2]


def run_python(*arguments, cwd=None, **environment):
    """Returns what the process printed. It must succeed."""
    paths = [Path(tessreduce.__file__).parents[1], ROOT, os.environ.get("PYTHONPATH")]
    environment["PYTHONPATH"] = os.pathsep.join(str(path) for path in paths if path)
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=cwd,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_code(*parts, **environment):
    return run_python("-c", "\n".join(map(dedent, parts)), **environment)

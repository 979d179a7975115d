"""Runs the guard-band tests, then every kernel variant under compute-sanitizer.

python -m tests.sanitize
"""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

from tests.support.variants import ROLES

TOOLS = ("memcheck", "racecheck", "initcheck")
PYTEST = [sys.executable, "-m", "pytest", "-q", "--require-gpu", "-m", "gpu"]
VARIANTS = "tests/tessellate/test_kernel_variants.py"
RESIZES = "tests/interpolate/test_kernels.py"
ROOT = Path(__file__).parent.parent


def passes(title, command):
    finished = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    output = finished.stdout + finished.stderr
    summary = " | ".join(finished.stdout.strip().splitlines()[-2:])
    print(f"{title}: {output if finished.returncode else summary}", flush=True)
    return finished.returncode == 0


def is_clean(tool, role):
    """The role "resize" also selects the tests of `interpolate`'s kernels."""
    sanitizer = [
        "compute-sanitizer",
        f"--tool={tool}",
        "--error-exitcode=1",
        "--report-api-errors=no",
    ]
    return passes(f"{tool} {role}", [*sanitizer, *PYTEST, VARIANTS, RESIZES, "-k", role])


def main():
    if shutil.which("compute-sanitizer") is None:
        sys.exit("compute-sanitizer is not on the PATH; it comes with the CUDA toolkit")
    # These put inputs between NaNs and fill outputs with them. They also fill the kernel cache.
    guarded = [
        VARIANTS,
        RESIZES,
        "tests/tessellate/test_backward.py",
        "tests/tessellate/test_layers.py",
        "-k",
        "launch or kernel",
    ]
    results = [passes("guard bands", [*PYTEST, "-n", "auto", *guarded])]
    with ThreadPoolExecutor() as pool:
        results += pool.map(is_clean, *zip(*product(TOOLS, ROLES)))
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()

"""`run --report`: each process of the program prints what it called, as it exits."""

import os
import sys
from contextlib import suppress
from multiprocessing import current_process, parent_process, util

from tessreduce import Patch, patch_torch


def patch_and_report(exclude: list[str]) -> None:
    """Patch PyTorch for good. A forked worker takes a new `Patch`, to count only its own calls."""

    def start(_: object = None) -> None:
        # Forked workers skip `atexit`, but every process runs the finalizers of `multiprocessing`.
        # Those of a negative priority run once its workers have exited.
        util.Finalize(None, _print_report, [patch_torch(exclude=exclude)], exitpriority=-1)

    start()
    util.register_after_fork(start, start)  # The registry's key keeps `start` alive.


def _print_report(patch: Patch) -> None:
    is_idle_worker = parent_process() and not any(map(any, patch.counts.values()))
    if is_idle_worker:
        return
    with suppress(AttributeError, OSError, ValueError):  # The program may have closed its output.
        sys.stdout.flush()
    with suppress(OSError):  # One write keeps the reports of different processes apart.
        os.write(2, f"tessreduce: {_process_name()}\n{patch}\n".encode(errors="replace"))


def _process_name() -> str:
    name = f"worker {current_process().name}" if parent_process() else "the main process"
    return f"{name} of rank {os.environ['RANK']}" if "RANK" in os.environ else name

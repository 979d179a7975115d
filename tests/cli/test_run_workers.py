"""`run` patches the workers of `multiprocessing`, and no other process."""

import re

import pytest
from tests.support.programs import RUN, both_starts, python, same_as_python, write
from tests.support.programs import in_an_empty_folder as in_an_empty_folder

pytestmark = pytest.mark.needs("torch")

START = """
    import multiprocessing, sys

    def start(target, method, *arguments, name=None):
        worker = multiprocessing.get_context(method).Process(None, target, name, arguments)
        worker.start()
        worker.join()
"""
PAD = """
    def pad(times):
        import torch, tessreduce
        with tessreduce.patch_torch() as patch:
            for _ in range(times):
                torch.nn.functional.pad(torch.ones(1, 1, 4), (1, 1), "reflect")
        print(f"tessreduce: worker {multiprocessing.current_process().name}\\n{patch}", flush=True)
"""
"""It prints the report that `run` should print too."""


def reports_in(text):
    return sorted(re.split("(?m)^(?=tessreduce: )", text)[1:])


@pytest.mark.parametrize("program", ["work/train.py", "-m work.train"])
@both_starts
def test_a_worker_sees_what_it_does_under_python(program, flags):
    code = """
        import os, traceback

        def work():
            print(sys.argv, sys.path, sys.flags, sorted(os.environ.items()), sorted(sys.modules))
            traceback.print_stack()
            1 / 0

        if __name__ == "__main__":
            start(work, "spawn")
            start(work, "forkserver")
    """
    write("work/train.py", START, code)
    printed = same_as_python(flags, *program.split(), "--epochs=3", options=["--exclude=pad"])
    assert printed.count("ZeroDivisionError") == 2


def test_a_program_with_no_main_guard_has_pythons_traceback():
    write("train.py", START, "start(print, 'spawn')")
    assert "bootstrapping phase" in same_as_python([], "train.py")


def test_workers_of_workers_are_patched_alike_but_a_subprocess_is_not():
    check = """
        import torch, tessreduce
        print(hasattr(torch.Tensor.repeat, "__wrapped__"), end=" ")
        with tessreduce.patch_torch() as patch:
            x = torch.ones(8, 64, 256, 256, device="meta")
            torch.nn.functional.pad(x, (1, 1, 1, 1), "reflect")
        print("excluded" in str(patch))
    """
    code = """
        from concurrent.futures import ProcessPoolExecutor
        import subprocess

        def child():
            with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
                pool.submit(grandchild).result()

        def grandchild():
            subprocess.run([sys.executable, "check.py"])
            import check

        if __name__ == "__main__":
            start(child, "spawn")
    """
    write("check.py", check)
    write("train.py", START, code)
    expected = "False False\nTrue True\n"
    assert python("-E", *RUN, "--exclude", "pad", "train.py") == (0, expected, "")


def test_the_workers_of_torchs_spawn_report_and_idle_loaders_do_not():
    code = """
        import torch
        assert hasattr(torch.Tensor.repeat, "__wrapped__")

        def train(rank):
            pad(rank + 1)
            method = ["fork", "spawn"][rank]
            [*torch.utils.data.DataLoader([1], num_workers=1, multiprocessing_context=method)]

        if __name__ == "__main__":
            torch.multiprocessing.spawn(train, nprocs=2)
    """
    write("train.py", START, PAD, code)
    status, expected, errors = python(*RUN, "--report", "train.py")
    assert status == 0, errors
    main, *workers = reports_in(errors)
    assert (workers, len(workers)) == (reports_in(expected), 2)
    assert main.startswith("tessreduce: the main process\n")
    assert errors.endswith(main)


def test_a_forked_worker_reports_only_its_own_calls():
    code = """
        def child():
            start(pad, "fork", 2, name="grandchild")
            pad(3)

        if __name__ == "__main__":
            multiprocessing.set_forkserver_preload(["torch"])
            start(pad, "forkserver", 1, name="served")
            start(pad, "fork", 4, name="early")
            import torch
            torch.ones(1).repeat(2)
            start(child, "fork", name="child")
    """
    write("train.py", START, PAD, code)
    status, expected, errors = python(*RUN, "--report", "train.py")
    assert status == 0, errors
    main, *workers = reports_in(errors)
    assert (workers, len(workers)) == (reports_in(expected), 4)
    assert "repeat" in main

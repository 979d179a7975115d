"""Compiling ahead of a timed run, in worker processes."""

import os
import time
from argparse import Namespace
from functools import partial

import pytest

from bench import warming
from bench.results import AUTO, entry, is_skipped

pytestmark = pytest.mark.needs("torch")


def raising(message):
    raise RuntimeError(message)


def first_calls(options):
    def note(name):
        with (options.folder / name).open("a") as file:
            file.write("called")

    mishaps = {
        "crashes": partial(os._exit, 1),
        "hangs": partial(time.sleep, 600),
        "raises": partial(raising, "a peer's fault"),
        "is too large": partial(raising, "CUDA out of memory"),
    }
    return {name: mishaps.get(name, partial(note, name)) for name in options.names}


@pytest.fixture
def warm(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_COMPILE_THREADS", "1")

    def run(names, jobs, seconds):
        options = Namespace(folder=tmp_path, names=names, jobs=jobs, warm_seconds=seconds)
        return warming.warm(options, first_calls)

    return run


def test_each_call_is_made_once_whatever_befalls_the_others(warm, tmp_path):
    names = ["crashes", "a", "raises", "b", "c", "is too large"]
    assert warm(names, jobs=2, seconds=120) == ["crashes", "is too large"]
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == dict.fromkeys(
        "abc", "called"
    )


def test_a_worker_that_hangs_is_stopped(warm):
    assert warm(["hangs"], jobs=4, seconds=1) == ["hangs"]


def test_only_cold_peers_are_skipped():
    row = {"name": "a", "results": {}}
    cold = [entry(row, name) for name in (AUTO, "jax")]
    assert [name for name in (AUTO, "jax", "torch") if is_skipped(row, name, cold)] == ["jax"]
    assert [*row["results"]["jax"]] == ["skipped"]

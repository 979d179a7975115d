"""Every backend on random shapes, layouts and dtypes."""

from argparse import Namespace
from collections.abc import Iterator

from bench.contenders.gradient import BACKENDS, gradient_contest, with_backend
from bench.contest import hold, precompile
from bench.random_cases import random_cases
from bench.results import KERNEL, Row


def run(options: Namespace) -> Iterator[Row]:
    drawn = random_cases(options.count, options.seed, options.dtypes)
    contests = [gradient_contest(case, BACKENDS, layout=layout) for case, layout in drawn]
    precompile(contests, [KERNEL])
    yield from map(with_backend, hold(contests, graphs=True), (case for case, _ in drawn))

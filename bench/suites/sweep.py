"""Every backend on random shapes, layouts and dtypes."""

from argparse import Namespace
from collections.abc import Iterator

from bench.contenders.gradient import BACKENDS, gradient_contest, with_backend
from bench.contest import Contest, hold, precompile
from bench.random_cases import random_cases
from bench.results import KERNEL, Row


def run(options: Namespace) -> Iterator[Row]:
    field = contests(options)
    precompile(field, [KERNEL])
    yield from map(with_backend, hold(field, graphs=True), (contest.case for contest in field))


def contests(options: Namespace) -> list[Contest]:
    drawn = random_cases(options.count, options.seed, options.dtypes)
    return [gradient_contest(case, BACKENDS, layout=layout) for case, layout in drawn]

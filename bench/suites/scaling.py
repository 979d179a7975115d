"""Each workload at its own size and at ten times that."""

from argparse import Namespace
from collections.abc import Iterator

from bench.cases import workload_cases
from bench.contenders.gradient import BACKENDS, gradient_contest
from bench.contest import Contest, hold, precompile
from bench.results import AUTO, Row


def run(options: Namespace) -> Iterator[Row]:
    field = contests(options)
    precompile(field, [AUTO])
    yield from hold(field)


def contests(options: Namespace) -> list[Contest]:
    return [
        gradient_contest(case.scaled(factor), {AUTO: BACKENDS[AUTO]}, part=f"{factor}x")
        for case in workload_cases(options.workloads, options.dtypes)
        for factor in (1, 10)
    ]

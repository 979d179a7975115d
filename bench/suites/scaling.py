"""Each workload at its own size and at ten times that."""

from argparse import Namespace
from collections.abc import Iterator

from bench.cases import workload_cases
from bench.contenders.gradient import BACKENDS, gradient_contest
from bench.contest import hold, precompile
from bench.results import AUTO, Row


def run(options: Namespace) -> Iterator[Row]:
    contests = [
        gradient_contest(case.scaled(factor), {AUTO: BACKENDS[AUTO]}, part=f"{factor}x")
        for case in workload_cases(options.workloads, options.dtypes)
        for factor in (1, 10)
    ]
    precompile(contests, [AUTO])
    yield from hold(contests)

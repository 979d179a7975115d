"""The array-api backend on NumPy arrays, against NumPy's pad, reshape and sum."""

import math
from argparse import Namespace
from collections.abc import Iterator
from functools import partial

import numpy as np

import tessreduce
from bench.cases import Case, workload_cases
from bench.clock import wall_times
from bench.contenders.peers.formulas import pad_reshape_sum
from bench.results import AUTO, TOLERANCE, Row, new_row, progress, recording, verdict

_VARIANCE = 1 / 12  # of the uniform values
_BYTES_PER_SAMPLE = 10**7  # small inputs are repeated to about this much


def run(options: Namespace) -> Iterator[Row]:
    cases = workload_cases(options.workloads, ["float32"])
    values = np.random.default_rng(0).random(max(case.span for case in cases), dtype=np.float32)
    values -= 0.5
    for case in cases:
        progress(case.name)
        strides = [step * values.itemsize for step in case.element_strides]
        yield _measure(case, np.ndarray(case.grad, values.dtype, values, strides=strides))


def _measure(case: Case, grad: np.ndarray) -> Row:
    row = new_row(case)
    expected = pad_reshape_sum(grad, case.src, np.pad, dtype=np.float64)
    scale = max(np.abs(expected).max(), math.sqrt(case.copies * _VARIANCE))
    calls = {
        AUTO: partial(tessreduce.backward, grad, case.src, backend="array-api"),
        "numpy": partial(pad_reshape_sum, grad, case.src, np.pad),
    }
    working = {}
    for name, call in calls.items():
        with recording(row, name) as result:
            error = float(np.abs(call() - expected).max() / scale)
            result |= verdict(name, error, TOLERANCE[case.dtype])
            if "wrong" not in result:
                working[name] = call
    repeats = math.ceil(_BYTES_PER_SAMPLE / case.grad_bytes)
    for name, microseconds in wall_times(working, rounds=3, repeats=repeats).items():
        row["results"][name]["us"] = microseconds
    return row

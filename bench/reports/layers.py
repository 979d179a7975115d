"""`forward`, weighted sums, the fused layers and JAX."""

import math

from bench.cases import ITEMSIZE
from bench.reports.figures import (
    Figure,
    Target,
    at_most,
    column,
    each_at_most,
    floor_table,
    mean,
    measured,
    over_floor,
    part,
    present,
    ratio,
    targets,
)
from bench.reports.layout import Table, by_workload
from bench.results import AUTO, Row

_COMPILED = ("compiled-torch", "compiled-torch-repeat")
_CONTENDERS = (AUTO, f"compiled-{AUTO}", "torch", "torch-repeat", *_COMPILED)
_STYLES = ("styles", "shared-styles", "scale", "adaln", "noise", "film", "gated")


def tables(rows: list[Row]) -> list[Table]:
    forward, weighted, jax, layers = (
        part(rows, p) for p in ("forward", "weighted", "jax", "layer")
    )
    names = present(layers, _CONTENDERS)
    peaks = {name: column(measured(name, key="peak_bytes"), digits=0, unit=1e6) for name in names}
    ours, jitted = over_floor(AUTO), ratio(measured(AUTO), measured("jax"))
    styles = [row for row in layers if row["name"] in _STYLES]
    scratch = ratio(measured(AUTO, key="scratch_bytes"), _result_bytes)
    return [
        floor_table("forward", forward, [AUTO]),
        floor_table("backward(weight=)", weighted, [AUTO]),
        floor_table("backward under jax.jit", jax, [AUTO, "jax"]),
        floor_table("Forward plus backward", layers, names),
        by_workload("Forward plus backward, peak MB beyond the inputs", layers, peaks),
        targets(
            at_most("forward over the floor, geometric mean", mean(forward, ours), 1.3),
            at_most("backward(weight=), likewise", mean(weighted, ours), 1.3),
            at_most("under jit, over JAX's own form, geometric mean", mean(jax, jitted), 1),
            at_most("style layers over the floor, geometric mean", mean(styles, ours), 1.22),
            each_at_most("style layers over the floor", styles, ours, 1.4),
            each_at_most("layers over the best compiled form", layers, _over(*_COMPILED), 1.15),
            each_at_most("a layer's scratch over the size of its result", layers, scratch, 0.125),
            *(line for row in layers for line in _layer_targets(row)),
        ),
    ]


def _over(*peers: str) -> Figure:
    return ratio(measured(AUTO), measured(*peers))


def _result_bytes(row: Row) -> int:
    return math.prod(row["grad"]) * ITEMSIZE[row["dtype"]]


def _layer_targets(row: Row) -> list[Target]:
    """Those that are stricter for one layer."""
    name, slowdown = f"{row['name']} {row['dtype']}", _over(*_COMPILED)(row)
    limit = {"styles": 1 / 1.5, "shared-styles": 1, "bias": 1.1}.get(row["name"])
    found = [at_most(f"{name}, time over the best compiled form", slowdown, limit)] if limit else []
    if "torch-repeat" in row["results"]:
        found.append(at_most(f"{name}, time over repeat's", _over("torch-repeat")(row), 0.5))
    return found

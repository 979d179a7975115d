"""`forward`, weighted sums, the fused layers and JAX."""

from bench.reports.figures import (
    Target,
    at_least,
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
from bench.results import AUTO, FLOOR, Row

_COMPILED = ("compiled-repeat", "compiled-view")
_CONTENDERS = (AUTO, "repeat", "view", *_COMPILED)


def tables(rows: list[Row]) -> list[Table]:
    forward, weighted, jax, layers = (
        part(rows, p) for p in ("forward", "weighted", "jax", "layer")
    )
    names = present(layers, _CONTENDERS)
    times = {name: column(measured(name), digits=0) for name in (FLOOR, *names)}
    peaks = {name: column(measured(name, key="peak_bytes"), digits=0, unit=1e6) for name in names}
    jitted = ratio(measured(AUTO), measured("jax"))
    return [
        floor_table("forward", forward, [AUTO]),
        floor_table("backward(weight=)", weighted, [AUTO]),
        floor_table("backward under jax.jit", jax, [AUTO, "jax"]),
        by_workload("Forward plus backward, device us", layers, times),
        by_workload("Forward plus backward, peak MB beyond the inputs", layers, peaks),
        targets(
            at_most("forward over the floor, geometric mean", mean(forward, over_floor(AUTO)), 1.3),
            at_most("backward(weight=), likewise", mean(weighted, over_floor(AUTO)), 1.3),
            at_most("under jit, over JAX's own form, geometric mean", mean(jax, jitted), 1),
            *(line for row in layers for line in _layer_targets(row)),
            each_at_most(
                "multiply's temporaries over the size of x",
                [row for row in layers if row["name"] == "multiply"],
                ratio(measured(AUTO, key="scratch_bytes"), lambda row: row["x_bytes"]),
                0.5,
            ),
        ),
    ]


def _layer_targets(row: Row) -> list[Target]:
    name, ours, compiled = f"{row['name']} {row['dtype']}", measured(AUTO), measured(*_COMPILED)
    to_repeat = at_least(f"{name}, speed-up on repeat", ratio(measured("repeat"), ours)(row), 2)
    if row["name"] == "multiply":
        speed_up = ratio(compiled, ours)(row)
        return [to_repeat, at_least(f"{name}, speed-up on the best compiled form", speed_up, 1.5)]
    limit = 1.1 if row["name"] == "add" else 1
    slowdown = ratio(ours, compiled)(row)
    return [to_repeat, at_most(f"{name}, time over the best compiled form", slowdown, limit)]

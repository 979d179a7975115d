"""The generator's training step, for each way to tile."""

from bench.reports.figures import column, measured
from bench.reports.layout import Table
from bench.results import Row


def tables(rows: list[Row]) -> list[Table]:
    (row,) = rows
    lines = [
        [
            name,
            column(measured(name), unit=1000)(row),
            column(measured(name, key="graph_us"), unit=1000)(row),
            column(measured(name, key="peak_bytes"), digits=0, unit=1e6)(row),
            f"{result['error']:.1e}" if "error" in result else "-",
        ]
        for name, result in row["results"].items()
    ]
    title = f"One float32 training step, batch {row['batch']}, channels {tuple(row['channels'])}"
    header = [
        "tiling",
        "wall ms",
        "as a CUDA graph, ms",
        "peak MB",
        "worst gradient's error to repeat's",
    ]
    return [Table(title, header, lines)]

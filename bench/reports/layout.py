"""Tables, for a terminal or as Markdown."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from bench.results import Row

Column = Callable[[Row], str]


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def text(self) -> str:
        lines = [self.header, *self.rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        padded = ("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
        return "\n".join([self.title, *padded])

    def markdown(self) -> str:
        lines = [self.header, ["---"] * len(self.header), *self.rows]
        cells = (" | ".join(cell.replace("|", r"\|") for cell in line) for line in lines)
        return "\n".join([f"{self.title}:", "", *(f"| {line} |" for line in cells)])


def number(value: float | None, digits: int = 2) -> str:
    return "-" if value is None else f"{value:.{digits}f}"


def by_workload(title: str, rows: Sequence[Row], columns: Mapping[str, Column]) -> Table:
    """One line for each workload, with its dtypes side by side in every cell."""
    names = dict.fromkeys(row["name"] for row in rows)
    dtypes = "/".join(dict.fromkeys(row["dtype"] for row in rows))
    lines = [
        [name, *("/".join(cell(r) for r in rows if r["name"] == name) for cell in columns.values())]
        for name in names
    ]
    return Table(f"{title} ({dtypes})", ["workload", *columns], lines)

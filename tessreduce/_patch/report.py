"""Prints a ledger as a table of what was called, with the largest inputs first."""

from collections import defaultdict
from dataclasses import replace

from .ledger import OURS, OURS_COMPILED, TOO_SMALL, Ledger, Tally
from .names import NAMES

_MOST_ROWS = 6
"""An operation has so many rows for each outcome. The last stands for all the smaller inputs."""

_HEADER = "operation", "calls", "input", "MB", "runs on"


def render(ledger: Ledger) -> str:
    groups: dict[tuple[str, str], list[tuple[Tally, bool]]] = defaultdict(list)
    for (name, outcome, only_input), tally in ledger.tallies.copy().items():
        if tally.calls:
            groups[name, outcome].append((tally, only_input is None and tally.calls > 1))
    if not groups:
        return "No operation that the patch covers was called."
    rows = [_HEADER]
    for name, outcome in sorted(groups, key=_place):
        verdict = outcome if outcome in (OURS, OURS_COMPILED) else f"stock: {outcome}"
        rows += [(name, *cells, verdict) for cells in _rows(groups[name, outcome])]
    widths = [max(map(len, column)) for column in zip(*rows)]
    line = "{:{w[0]}}  {:>{w[1]}}  {:{w[2]}}  {:>{w[3]}}  {}"
    return "\n".join(line.format(*row, w=widths) for row in rows)


def _place(group: tuple[str, str]) -> tuple[int, bool, bool]:
    name, outcome = group
    return NAMES.index(name), outcome != OURS, outcome == TOO_SMALL


def _rows(tallies: list[tuple[Tally, bool]]) -> list[tuple[str, str, str]]:
    """Each tally comes with whether it may be of several inputs."""
    tallies = sorted(tallies, key=lambda pair: -pair[0].nbytes)
    if len(tallies) > _MOST_ROWS:
        rest = [tally for tally, _ in tallies[_MOST_ROWS - 1 :]]
        total = replace(rest[0], calls=sum(each.calls for each in rest))
        tallies[_MOST_ROWS - 1 :] = [(total, True)]
    return [_cells(*pair) for pair in tallies]


def _cells(tally: Tally, is_of_several: bool) -> tuple[str, str, str]:
    shape, dtype = tally.largest
    described = f"{'such as ' * is_of_several}{shape} {str(dtype).removeprefix('torch.')}"
    return f"{tally.calls:,}", described, f"{tally.nbytes / 1e6:,.2f}"

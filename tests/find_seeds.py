"""Finds a case on either side of each threshold, for `test_thresholds.py`.

python -m tests.find_seeds [ROUTE ...]

It keeps the seeds that still serve, and prefers those in use, as each new one compiles kernels.
Ctrl-C ends a route's search, and saves what it has found.
"""

import json
import random
import sys
from contextlib import suppress
from itertools import chain, product

from tests.support.routes import FACTORS, ROUTES, SEEDS_FILE
from tests.support.thresholds import thresholds

MOST_SEEDS = 30_000


def moves_near(route, seed, moves):
    """Those that change the seed's path. Few do, so many are tried at once, and then bisected."""

    def bisect(moves):
        if not moves or route.path(seed, moves) == path:
            return []
        return bisect(moves[::2]) + bisect(moves[1::2]) if moves[1:] else moves

    # Two moves may cancel, so each seed tries one direction for each threshold, drawn at random.
    path, shuffled = route.path(seed), random.Random(seed).sample(moves, len(moves))
    return bisect([*dict(shuffled).items()])


def search(route):
    numbers, known, found = thresholds(*route.groups), route.seeds_near, {}
    for number in numbers:
        for factor, seed in zip(FACTORS, known.get(str(number), ())):
            if seed is not None and route.path(seed) != route.path(seed, [(number, factor)]):
                found[number, factor] = seed
    missing = [move for move in product(numbers, FACTORS) if move not in found]
    with suppress(KeyboardInterrupt):
        for seed in chain(sorted({*found.values()}), range(MOST_SEEDS)):
            if not missing:
                break
            found |= dict.fromkeys(moves_near(route, seed, missing), seed)
            missing = [move for move in missing if move not in found]
    for number, factor in missing:
        print(f"{route}: no case takes another path with {factor} times {number}", flush=True)
    return {str(number): [found.get((number, factor)) for factor in FACTORS] for number in numbers}


def save(name, seeds):
    """Writes one line for each threshold."""
    everything = json.loads(SEEDS_FILE.read_text("utf-8")) | {name: seeds}
    text = json.dumps(everything, sort_keys=True).replace("], ", "],\n  ").replace("}, ", "},\n")
    SEEDS_FILE.write_text(text.replace(": {", ": {\n  ") + "\n", "utf-8")


if __name__ == "__main__":
    for route in ROUTES:
        if route.groups and route.name in (sys.argv[1:] or [route.name]):
            save(route.name, search(route))

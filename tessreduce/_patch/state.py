"""Which operations the patch takes at present."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class _Names(threading.local):
    """The class holds the names for every thread, and an instance any that one thread has fixed."""

    taken: frozenset[str] = frozenset()


_NAMES = _Names()


def names_taken() -> frozenset[str]:
    return _NAMES.taken


def take_in_every_thread(names: frozenset[str]) -> None:
    _Names.taken = names


@contextmanager
def taking_in_this_thread(names: frozenset[str]) -> Iterator[None]:
    before = vars(_NAMES).copy()
    _NAMES.taken = names
    try:
        yield
    finally:
        del _NAMES.taken
        vars(_NAMES).update(before)

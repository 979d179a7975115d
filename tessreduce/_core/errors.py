"""The library's own exceptions, and the remedies that their messages share."""

import textwrap

INSTALL_CUDA = "run pip install '.[cuda13]' (or '.[cuda12]') in a checkout of tessreduce"
INSTALL_CUTENSOR = (
    "run pip install '.[cutensor13]' (or '.[cutensor12]') in a checkout of tessreduce"
)


class BackendError(RuntimeError):
    """No backend that was asked for can run the problem. The message gives each one's reason."""

    __module__ = "tessreduce"


class Declined(Exception):
    """A backend's reason for not running a problem. The next backend is then asked."""


def brief(error: Exception) -> str:
    """The first line of another library's error, to quote in a reason."""
    lines = (line.strip() for line in str(error).splitlines() if any(map(str.isalpha, line)))
    return textwrap.shorten(next(lines, type(error).__name__), 120, placeholder=" ...")

"""The library's own exception, and the remedy that its messages share."""

INSTALL_CUDA = "run pip install '.[cuda13]' (or '.[cuda12]') in a checkout of tessreduce"


class BackendError(RuntimeError):
    """No backend that was asked for can run the problem. The message gives each one's reason."""

    __module__ = "tessreduce"

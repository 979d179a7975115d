"""`patch_torch`, and the handle that it returns."""

from typing import Self


class Patch:
    """PyTorch's operators run on our kernels until every `Patch` is undone.

    Print it for the calls of each operator in its time: how many were ours, and how many stock.
    """

    __module__ = "tessreduce"

    def __init__(self) -> None:
        from . import installation

        installation.acquire(self)
        self._installation, self._first_counts = installation, installation.counts()
        self._last_counts: dict[str, tuple[int, int]] | None = None

    def undo(self) -> None:
        """Does nothing the second time."""
        if self._last_counts is None:
            self._last_counts = self._installation.counts()
            self._installation.release(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.undo()

    def __repr__(self) -> str:
        rows: list[tuple[str, object, object]] = [("operator", "ours", "stock")]
        for name, (ours, stock) in (self._last_counts or self._installation.counts()).items():
            first = self._first_counts[name]
            rows.append((name, f"{ours - first[0]:,}", f"{stock - first[1]:,}"))
        width = max(len(name) for name, _, _ in rows)
        return "\n".join(f"{name:{width}} {ours:>10} {stock:>10}" for name, ours, stock in rows)


def patch_torch() -> Patch:
    """Sends PyTorch's padding, nearest upsampling and repeats of CUDA tensors to our kernels.

    It holds in every thread, forward and backward, until the `Patch` is undone. Results are
    PyTorch's own, but for the last bits of sums. With no GPU, nothing changes.
    """
    return Patch()

"""Chooses the kernels and launch settings of a reduction. Start at `passes.launches`."""

"""Our kernels in place of PyTorch's own, for `patch_torch`. Start at `overrides.py`."""

"""Our kernels in place of PyTorch's own, for `patch_torch`.

installation  registers the overrides with the dispatcher, and takes them out again
overrides     the table of operators, and the kernels that choose between ours and stock
rules         each operator's arguments as a problem of ours
"""

"""Chooses a reduction's kernels and launch settings, by rule. `passes.launches` is the way in.

A problem's size, `us`, is the microseconds to read it at the GPU's peak bandwidth: 4.8 MB each on
an H200. Beside each constant is what another value costs there, on those of 1,400 or more shapes
whose launch it changes. `python -m bench tuning NAME=VALUE` measures such a change.

The best of every setting for each shape is some 3% faster. A fitted cost model finds no more of
that than these rules do, and takes longer to plan.
"""

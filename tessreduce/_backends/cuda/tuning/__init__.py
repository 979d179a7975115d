"""Chooses a reduction's kernels and launch settings, by rule.

A problem's size, `us`, is the microseconds to read it at the GPU's peak bandwidth: 4.8 MB each on
an H200. Beside each constant is what another value costs there, on those of 1,464 shapes whose
launch it changes. `python -m bench tuning NAME=VALUE` measures such a change.
"""

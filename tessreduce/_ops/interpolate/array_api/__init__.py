"""The `array-api` backends: `eager` for NumPy, CuPy and PyTorch, and `xla` for JAX.

Both resize one axis after another. `gathers` is right for any values on any device. On a CPU,
`products` is several times as fast, and so goes first wherever all values are finite.
"""

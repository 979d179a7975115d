"""Compiles kernels with NVRTC, and launches them through the driver."""

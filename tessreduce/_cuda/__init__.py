"""CUDA through CuPy: devices, NVRTC, cuTENSOR. Only `availability` imports without CuPy."""

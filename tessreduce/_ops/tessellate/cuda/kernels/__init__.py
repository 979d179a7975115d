"""Each kernel's CUDA source, beside the Python that fills in its parameters."""

PACKAGE = __name__

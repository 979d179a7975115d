"""Holds each kernel's CUDA source, beside the Python that describes its launch."""

PACKAGE = __name__

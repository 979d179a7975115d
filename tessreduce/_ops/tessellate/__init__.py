"""Tiling, broadcasting, padding and block scales, and the sums that are their gradients."""

"""Numba kernels, and the vector type and compiler cache that they share."""

"""The Numba kernels of the FM's solvers."""

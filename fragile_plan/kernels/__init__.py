"""Numba kernels. Each takes a whole batch and is cached on disk."""

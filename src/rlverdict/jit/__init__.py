"""Numba's decorators, and the cache of machine code."""

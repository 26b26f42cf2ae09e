"""Decorators, the cache and the fallback: all that knows how Numba compiles."""

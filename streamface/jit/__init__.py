"""Numba: compilation, its cache directory, and SIMD vectors."""

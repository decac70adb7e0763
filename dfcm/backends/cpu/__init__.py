"""The CPU backend: SIMD routines compiled with Numba."""

"""Spelling kernels in the operators that LiteRT has."""

"""Compression techniques, found through the `edgecc.passes` entry points."""

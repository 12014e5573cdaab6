"""Compression techniques, found through the `edgecc.passes` entry points.

The families are `depth`, `prune`, `resolution`, `factorise`, `tokens` and `quantize`. `forms.technique` is the base
class of those that replace one layer at a time, here and in plug-ins.
"""

"""Tidying a translated graph."""

from . import affine
from .builder import Builder
from .editing import apply_rewrites, remove_dead


def simplify(build: Builder) -> None:
    remove_dead(build.graph)
    apply_rewrites(build, affine.REWRITES)

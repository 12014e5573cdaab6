"""The table of lowerings."""

from collections.abc import Callable
from dataclasses import dataclass

import onnx_ir as ir

from ...graph.values import constant_of
from ..site import Site

Lower = Callable[[Site], None]
Limit = Callable[[ir.Node], str | None]


@dataclass(frozen=True)
class Lowering:
    lower: Lower
    limit: Limit
    """Why a node cannot be lowered, or None if it can."""
    scaled_inputs: int | None
    """How many leading inputs must be quantized for it to run in integers: None for all, 0 if it never does."""


LOWERINGS: dict[str, Lowering] = {}


def lowers(*op_types: str, limit: Limit = lambda _: None, scaled_inputs: int | None = 1) -> Callable[[Lower], Lower]:
    def register(lower: Lower) -> Lower:
        LOWERINGS.update(dict.fromkeys(op_types, Lowering(lower, limit, scaled_inputs)))
        return lower

    return register


def constant_inputs(**indices: int) -> Limit:
    """The limit that these inputs, where they are given, are constants."""

    def limit(node: ir.Node) -> str | None:
        for role, index in indices.items():
            value = node.inputs[index] if index < len(node.inputs) else None
            if value is not None and constant_of(value) is None:
                return f"{role} must be a constant, but {value.name!r} is computed when the model runs"
        return None

    return limit

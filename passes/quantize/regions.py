"""Dividing a graph into the regions that each take one precision."""

from collections.abc import Callable

import onnx_ir as ir

from .rules import RULES, Scaling, gated_value, has_rule


def regions_of(model: ir.Model, allowed: Callable[[ir.Node], bool]) -> list[list[ir.Node]]:
    """A kernel that computes, with its activation and the moves that follow it. Each region is in running order."""
    region_of: dict[ir.Node | None, list[ir.Node]] = {}
    regions = []
    for node in model.graph:
        if not has_rule(node) or not allowed(node):
            continue
        rule = RULES[node.op_type]
        follows = rule.activation or rule.scaling is Scaling.KEPT or gated_value(node) is not None
        region = region_of.get(node.inputs[0].producer()) if follows and node.inputs[0] is not None else None
        if region is None:
            regions.append(region := [])
        region.append(node)
        region_of[node] = region
    return regions

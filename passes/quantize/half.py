"""Half precision, which a model takes whole or not at all."""

import math

import numpy as np
import onnx_ir as ir

from edgecc.graph.half import LARGEST
from edgecc.graph.values import constant_of, name_of

from .rules import is_real
from .survey import Survey

# Unseen inputs reach further than the samples did.
_HEADROOM = 2.0
# The mean square of a rounding's relative error, for an 11-bit significand.
_RELATIVE_VARIANCE = 2.0**-22 / 6


def half_damage(model: ir.Model, survey: Survey) -> float:
    """Infinite if a weight or an activation would overflow."""
    if any(_overflows(node, survey) for node in model.graph):
        return math.inf
    damage = 0.0
    for node in model.graph:
        weight = constant_of(node.inputs[1]) if node.op_type in ("Conv", "Gemm") else None
        # A device that computes in half precision rounds each partial sum, and those grow as the sum goes on.
        roundings = 1 if weight is None else 1 + weight[0].size / 2
        profiles = [survey.profiles[name_of(value)] for value in node.outputs if name_of(value) in survey.profiles]
        damage += sum(profile.energy for profile in profiles) * roundings * _RELATIVE_VARIANCE / 2
    return damage


def round_to_half(model: ir.Model) -> None:
    for value in model.graph.initializers.values():
        if is_real(value) and (constant := constant_of(value)) is not None:
            within = np.where(np.isfinite(constant), np.clip(constant, -LARGEST, LARGEST), constant)
            value.const_value = ir.tensor(within.astype(np.float16).astype(np.float32), name=value.name)


def _overflows(node: ir.Node, survey: Survey) -> bool:
    for index, value in enumerate((*node.inputs, *node.outputs)):
        if not is_real(value):
            continue
        if (profile := survey.profiles.get(name_of(value))) is not None:
            reach = max(profile.high, -profile.low)
            is_squared = node.op_type == "LayerNormalization" and index == 0
            if (reach**2 if is_squared else reach) * _HEADROOM > LARGEST:
                return True
        constant = None if node.op_type in ("Clip", "Pad") else constant_of(value)
        if constant is not None and np.abs(constant).max(where=np.isfinite(constant), initial=0) > LARGEST:
            return True
    return False

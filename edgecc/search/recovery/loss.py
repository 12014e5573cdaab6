"""What distillation minimises: the error at the end of each stage of the model, and the damage at its outputs."""

from collections.abc import Mapping
from dataclasses import dataclass

import onnx_ir as ir
import torch
from torch import Tensor

from ...graph.in_torch.graph import TorchGraph, sample_bytes
from ...graph.values import name_of
from ...quality.metric import Objective, damage
from .frontier import bytes_of, live_values

_READERS = ("Conv", "ConvTranspose", "Gemm", "LayerNormalization", "ReduceMean", "ReduceMax", "AveragePool")
_STAGES = 4
_OUTPUT_WEIGHT = 0.2
_LAST_WEIGHT = 1.0
_EARLIER_WEIGHT = 0.3
_POOLED_WEIGHT = 0.6


@dataclass(frozen=True, eq=False)
class Anchor:
    """A value that both models have."""

    name: str
    weight: float
    kept: tuple[int, Tensor] | None
    """The axis that pruning has narrowed, and what it left."""

    def narrowed(self, value: Tensor) -> Tensor:
        return value if self.kept is None else value.index_select(self.kept[0] + 1, self.kept[1])


class Loss:
    """Outputs alone say too little about each sample: a classifier's are a few numbers, and its features thousands."""

    def __init__(self, source: TorchGraph, student: TorchGraph, affected: set[str], objective: Objective) -> None:
        self._objective, self._outputs = objective, source.outputs
        self.anchors = _anchors(source, student, affected)
        self.names = list(dict.fromkeys([*(anchor.name for anchor in self.anchors), *source.outputs]))
        self.weights = torch.tensor([*(anchor.weight for anchor in self.anchors), _OUTPUT_WEIGHT])
        self.weights /= self.weights.sum()

    def wanted(self, source: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The source's values, as the student should give them."""
        return {**source, **{anchor.name: anchor.narrowed(source[anchor.name]) for anchor in self.anchors}}

    def terms(self, wanted: Mapping[str, Tensor], got: Mapping[str, Tensor]) -> Tensor:
        """One for each of `weights`. The last is the damage."""
        errors = [
            torch.nn.functional.mse_loss(got[each.name].float(), wanted[each.name].float()) for each in self.anchors
        ]
        outputs = ({name: _single(values[name]) for name in self._outputs} for values in (wanted, got))
        return torch.stack([*errors, damage(self._objective, *outputs)])


def _single(value: Tensor) -> Tensor:
    return value.float() if value.dtype is torch.bfloat16 else value


def _anchors(source: TorchGraph, student: TorchGraph, affected: set[str]) -> list[Anchor]:
    """Values between blocks, through which all but a trickle of the model passes: one for each stage of its depth."""
    own = {value.name: value for node in student.nodes if node.name in affected for value in node.outputs}
    live = live_values(source)
    between: dict[ir.Value, None] = {}
    for node in source.nodes:
        value = node.inputs[0] if node.op_type in _READERS else None
        if (
            value is not None
            and value.name in own
            and not value.is_graph_output()
            and sample_bytes(value) >= 0.9 * bytes_of(live[name_of(node)])
        ):
            between[value] = None
    maps = [value for value in between if _is_map(value)]
    chosen = dict.fromkeys(maps[:: -max(1, len(maps) // _STAGES)][:_STAGES], _EARLIER_WEIGHT / (_STAGES - 1))
    chosen |= dict.fromkeys(maps[-1:], _LAST_WEIGHT)
    chosen |= {value: _POOLED_WEIGHT for value in list(between)[-1:] if not _is_map(value)}
    anchors = []
    for value, weight in chosen.items():
        kept = own[value.name].meta.get("kept")
        if kept is not None or own[value.name].shape == value.shape:
            anchors.append(Anchor(name_of(value), weight, kept and (kept[0], torch.tensor(kept[1], dtype=torch.long))))
    return anchors


def _is_map(value: ir.Value) -> bool:
    """Whether the value has positions as well as channels."""
    return sum(size != 1 for size in value.shape or ()) > 1

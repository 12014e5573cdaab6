"""Hints (feature distillation): the student also matches the teacher's values between blocks.

A classifier's outputs are a few numbers, and its features are thousands.
"""

from collections.abc import Collection, Mapping

import onnx_ir as ir
import torch
from torch import Tensor
from torch.nn import functional

from ..graph.in_torch.graph import TorchGraph, sample_bytes
from ..graph.values import name_of, shape_of
from ..search.frontier import bytes_of, live_values
from ..search.statistics.covariance import cholesky, damped
from .constraint import Constraint

Values = Mapping[str, Tensor]

_READERS = ("Conv", "ConvTranspose", "Gemm", "LayerNormalization", "ReduceMean", "ReduceMax", "AveragePool")
_STAGES = 4
_LAST_WEIGHT = 1.0
_EARLIER_WEIGHT = 0.3
_POOLED_WEIGHT = 0.6
_RIDGE = 0.01
_PROJECTION_LEARNING_RATE = 0.02
_TINY = 1e-20


class Hints(Constraint):
    """Pairs of values that are to agree: as they are, in the channels that pruning left, or through a projection."""

    def __init__(self) -> None:
        super().__init__()
        self.pairs: dict[str, str] = {}
        """The teacher's value for each of the student's."""
        self.loss_weights: list[float] = []
        self._axes: dict[str, int] = {}

    @classmethod
    def given(cls, teacher: TorchGraph, pairs: Mapping[str, str]) -> "Hints":
        values = {value.name: value for node in teacher.nodes for value in node.outputs}
        own = {values[target]: name for name, target in pairs.items()}
        hints = cls()
        for value, weight in _stages(list(own)).items():
            hints.pairs[own[value]] = name_of(value)
            hints.loss_weights.append(weight)
        return hints

    @classmethod
    def by_name(cls, teacher: TorchGraph, student: TorchGraph, changed: Collection[str]) -> "Hints":
        """For a student that was made from the teacher. Only values that follow a `changed` initializer count."""
        own: dict[str | None, ir.Value] = {}
        for node in student.nodes:
            if any(value is not None and (value.name in own or value.name in changed) for value in node.inputs):
                own |= {value.name: value for value in node.outputs}
        hints = cls()
        between = [value for value in _between_blocks(teacher, _READERS) if value.name in own]
        for value, weight in _stages(between).items():
            name, kept = name_of(value), own[value.name].meta.get("kept")
            shape = list(value.shape or ())
            if kept is not None:
                shape[kept[0]] = len(kept[1])
            if list(own[name].shape or ()) != shape:
                continue  # It has fewer pixels or tokens.
            if kept is not None:
                hints._axes[name], hints.buffers[name] = kept[0] + 1, torch.tensor(kept[1], dtype=torch.long)
            hints.pairs[name] = name
            hints.loss_weights.append(weight)
        return hints

    @classmethod
    @torch.no_grad()
    def projected(cls, teacher: TorchGraph, student: TorchGraph, feeds: Values) -> "Hints":
        """FitNets, for any student: its last value at each resolution, times a matrix that is trained with it.

        The matrices start at their least-squares fit, so that the first gradients already mean something.
        """
        theirs, ours = (
            {_positions(value): value for value in _between_blocks(each, (*_READERS, "Reshape")) if _is_map(value)}
            for each in (teacher, student)
        )
        hints = cls()
        for value, weight in _stages([value for positions, value in ours.items() if positions in theirs]).items():
            hints.pairs[name_of(value)] = name_of(theirs[_positions(value)])
            hints.loss_weights.append(weight)
        targets, predictions = teacher.run(feeds, hints.pairs.values()), student.run(feeds, hints.pairs)
        for name, target in hints.pairs.items():
            rows = functional.pad(_rows(predictions[name]), (0, 1), value=1.0)
            fitted = torch.cholesky_solve(rows.T @ _rows(targets[target]), cholesky(damped(rows.T @ rows, _RIDGE)))
            hints.parameters |= {f"{name}/weight": fitted[:-1].T.contiguous(), f"{name}/bias": fitted[-1]}
            rate = _PROJECTION_LEARNING_RATE * float(fitted.square().mean().sqrt())
            hints.paces |= {f"{name}/weight": rate, f"{name}/bias": rate}
        return hints

    def targets(self, teacher: Values) -> list[Tensor]:
        def as_student(name: str, value: Tensor) -> Tensor:
            if name in self._axes:
                return value.index_select(self._axes[name], self.buffers[name])
            return _rows(value) if self.parameters else value

        return [as_student(name, teacher[target]) for name, target in self.pairs.items()]

    def predictions(self, student: Values) -> list[Tensor]:
        if not self.parameters:
            return [student[name] for name in self.pairs]
        own = self.parameters
        return [
            functional.linear(_rows(student[name]), own[f"{name}/weight"], own[f"{name}/bias"]) for name in self.pairs
        ]


def relative_error(targets: Tensor, predictions: Tensor) -> Tensor:
    targets = targets.float()
    length: Tensor = torch.linalg.vector_norm(targets)
    return functional.mse_loss(predictions.float(), targets) / (length.square() / targets.numel() + _TINY)


def _between_blocks(graph: TorchGraph, readers: Collection[str]) -> list[ir.Value]:
    """The values through which all but a trickle of the model passes."""
    live = live_values(graph)
    between: dict[ir.Value, None] = {}
    for node in graph.nodes:
        value = node.inputs[0] if node.op_type in readers else None
        if (
            value is not None
            and value.dtype == ir.DataType.FLOAT
            and graph.is_sampled(value)
            and not (value.is_graph_input() or value.is_graph_output())
            and sample_bytes(value) >= 0.9 * bytes_of(live[name_of(node)])
        ):
            between[value] = None
    return list(between)


def _stages(between: list[ir.Value]) -> dict[ir.Value, float]:
    """One value for each stage of the model's depth, with its weight in the loss."""
    maps = [value for value in between if _is_map(value)]
    chosen = dict.fromkeys(maps[:: -max(1, len(maps) // _STAGES)][:_STAGES], _EARLIER_WEIGHT / (_STAGES - 1))
    chosen |= dict.fromkeys(maps[-1:], _LAST_WEIGHT)
    return chosen | {value: _POOLED_WEIGHT for value in between[-1:] if not _is_map(value)}


def _is_map(value: ir.Value) -> bool:
    """Whether the value has positions as well as channels."""
    return sum(size != 1 for size in value.shape or ()) > 1


def _positions(value: ir.Value) -> tuple[int, ...]:
    """The shape without the channels, which are second in an image and last in anything else."""
    shape = shape_of(value)
    return (shape[0], *shape[2:]) if len(shape) == 4 else shape[:-1]


def _rows(values: Tensor) -> Tensor:
    return (values.movedim(2, -1) if values.dim() == 5 else values).flatten(0, -2)

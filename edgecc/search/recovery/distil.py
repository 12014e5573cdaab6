"""Recovery by distillation: a short spell of training in which the source is the teacher, so no labels are needed."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

import numpy as np
import onnx_ir as ir
import torch
from torch import Tensor

from ...arrays import Feed
from ...data.samples import Samples
from ...graph import marks
from ...graph.in_torch.graph import TorchGraph, as_tensor
from ...graph.layers import layers_of
from ...options import Effort
from ...progress import track
from ...quality.metric import damage
from ..study import Study
from ..workload import has_fast_bfloat16, work_of
from .loss import Loss
from .optimiser import NaturalGradient
from .refit import affected_nodes

Batch = Mapping[str, Tensor]

_STEPS = {Effort.QUICK: 100, Effort.NORMAL: 400, Effort.THOROUGH: 3000}
_WORK = {Effort.QUICK: 5e11, Effort.NORMAL: 4e12, Effort.THOROUGH: 4e13}
_FEWEST_STEPS = 24
_BATCH_SIZE = 8
_WARM_UP_BATCHES = 6
_MOST_EPOCHS = 20
_MOST_WEIGHTS = 2**24
_MOST_SELECT_SAMPLES = 128
_STRIDE = 0.015
"""How far one batch's step moves the model, as a share of its distance from the source."""
_BFLOAT16_TOLERANCE = 0.1


class Distil(ir.passes.InPlacePass):
    """Train the layers that compression has affected to give the source's values, block by block and at the outputs.

    Least squares fits one layer at a time and knows nothing of the activations after it. Here all layers move together.
    The result is kept only if it does less damage on the select samples, which it was not trained on.
    """

    def __init__(self, study: Study, select: Samples) -> None:
        super().__init__()
        self._study, self._select = study, select.take(_MOST_SELECT_SAMPLES)

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        study = self._study
        affected = affected_nodes(model, study.model)
        names = _trainable(model, affected, study.frozen)
        if not names or not len(self._select):
            return ir.passes.PassResult(model, False)
        source = study.probe.graph
        student = TorchGraph(model, borrow=source)
        batch_size = min(_BATCH_SIZE, 2 * student.batch_size(backward=True))
        affordable = _WORK[study.effort] / (work_of(study.model) + 3 * work_of(model))
        steps = min(_STEPS[study.effort], int(min(affordable, _MOST_EPOCHS * len(study.samples)) / batch_size))
        if steps < _FEWEST_STEPS:
            return ir.passes.PassResult(model, False)

        with torch.no_grad():
            held_out = [(feed, source.run(feed)) for feed in self._select.batches(source.batch_size())]
        before = self._damage(student, held_out)
        student.weights |= {name: student.weights[name].clone().requires_grad_() for name in names}
        trainer = _Trainer(source, student, names, Loss(source, student, affected, study.objective))
        trainer.train(_batches(study, steps + _WARM_UP_BATCHES + 2, batch_size), steps)
        if not self._damage(student, held_out) < before:
            return ir.passes.PassResult(model, False)
        for name in names:
            model.graph.initializers[name].const_value = ir.tensor(
                student.weights[name].detach().contiguous().numpy(), name=name
            )
        return ir.passes.PassResult(model, True)

    @torch.no_grad()
    def _damage(self, student: TorchGraph, held_out: Sequence[tuple[Feed, Batch]]) -> float:
        return sum(float(damage(self._study.objective, wanted, student.run(feed))) for feed, wanted in held_out)


class _Trainer:
    def __init__(self, source: TorchGraph, student: TorchGraph, names: Sequence[str], loss: Loss) -> None:
        self._source, self._student, self._loss = source, student, loss
        self._weights = [student.weights[name] for name in names]
        self._dtype = torch.float32
        self._scales = loss.weights

    def train(self, batches: Iterator[Batch], steps: int) -> None:
        warm_up = list(islice(batches, _WARM_UP_BATCHES))
        self._dtype = self._fastest_safe_type(warm_up[0])
        with torch.no_grad():
            sizes = torch.stack([self._terms(batch) for batch in warm_up]).mean(dim=0)
        # Each term starts at its weight, whatever its units.
        self._scales = torch.where(sizes > 0, self._loss.weights / sizes, 0)
        optimiser = NaturalGradient(self._weights, self._dtype)
        for batch in warm_up:
            optimiser.observe(self._gradients(batch))
        rate = self._rate(optimiser.directions(self._gradients(next(batches))), next(batches))
        for step, batch in enumerate(track(batches, "Distilling", steps)):
            gradients = self._gradients(batch)
            if all(gradient.sum().isfinite() for gradient in gradients):
                optimiser.step(gradients, rate * (1 - step / steps))

    def _values(self, graph: TorchGraph, batch: Batch, dtype: torch.dtype) -> Batch:
        with torch.autocast("cpu", enabled=dtype is torch.bfloat16):
            return graph.run(batch, self._loss.names)

    def _terms(self, batch: Batch) -> Tensor:
        with torch.no_grad():
            wanted = self._loss.wanted(self._values(self._source, batch, self._dtype))
        return self._loss.terms(wanted, self._values(self._student, batch, self._dtype))

    @torch.enable_grad()
    def _gradients(self, batch: Batch) -> Sequence[Tensor]:
        terms = self._terms(batch)
        return torch.autograd.grad(terms @ self._scales, self._weights, materialize_grads=True)

    @torch.no_grad()
    def _fastest_safe_type(self, batch: Batch) -> torch.dtype:
        """bfloat16, where the CPU has it and its rounding is small beside the error that is to be trained away."""
        if not has_fast_bfloat16():
            return torch.float32
        try:
            rounded = self._values(self._student, batch, torch.bfloat16)
        except RuntimeError:  # A few operators refuse operands of mixed types.
            return torch.float32
        exact = self._values(self._student, batch, torch.float32)
        safe = self._loss.terms(exact, rounded) <= _BFLOAT16_TOLERANCE * self._terms(batch)
        return torch.bfloat16 if safe.all() else torch.float32

    @torch.no_grad()
    def _rate(self, directions: Sequence[Tensor], batch: Batch) -> float:
        """The rate at which a step moves the model by `_STRIDE` on other samples, so that no model needs tuning."""
        start = [weight.clone() for weight in self._weights]
        before = self._values(self._student, batch, torch.float32)
        rate = 0.1 / sum(math.sqrt(weight.numel()) for weight in start)
        for _ in range(3):
            for weight, origin, direction in zip(self._weights, start, directions, strict=True):
                weight.copy_(origin - rate * direction)
            moved = float(self._loss.terms(before, self._values(self._student, batch, torch.float32)) @ self._scales)
            rate *= min(math.sqrt(_STRIDE / moved), 30) if 0 < moved < math.inf else 0.1
        for weight, origin in zip(self._weights, start, strict=True):
            weight.copy_(origin)
        return rate


def _trainable(model: ir.Model, affected: set[str], frozen: frozenset[str]) -> list[str]:
    """The initializers that only affected layers read."""
    free = {
        layer.node
        for layer in layers_of(model)
        if layer.name in affected and marks.origin_of(layer.node) not in frozen and layer.weight.size <= _MOST_WEIGHTS
    }
    return [
        name
        for name, value in model.graph.initializers.items()
        if value.uses() and all(node in free and index > 0 for node, index in value.uses())
    ]


def _batches(study: Study, count: int, size: int) -> Iterator[Batch]:
    """The fit samples and variations of them, shuffled, and repeated if there are too few."""
    random = np.random.default_rng(study.seed)
    samples = study.samples.augmented(count * size, study.seed + 1)
    order = np.concatenate([random.permutation(len(samples)) for _ in range(math.ceil(count * size / len(samples)))])
    for feed in samples.subset(order[: count * size].tolist()).batches(size):
        yield {name: as_tensor(array) for name, array in feed.items()}

"""The two corrections of one layer: its weights by ridge regression, and its bias for the activation after it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..graph.in_torch.products import product
from ..search.fitting.balance import apply
from ..search.fitting.problem import Factor, LayerProblem
from ..search.statistics.patches import as_images, as_rows, mixed
from .targets import Example

_DAMPINGS = (0.05, 0.5, 5.0)
_FULL_STEP = 0.9
_LONGEST_STEP = 1.25
_BIAS_ROWS = 12_000
_BIAS_ROUNDS = 4
_LEAST_SLOPE = 0.03


class _Step(NamedTuple):
    weight: Tensor
    length: float
    gain: float
    """On the held-out samples."""
    damping: float


def weight_step(problem: LayerProblem, cross: Tensor, held_out: Sequence[Example]) -> Tensor:
    """The ridge regression of the layer's error on its input, as damped and as long as held-out samples favour."""
    shape, statistics = problem.shape, problem.statistics
    inputs = torch.cat([as_images(each.inputs, shape.dense) for each in held_out])
    wanted = torch.cat([as_rows(each.wanted, shape.dense) for each in held_out])
    error = wanted - _outputs(Factor(shape, problem.weight, problem.bias), inputs)

    def ridge(damping: float) -> _Step:
        step = statistics.covariance.solve(cross, damping).flatten(0, 1)
        change = _outputs(Factor(shape, step, problem.bias_for(problem.weight + step) - problem.bias), inputs)
        weighted = product(change, statistics.gradient)
        if statistics.mixing is not None:
            weighted = mixed(statistics.mixing @ statistics.mixing, weighted)
        agreement, size = float((weighted * error).sum()), float((weighted * change).sum())
        length = min(max(agreement / size, 0.0), _LONGEST_STEP) if size > 0 else 0.0
        gain = length * (2 * agreement - length * size)
        return _Step(length * step, length, gain, damping) if gain > 0 else _Step(torch.zeros_like(step), 0, 0, damping)

    # Each damping costs a factorisation. A step that is best shortened is largely noise, and calls for more.
    best = ridge(_DAMPINGS[0])
    for damping in _DAMPINGS[1:]:
        if best.length >= _FULL_STEP or (other := ridge(damping)).gain < best.gain:
            break
        best = other
    if best.damping == _DAMPINGS[0] and (other := ridge(0.0)).gain > best.gain:
        best = other
    return best.weight


def bias_step(layer: Factor, examples: Sequence[Example], activation: Callable[[Tensor], Tensor]) -> Tensor:
    """What to add to the bias so that each channel has the source's mean after the activation.

    Least squares shrinks a layer's output toward its mean, and a ReLU turns less spread into less signal. Every
    channel loses in the same direction, so the loss compounds from layer to layer where other errors average out.
    """
    dense = layer.shape.dense
    if layer.weight.numel() > sum(each.inputs.numel() for each in examples):
        examples = [Example.joined(examples)]  # Each batch would read all the weights again.
    stride = max(1, sum(len(each.inputs) for each in examples) * layer.shape.positions // _BIAS_ROWS) | 1
    pairs = []
    for each in examples:
        shortcut = 0 if each.shortcut is None else as_rows(each.shortcut, dense)[::stride]
        outputs = _outputs(layer, as_images(each.inputs, dense))
        pairs.append((outputs[::stride] + shortcut, as_rows(each.wanted, dense)[::stride] + shortcut))
    got, wanted = (torch.cat(rows) for rows in zip(*pairs, strict=True))
    limit, goal = (wanted - got).square().mean(dim=0).sqrt(), activation(wanted).mean(dim=0)
    step = torch.zeros_like(goal)
    for _ in range(_BIAS_ROUNDS):
        with torch.enable_grad():
            mean = activation(got + step.requires_grad_()).mean(dim=0)
            (slope,) = torch.autograd.grad(mean.sum(), step)
        step = (step + (goal - mean) / slope.clamp(min=_LEAST_SLOPE)).clamp(-limit, limit).detach()
    return step


def _outputs(layer: Factor, images: Tensor) -> Tensor:
    return as_rows(apply(layer, images), dense=False)

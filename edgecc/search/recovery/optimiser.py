"""A natural-gradient optimiser, for the few hundred steps that a compilation can afford.

A network that is already fitted by least squares has little to gain in the directions that plain gradients favour. The
gain lies in the weak directions, so each gradient is divided by its own covariance, taken as a Kronecker product over
the weight's axes.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ..statistics.covariance import cholesky, damped

_MOMENTUM = 0.8
_MEMORY = 0.95
_DAMPING = 0.3
_WIDEST_FULL_AXIS = 1280
_STEPS_PER_OBSERVATION = 2
_STEPS_PER_INVERSE = 16


class NaturalGradient:
    def __init__(self, weights: Sequence[Tensor], dtype: torch.dtype) -> None:
        self._weights = weights
        self._curvatures = [_Curvature(weight.shape, dtype) for weight in weights]
        self._velocities = [torch.zeros_like(weight) for weight in weights]
        self._steps = 0

    def observe(self, gradients: Sequence[Tensor]) -> None:
        for curvature, gradient in zip(self._curvatures, gradients, strict=True):
            curvature.observe(gradient)

    def directions(self, gradients: Sequence[Tensor]) -> list[Tensor]:
        return [curvature.divide(gradient) for curvature, gradient in zip(self._curvatures, gradients, strict=True)]

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor], rate: float) -> None:
        self._steps += 1
        for weight, velocity, direction in zip(
            self._weights, self._velocities, self.directions(gradients), strict=True
        ):
            weight.sub_(velocity.lerp_(direction, 1 - _MOMENTUM), alpha=rate)
        if self._steps % _STEPS_PER_OBSERVATION == 0:
            self.observe(gradients)
        if self._steps % _STEPS_PER_INVERSE == 0:
            for curvature in self._curvatures:
                curvature.refresh()


class _Curvature:
    """One weight's gradient covariance along each of its axes: outputs, inputs and taps."""

    def __init__(self, shape: torch.Size, dtype: torch.dtype) -> None:
        self._sizes = (shape[0], math.prod(shape[1:2]), math.prod(shape[2:]))
        self._dtype = dtype
        # The filters of a depthwise layer read different channels, and so have nothing to do with each other.
        full = [
            1 < size <= _WIDEST_FULL_AXIS and (axis > 0 or self._sizes[1] > 1) for axis, size in enumerate(self._sizes)
        ]
        self._moments = [
            torch.zeros((size, size) if each else size) for size, each in zip(self._sizes, full, strict=True)
        ]
        self._inverses: list[Tensor] = []
        self._length = 0.0

    def observe(self, gradient: Tensor) -> None:
        block = gradient.reshape(self._sizes)
        for axis, moment in enumerate(self._moments):
            rows = block.movedim(axis, 0).flatten(1)
            if moment.dim() == 2:
                moment.addmm_(rows, rows.T, beta=_MEMORY)
            else:
                moment.mul_(_MEMORY).add_(rows.square().sum(dim=1))

    def refresh(self) -> None:
        self._inverses = []

    def divide(self, gradient: Tensor) -> Tensor:
        """The gradient over its covariance, scaled so that small tensors take longer steps than large.

        The noise of a step grows with the number of weights, so biases and depthwise filters can afford the most.
        """
        if not self._inverses:
            self._inverses = [_inverse(moment).to(self._dtype) for moment in self._moments]
        block = gradient.reshape(self._sizes).to(self._dtype)
        for inverse in self._inverses:
            rows = block.flatten(1).T
            block = (rows @ inverse if inverse.dim() == 2 else rows * inverse).view(*block.shape[1:], -1)
        direction = block.float().view(gradient.shape)
        length = float((direction * gradient).sum()) / math.sqrt(gradient.numel())
        self._length = 0.8 * self._length + 0.2 * length if self._length else length
        return direction / self._length if self._length > 0 else torch.zeros_like(gradient)


def _inverse(moment: Tensor) -> Tensor:
    if moment.dim() == 1:
        return 1 / (moment / moment.mean().clamp(min=1e-37) + _DAMPING)
    moment = damped(moment / moment.diagonal().mean().clamp(min=1e-37), _DAMPING)
    return torch.cholesky_inverse(cholesky(moment))

"""Fitting a form's factors under the full covariance.

A form is linear in each of its factors, so the curvature of each alone is a small Gram matrix, whose inverse is one
step of alternating least squares. L-BFGS, started from those inverses, learns how the factors interact, and so needs
far fewer rounds than alternating does.
"""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from edgecc.base.deadline import check_time

from .whitened import Whitened

Parts = Sequence[Tensor]
Preconditioner = Callable[[Parts], Parts]

_HISTORY = 10
_ROUNDS_PER_PRECONDITIONER, _ROUNDS_PER_SCALE = 8, 4
_SHORTENINGS = 4
_EXACT = 1e-10
# In a kernel this large rounds are slow, and stop once a few of them together gain less than this share.
_LARGE_KERNEL, _PATIENCE, _LEAST_GAIN = 2**19, 4, 1.5e-3


class Structure(ABC):
    """One form of one whitened kernel, as a function of its free parts."""

    def __init__(self, whitened: Whitened) -> None:
        self.whitened = whitened

    @abstractmethod
    def compose(self, parts: Parts) -> Tensor:
        """The whitened kernel that the parts amount to."""

    @abstractmethod
    def preconditioner(self, parts: Parts) -> Preconditioner:
        """Divides each part's gradient by that part's own curvature."""

    @abstractmethod
    def weights(self, parts: Parts) -> list[Tensor]:
        """The weights of the form's factors, in order, but for a factor of the whitened kernel's `length`."""

    def penalty(self, parts: Parts) -> Tensor:
        """An error beyond that of the fit."""
        return torch.zeros(())


def polish(structure: Structure, start: Parts, rounds: int) -> tuple[Parts, float]:
    """Better parts, and their error as a share of the kernel."""

    def split(vector: Tensor) -> Parts:
        pieces = torch.split(vector, [part.numel() for part in start])
        return [piece.view(part.shape) for piece, part in zip(pieces, start, strict=True)]

    point = _joined(start)
    error, gradient = _evaluate(structure, split(point))
    history: deque[tuple[Tensor, Tensor, float]] = deque(maxlen=_HISTORY)
    scale = 1 / len(start)
    is_large, errors = structure.whitened.kernel.numel() >= _LARGE_KERNEL, []
    for index in range(rounds):
        check_time()
        errors.append(error)
        has_converged = is_large and index >= _PATIENCE and error > (1 - _LEAST_GAIN) * errors[index - _PATIENCE]
        if error < _EXACT or has_converged:
            break
        if index % _ROUNDS_PER_PRECONDITIONER == 0:
            precondition = structure.preconditioner(split(point))
        # Finding the scale costs as much as the step, and it soon settles.
        if history and (index < _ROUNDS_PER_SCALE or index % _ROUNDS_PER_SCALE == 0):
            _, change, curvature = history[-1]
            if (length := float(change @ _joined(precondition(split(change))))) > 0:
                scale = curvature / length
        direction, shares = gradient.clone(), []
        for step, change, curvature in reversed(history):
            shares.append(float(step @ direction) / curvature)
            direction.sub_(change, alpha=shares[-1])
        direction = _joined(precondition(split(direction))).mul_(scale)
        for (step, change, curvature), share in zip(history, reversed(shares), strict=True):
            direction.add_(step, alpha=share - float(change @ direction) / curvature)
        for _ in range(_SHORTENINGS):
            new_error, new_gradient = _evaluate(structure, split(point - direction))
            if new_error < error:
                break
            direction /= 4
        else:
            break
        step, change = -direction, new_gradient - gradient
        if (curvature := float(step @ change)) > 0:
            history.append((step, change, curvature))
        point, error, gradient = point + step, new_error, new_gradient
    return split(point), error


def _evaluate(structure: Structure, parts: Parts) -> tuple[float, Tensor]:
    """The error, and half its gradient."""
    whitened = structure.whitened
    parts = [part.detach().requires_grad_() for part in parts]
    with torch.enable_grad():
        with torch.autocast("cpu", enabled=whitened.dtype is torch.bfloat16):
            kernel = structure.compose(parts)
        error = kernel.detach() - whitened.kernel
        weighted, penalty = whitened.weigh(error), structure.penalty(parts)
        gradients = torch.autograd.grad((kernel * weighted).sum() + penalty / 2, parts)
    return float((error * weighted).sum() + penalty.detach()), _joined(gradients)


def _joined(parts: Parts) -> Tensor:
    return torch.cat([part.flatten() for part in parts])

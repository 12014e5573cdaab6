"""The covariance of a layer's input patches, held whole or, where that would not fit, as the patches themselves.

A weight here is a matrix [out, D] for each group of the layer, with D = in x height x width in the weight's own order.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

_FLOOR = 1e-12
_JITTER = 1e-5
_WHITENING_DAMPING = 0.05


def damped(matrix: Tensor, share: float) -> Tensor:
    """Add a share of the mean diagonal to the diagonal of each matrix in a stack."""
    result = matrix.clone()
    diagonal = result.diagonal(dim1=-2, dim2=-1)
    diagonal += share * diagonal.mean(dim=-1, keepdim=True) + _FLOOR * (diagonal.sum(dim=-1, keepdim=True) <= 0)
    return result


def cholesky(matrix: Tensor) -> Tensor:
    """The lower Cholesky factor of semi-definite matrices, damped no more than their rounding errors call for."""
    factor: Tensor
    for share in (0, _JITTER, 1e-3):
        factor, failures = torch.linalg.cholesky_ex(damped(matrix, share) if share else matrix)
        if not failures.any():
            return factor
    factor = torch.linalg.cholesky(damped(matrix, 0.1))
    return factor


class Covariance(ABC):
    """S, one symmetric positive matrix for each group."""

    @property
    @abstractmethod
    def variance(self) -> Tensor:
        """The diagonal: [groups, D]."""

    @abstractmethod
    def times(self, weight: Tensor) -> Tensor:
        """weight @ S, for weights [groups, n, D], or [n, D] where there is one group."""

    @abstractmethod
    def solve(self, weight: Tensor, damping: float = 0.0) -> Tensor:
        """weight @ inverse(S), for weights shaped as in `times`. Damping is a share of the mean variance."""

    @abstractmethod
    def among(self, indices: Tensor) -> Tensor:
        """The rows and columns `indices` of S: [groups, n, n]."""

    @abstractmethod
    def kronecker(self, taps: int) -> tuple[Tensor, Tensor]:
        """The parts among channels and among taps whose Kronecker product is near S, for each group."""


@dataclass(frozen=True, eq=False)
class FullCovariance(Covariance):
    matrix: Tensor
    """[groups, D, D]."""

    @property
    def variance(self) -> Tensor:
        return self.matrix.diagonal(dim1=1, dim2=2)

    def times(self, weight: Tensor) -> Tensor:
        return (weight @ self.matrix).reshape(weight.shape)

    def solve(self, weight: Tensor, damping: float = 0.0) -> Tensor:
        return torch.cholesky_solve(weight.mT, cholesky(damped(self.matrix, damping))).mT.reshape(weight.shape)

    def among(self, indices: Tensor) -> Tensor:
        return self.matrix[:, indices][:, :, indices]

    def kronecker(self, taps: int) -> tuple[Tensor, Tensor]:
        groups = len(self.matrix)
        if taps == 1:
            return self.matrix, torch.ones(groups, 1, 1)
        blocks = self.matrix.view(groups, -1, taps, self.matrix.shape[1] // taps, taps)
        channels = blocks.diagonal(dim1=2, dim2=4).mean(dim=-1)
        # Whitened channels count alike, or the few strong, smooth ones would set the spatial part for all.
        precision = torch.cholesky_inverse(cholesky(damped(channels, _WHITENING_DAMPING)))
        spatial = (precision[:, :, None, None, :] @ blocks).sum(dim=1).squeeze(2)
        return channels, _with_unit_diagonal(spatial)


@dataclass(frozen=True, eq=False)
class SampledCovariance(Covariance):
    """S = rows^T rows + diag(ridge), for a layer too wide to hold D x D numbers."""

    rows: Tensor
    """[groups, n, D]."""
    ridge: Tensor
    """[groups, D]."""

    @cached_property
    def variance(self) -> Tensor:
        lengths: Tensor = torch.linalg.vector_norm(self.rows, dim=1)
        return lengths.square() + self.ridge

    def times(self, weight: Tensor) -> Tensor:
        return (weight @ self.rows.mT @ self.rows).addcmul_(weight, self.ridge[:, None]).reshape(weight.shape)

    def solve(self, weight: Tensor, damping: float = 0.0) -> Tensor:
        ridge = (self.ridge + damping * self.variance.mean(dim=1, keepdim=True))[:, None]
        scaled = self.rows / ridge
        capacitance = scaled @ self.rows.mT + torch.eye(self.rows.shape[1])
        correction = torch.cholesky_solve(scaled @ weight.mT, cholesky(capacitance)).mT @ scaled
        return correction.neg_().addcdiv_(weight, ridge).reshape(weight.shape)

    def among(self, indices: Tensor) -> Tensor:
        rows = self.rows[:, :, indices]
        return rows.mT @ rows + torch.diag_embed(self.ridge[:, indices])

    def kronecker(self, taps: int) -> tuple[Tensor, Tensor]:
        groups, count, _ = self.rows.shape
        patches = self.rows.view(groups, count, -1, taps)
        ridge = self.ridge.view(groups, -1, taps)
        channels = torch.einsum("gnct,gndt->gcd", patches, patches) / taps + torch.diag_embed(ridge.mean(dim=2))
        spatial = torch.einsum("gncs,gnct->gst", patches, patches) + torch.diag_embed(ridge.sum(dim=1))
        return channels, _with_unit_diagonal(spatial)


def shrunk(matrix: Tensor, taps: int, rows: float, caution: float = 1.0) -> FullCovariance:
    """Blend a covariance measured on few rows, in place, with its Kronecker form, which needs far fewer."""
    groups, width, _ = matrix.shape
    channels, spatial = FullCovariance(matrix).kronecker(taps)
    doubt = shrinkage(width // taps, rows, caution)
    prior = damped(torch.lerp(channels, torch.diag_embed(channels.diagonal(dim1=1, dim2=2)), doubt), _JITTER)
    if taps == 1:
        return FullCovariance(prior)
    share = shrinkage(width, rows, caution)
    blocks = matrix.view(groups, -1, taps, width // taps, taps).mul_(1 - share)
    blocks.addcmul_(prior[:, :, None, :, None], damped(spatial, _JITTER)[:, None, :, None, :], value=share)
    return FullCovariance(matrix)


def sampled(centred: Tensor, caution: float = 1.0) -> SampledCovariance:
    """The covariance of centred rows [groups, n, D], which it takes over, shrunk toward its diagonal."""
    _, count, width = centred.shape
    share = shrinkage(width, count, caution)
    variance = torch.linalg.vector_norm(centred, dim=1).square() / count
    ridge = share * (variance + _WHITENING_DAMPING * variance.mean(dim=1, keepdim=True)) + _FLOOR
    return SampledCovariance(centred.mul_(((1 - share) / count) ** 0.5), ridge)


def shrinkage(width: int, rows: float, caution: float = 1.0) -> float:
    """The weight of the prior in a covariance of this width. It stays under a half, as real spectra fall steeply."""
    return caution * width / (2 * caution * width + 2 * rows)


def _with_unit_diagonal(spatial: Tensor) -> Tensor:
    spatial = damped((spatial + spatial.mT) / 2, _JITTER)
    return spatial / spatial.diagonal(dim1=1, dim2=2).mean(dim=1)[:, None, None]

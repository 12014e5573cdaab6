"""The covariance of a layer's input patches, held whole or, where that would not fit, as the patches themselves.

A weight here is a matrix [out, D] for each group of the layer, with D = in x height x width in the weight's own order.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ...graph.in_torch.products import product

WIDEST_FULL = 5000
"""The widest patch whose covariance is held as a matrix."""

_FLOOR = 1e-12
_JITTER = 1e-5
_WHITENING_DAMPING = 0.05
_TRUST_IN_KRONECKER = 1.5
_LEAST_DOUBT = 0.02
_ROWS_AT_ONCE, _NUMBERS_AT_ONCE = 256, 2**23


def damped(matrix: Tensor, share: float) -> Tensor:
    """Add a share of the mean diagonal to the diagonal of each matrix in a stack."""
    result = matrix.clone()
    diagonal = result.diagonal(dim1=-2, dim2=-1)
    diagonal += share * diagonal.mean(dim=-1, keepdim=True) + _FLOOR * (diagonal.sum(dim=-1, keepdim=True) <= 0)
    return result


def cholesky(matrix: Tensor) -> Tensor:
    """The lower Cholesky factor of semi-definite matrices, damped no more than their rounding errors call for.

    Of a matrix that is all rounding error, only the size of the diagonal is kept.
    """
    factor: Tensor
    for share in (0, _JITTER, 1e-3, 0.1):
        factor, failures = torch.linalg.cholesky_ex(damped(matrix, share) if share else matrix)
        if not failures.any():
            return factor
    plain = torch.diag_embed((matrix.diagonal(dim1=-2, dim2=-1).nan_to_num().abs() + _FLOOR).sqrt())
    return torch.where(failures[..., None, None] > 0, plain, factor)


def eigh(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """The eigenvalues of symmetric matrices, rising, and their vectors as columns.

    Where most channels are dead, so many eigenvalues lie at zero that LAPACK may fail to converge. They are then
    shifted away from it, in double precision so that the shift costs no accuracy.
    """
    try:
        values, vectors = torch.linalg.eigh(matrix)
    except torch.linalg.LinAlgError:  # type: ignore[attr-defined]
        wide = matrix.nan_to_num(0, 0, 0).double()
        shift = wide.abs().amax(dim=(-2, -1), keepdim=True)
        values, vectors = torch.linalg.eigh(wide + shift * torch.eye(wide.shape[-1]))
        values = values - shift[..., 0]
    return values.to(matrix.dtype), vectors.to(matrix.dtype)


class Covariance(ABC):
    """S, one symmetric positive matrix for each group."""

    @property
    @abstractmethod
    def variance(self) -> Tensor:
        """The diagonal: [groups, D]."""

    @abstractmethod
    def times(self, weight: Tensor) -> Tensor:
        """weight @ S, for weights [groups, n, D], or [n, D] where there is one group."""

    def of_outputs(self, weight: Tensor) -> Tensor:
        """weight @ S @ weight^T, for weights [groups, n, D]. It makes no temporary as large as the weights."""
        blocks = torch.split(weight, max(_ROWS_AT_ONCE, _NUMBERS_AT_ONCE // weight[:, 0].numel()), dim=1)
        return torch.cat([product(weight, self.times(rows).mT) for rows in blocks], dim=2)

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
        return product(weight, self.matrix).reshape(weight.shape)

    def solve(self, weight: Tensor, damping: float = 0.0) -> Tensor:
        # Two triangular solves take half as long as `cholesky_solve`.
        root = cholesky(damped(self.matrix, damping))
        half = torch.linalg.solve_triangular(root, weight.mT, upper=False)
        solved: Tensor = torch.linalg.solve_triangular(root.mT, half, upper=True)
        return solved.mT.reshape(weight.shape)

    def among(self, indices: Tensor) -> Tensor:
        return self.matrix[:, indices][:, :, indices]

    def kronecker(self, taps: int) -> tuple[Tensor, Tensor]:
        groups = len(self.matrix)
        if taps == 1:
            return self.matrix, torch.ones(groups, 1, 1)
        blocks = self.matrix.view(groups, -1, taps, self.matrix.shape[1] // taps, taps)
        channels = blocks.diagonal(dim1=2, dim2=4).mean(dim=-1)
        # Whitened channels count alike, or the few strong, smooth ones would set the spatial part for all.
        precision = _inverse(damped(channels, _WHITENING_DAMPING))
        spatial = (precision[:, :, None, None, :] @ blocks).sum(dim=1).squeeze(2)
        return channels, _with_unit_diagonal(spatial)


@dataclass(frozen=True, eq=False)
class SampledCovariance(Covariance):
    """S = rows^T rows + a prior, for a layer too wide to hold D x D numbers."""

    rows: Tensor
    """[groups, n, D]."""
    ridge: Tensor
    """[groups, D]: the prior's diagonal."""
    correlation: tuple[Tensor, Tensor] | None = None
    """The prior's, as the Kronecker product of a part among channels and a part among taps. None for a diagonal."""

    @cached_property
    def variance(self) -> Tensor:
        lengths: Tensor = torch.linalg.vector_norm(self.rows, dim=1)
        return lengths.square() + self.ridge

    def times(self, weight: Tensor) -> Tensor:
        prior = _scaled_product(weight, self.ridge.sqrt(), self.correlation)
        return prior.add_(product(product(weight, self.rows.mT), self.rows)).reshape(weight.shape)

    def solve(self, weight: Tensor, damping: float = 0.0) -> Tensor:
        scale = (self.ridge + damping * self.variance.mean(dim=1, keepdim=True)).rsqrt()
        inverse = self.correlation and (_inverse(self.correlation[0]), _inverse(self.correlation[1]))
        scaled = _scaled_product(self.rows, scale, inverse)
        capacitance = product(scaled, self.rows.mT) + torch.eye(self.rows.shape[1])
        shares = torch.cholesky_solve(product(scaled, weight.mT), cholesky(capacitance)).mT
        return _scaled_product(weight, scale, inverse).sub_(product(shares, scaled)).reshape(weight.shape)

    def among(self, indices: Tensor) -> Tensor:
        rows, ridge = self.rows[:, :, indices], self.ridge[:, indices]
        if self.correlation is None:
            return rows.mT @ rows + torch.diag_embed(ridge)
        channels, spatial = self.correlation
        channel, tap = indices // spatial.shape[1], indices % spatial.shape[1]
        prior = channels[:, channel][:, :, channel] * spatial[:, tap][:, :, tap]
        return prior.mul_(ridge.sqrt()[:, None]).mul_(ridge.sqrt()[:, :, None]).baddbmm_(rows.mT, rows)

    def kronecker(self, taps: int) -> tuple[Tensor, Tensor]:
        channels, spatial = _kronecker_of_rows(self.rows, taps)
        spread = self.ridge.view(len(self.ridge), -1, taps).sqrt()
        within = torch.eye(spread.shape[1]), torch.eye(taps)
        if self.correlation and self.correlation[1].shape[1] == taps:
            within = self.correlation
        channels += within[0] * (spread @ spread.mT) / taps
        return channels, _with_unit_diagonal(spatial + within[1] * (spread.mT @ spread))


def _scaled_product(weight: Tensor, scale: Tensor, parts: tuple[Tensor, Tensor] | None) -> Tensor:
    """[groups, n, D]: weight @ diag(scale) @ the Kronecker product of the parts @ diag(scale)."""
    scaled = weight * scale[:, None]
    if parts is not None:
        channels, spatial = parts
        for rows in torch.split(scaled, _ROWS_AT_ONCE, dim=1):
            blocks = torch.unflatten(rows, 2, (-1, spatial.shape[1]))
            blocks.copy_(torch.einsum("gncs,gst,gcd->gndt", blocks, spatial, channels))
    return scaled.mul_(scale[:, None])


def _kronecker_of_rows(rows: Tensor, taps: int) -> tuple[Tensor, Tensor]:
    patches = torch.unflatten(rows, 2, (-1, taps))
    return torch.einsum("gnct,gndt->gcd", patches, patches) / taps, torch.einsum("gncs,gnct->gst", patches, patches)


def _inverse(matrix: Tensor) -> Tensor:
    return torch.cholesky_inverse(cholesky(matrix))


def _correlation(matrix: Tensor, doubt: float) -> Tensor:
    scale = (matrix.diagonal(dim1=1, dim2=2) + _FLOOR).rsqrt()
    correlation = (1 - doubt) * matrix * scale[:, None] * scale[:, :, None]
    correlation.diagonal(dim1=1, dim2=2).fill_(1)
    return correlation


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


def sampled(centred: Tensor, taps: int, caution: float = 1.0) -> SampledCovariance:
    """The covariance of centred rows [groups, n, D], which it takes over, shrunk toward its Kronecker form."""
    _, count, width = centred.shape
    share = shrinkage(width, count, caution)
    variance = torch.linalg.vector_norm(centred, dim=1).square() / count
    floor = _WHITENING_DAMPING * variance.mean(dim=1, keepdim=True) + _FLOOR
    correlation = None
    if taps > 1 and width // taps <= WIDEST_FULL:
        # Every tap of every row counts toward the part among channels, so this prior deserves more weight.
        share *= _TRUST_IN_KRONECKER
        channels, spatial = _kronecker_of_rows(centred / (variance + floor).sqrt()[:, None], taps)
        doubt = shrinkage(width // taps, count * taps**0.5, caution)
        correlation = _correlation(channels, max(doubt, _LEAST_DOUBT)), _correlation(spatial, _LEAST_DOUBT)
    return SampledCovariance(
        centred.mul_(((1 - share) / count) ** 0.5), share * (variance + floor) + _FLOOR, correlation
    )


def shrinkage(width: int, rows: float, caution: float = 1.0) -> float:
    """The weight of the prior in a covariance of this width. It stays under a half, as real spectra fall steeply."""
    return caution * width / (2 * caution * width + 2 * rows)


def _with_unit_diagonal(spatial: Tensor) -> Tensor:
    spatial = damped((spatial + spatial.mT) / 2, _JITTER)
    return spatial / spatial.diagonal(dim1=1, dim2=2).mean(dim=1)[:, None, None]

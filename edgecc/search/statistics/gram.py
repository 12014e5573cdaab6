"""Sums of products of a matrix's columns, which are most of the work of a wide layer's covariance."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ...graph.in_torch.products import product
from ..workload import has_fast_int8

_BLOCK = 384
# In a narrower matrix, rounding takes as long as it saves.
_WORTH_INT8 = 1024


@dataclass(frozen=True, eq=False)
class Columns:
    """A stack of matrices [groups, rows, columns], as floats or as 8-bit integers with a scale for each column."""

    values: Tensor
    scales: Tensor | None = None

    @classmethod
    def rounded(cls, matrix: Tensor) -> "Columns":
        """`matrix` is rounded in place too, so that its other sums agree with these products.

        Integers multiply four times as fast, and sum exactly. Their noise is a ridge, far weaker than the shrinkage.
        """
        scales = torch.maximum(matrix.amax(dim=1), -matrix.amin(dim=1)).clamp(min=1e-30) / 127
        integers = matrix.div_(scales[:, None]).round_().to(torch.int8)
        matrix.mul_(scales[:, None])
        return cls(integers, scales)

    def __getitem__(self, columns: slice) -> "Columns":
        return Columns(self.values[:, :, columns], None if self.scales is None else self.scales[:, columns])

    def add_products(self, other: "Columns", total: Tensor) -> None:
        """total += self^T other."""
        if self.scales is None or other.scales is None:
            total += product(self.values.mT, other.values)
        else:
            sums = torch._int_mm(self.values[0].T, other.values[0])
            total.addcmul_(sums * other.scales, self.scales.T)

    def add_lower_gram(self, total: Tensor) -> None:
        """total += self^T self. It is symmetric, so only the blocks on and below its diagonal are summed."""
        width, columns = self.values.shape[2], self
        if self.scales is None and width > _BLOCK:
            columns = Columns(torch.stack([each.T.contiguous() for each in self.values]).mT)
        for start in range(0, width, _BLOCK):
            block = slice(start, start + _BLOCK)
            columns[start:].add_products(columns[block], total[:, start:, block])


def suits_int8(groups: int, width: int) -> bool:
    return groups == 1 and width >= _WORTH_INT8 and has_fast_int8()


def mirror_lower(matrix: Tensor) -> None:
    """Fill in the blocks that `add_lower_gram` leaves out."""
    for start in range(_BLOCK, matrix.shape[1], _BLOCK):
        matrix[:, :start, start : start + _BLOCK] = matrix[:, start : start + _BLOCK, :start].mT

"""What losing input channels costs a layer, and how its other weights make up for them.

A channel does its damage where it is mixed with others. A depthwise layer only passes it on, and so is no reader.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from edgecc.arrays import Array
from edgecc.graph.in_torch.graph import as_tensor
from edgecc.graph.layers import Layer
from edgecc.search.statistics.covariance import FullCovariance, cholesky
from edgecc.search.statistics.observation import LayerStatistics


@dataclass(frozen=True, eq=False)
class Reader:
    """A layer that mixes a group's channels. Its tensors lead with an axis for the groups of a convolution."""

    layer: Layer
    statistics: LayerStatistics
    channels: Tensor
    """[units, channels of one unit], counted within one of the convolution's groups."""

    @property
    def compensates(self) -> bool:
        """False for a layer too wide to hold its covariance: until it is refitted, only the mean is made up for."""
        return isinstance(self.statistics.covariance, FullCovariance)

    @cached_property
    def columns(self) -> Tensor:
        """[units, n]: the columns of the weight that each unit feeds."""
        return _columns(self.layer, self.channels).flatten(1)

    @cached_property
    def weighted(self) -> Tensor:
        """The weight, with its outputs in units of damage."""
        groups, size = self.layer.shape.groups, self.layer.shape.out_channels // self.layer.shape.groups
        blocks = self.statistics.gradient.reshape(groups, size, groups, size)
        return cholesky(blocks.diagonal(dim1=0, dim2=2).permute(2, 0, 1)).mT @ _matrices(self.layer)

    def lone_damages(self) -> Tensor:
        """[units]: the damage of replacing each by its mean, with no other weight changed."""
        if not self.compensates:
            importance = self.statistics.gradient.diagonal().reshape(self.layer.shape.groups, 1, -1)
            by_column = (importance @ _matrices(self.layer).square())[:, 0] * self.statistics.covariance.variance
            return by_column[:, self.columns].sum(dim=(0, 2)) / 2
        covariance = _matrix(self.statistics)[:, self.columns[:, :, None], self.columns[:, None, :]]
        weighted = self.weighted[:, :, self.columns].transpose(1, 2)
        return (weighted @ covariance * weighted).sum(dim=(0, 2, 3)) / 2

    def damages(self, order: Tensor) -> Tensor:
        """[units]: what each removal in this order adds to the damage that compensation leaves.

        With the covariance in the reverse of that order, each column of its Cholesky factor is the part of an input
        that those before it cannot predict. One factorisation thus prices every width.
        """
        if not self.compensates:
            return self.lone_damages()[order]
        last = self.columns[order.flip(0)].flatten()
        first = _others(last, self.weighted.shape[2])
        factor = cholesky(self.statistics.covariance.among(torch.cat([first, last])))
        unpredicted = self.weighted[:, :, last] @ factor[:, len(first) :, len(first) :]
        return unpredicted.square().sum(dim=(0, 1)).reshape(len(order), -1).sum(dim=1).flip(0) / 2


def compensated(layer: Layer, statistics: LayerStatistics, kept_inputs: Array) -> tuple[Array, Array]:
    """The least-squares weight and bias that read only the kept inputs. The shapes are unchanged."""
    old = _matrices(layer)
    kept = _columns(layer, as_tensor(kept_inputs[: len(kept_inputs) // layer.shape.groups])).flatten()
    lost = _others(kept, old.shape[2])
    new = old.index_fill(2, lost, 0.0)
    if isinstance(statistics.covariance, FullCovariance):
        cross = old[:, :, lost] @ statistics.covariance.matrix[:, lost[:, None], kept]
        new[:, :, kept] += FullCovariance(statistics.covariance.among(kept)).solve(cross)
    mean = statistics.mean.reshape(layer.shape.groups, -1, 1)
    return new.reshape(layer.weight.shape).numpy(), layer.bias + (old @ mean - new @ mean).flatten().numpy()


def _matrices(layer: Layer) -> Tensor:
    """[groups, out / groups, in / groups x height x width]."""
    return torch.unflatten(as_tensor(layer.weight).flatten(1), 0, (layer.shape.groups, -1))


def _matrix(statistics: LayerStatistics) -> Tensor:
    assert isinstance(statistics.covariance, FullCovariance)
    return statistics.covariance.matrix


def _columns(layer: Layer, channels: Tensor) -> Tensor:
    taps = layer.shape.window.taps
    return channels[..., None] * taps + torch.arange(taps)


def _others(columns: Tensor, width: int) -> Tensor:
    return torch.ones(width, dtype=torch.bool).index_fill_(0, columns, False).nonzero().flatten()

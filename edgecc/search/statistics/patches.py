"""Streaming moments of the patches that a layer's window sees."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from ...graph.in_torch.products import product
from ...graph.layers import LayerShape
from .covariance import WIDEST_FULL, Covariance, sampled, shrinkage, shrunk
from .finite import LEAST_SQUARE, finite
from .gram import Columns, mirror_lower, suits_int8

_MOST_SAMPLED_NUMBERS = 2**27
_FEWEST_ROWS = 8192
_ROWS_PER_PRODUCT = 1536
_LEAST_VARYING_SHARE = 1e-4
_MOST_INPUTS_PER_ROW = 8


def as_images(values: Tensor, dense: bool) -> Tensor:
    """A layer's input or output, with any leading axes, as [images, channels, height, width]."""
    return values.reshape(-1, values.shape[-1], 1, 1) if dense else values.reshape(-1, *values.shape[-3:])


def as_rows(values: Tensor, dense: bool) -> Tensor:
    """A layer's output, with any leading axes, as [positions, channels]."""
    return as_images(values, dense).permute(0, 2, 3, 1).flatten(0, 2)


def patches_at(images: Tensor, shape: LayerShape, positions: Tensor) -> Tensor:
    """[positions, height x width, in]: what the window sees at these output positions, numbered as in `as_rows`."""
    window, (out_height, out_width) = shape.window, shape.output_size
    top, left, bottom, right = window.pads
    pixels = functional.pad(images.permute(0, 2, 3, 1), (0, 0, left, right, top, bottom))
    _, height, width, channels = pixels.shape
    image, row, column = (
        positions // (out_height * out_width),
        positions // out_width % out_height,
        positions % out_width,
    )
    corners = (image * height + row * window.strides[0]) * width + column * window.strides[1]
    down, across = (torch.arange(size) * step for size, step in zip(window.size, window.dilations, strict=True))
    taps = (down[:, None] * width + across).flatten()
    gathered = pixels.reshape(-1, channels).index_select(0, (corners[:, None] + taps).flatten())
    return gathered.view(len(positions), window.taps, channels)


def mixed(mixing: Tensor, rows: Tensor) -> Tensor:
    """Blend the rows of each sample, whose positions are the columns of `mixing`."""
    return (mixing @ torch.unflatten(rows, 0, (-1, mixing.shape[1]))).flatten(0, 1)


class PatchMoments:
    """The mean and covariance of a layer's input patches, and their covariance with a target if one is given.

    Of the positions in the `samples` to come, it draws about `rows_per_input` for each number in a patch.
    What the `baseline` weights already give is taken off the targets.
    """

    def __init__(
        self, shape: LayerShape, samples: int, rows_per_input: float = 6, seed: int = 0, baseline: Tensor | None = None
    ) -> None:
        self._baseline = baseline
        self._shape = shape
        self._width = math.prod(shape.weight_shape[1:])
        self._full = self._width <= WIDEST_FULL
        wanted = max(rows_per_input * self._width, _FEWEST_ROWS * rows_per_input / 6)
        if not self._full:
            wanted = min(wanted, _MOST_SAMPLED_NUMBERS / (self._width * shape.groups))
        self._share = min(1.0, wanted / (samples * shape.positions))
        self.can_regress = self._full or samples * shape.positions * _MOST_INPUTS_PER_ROW >= self._width
        """Whether there will be rows enough for `cross` to be worth its memory, which is that of the weights."""
        self._generator = torch.Generator().manual_seed(seed)
        self._waiting: list[tuple[Tensor, Tensor, Tensor]] = []
        self._kept: list[tuple[Tensor, Tensor]] = []
        # Sums are taken about the first patches' mean, so that a large mean does not swamp a small variance.
        self._centre = self._sum = self._target_sum = self._products = self._cross = torch.zeros(())
        self._mass = 0.0
        self.rows = 0

    def add(self, inputs: Tensor, targets: Tensor | None = None, mixing: Tensor | None = None) -> None:
        """Take a batch of the layer's inputs, and of targets shaped like its outputs.

        With `mixing`, [positions, positions], each row is that blend of one sample's patches, and of its targets.
        """
        shape = self._shape
        images = as_images(finite(inputs.detach()), shape.dense).float()
        total = len(images) * math.prod(shape.output_size)
        wanted = torch.zeros(total, 0) if targets is None else as_rows(targets, shape.dense).float()
        if mixing is None:
            positions = self._drawn(total)
            patches, wanted = patches_at(images, shape, positions), wanted[positions]
            ones = torch.ones(len(positions), 1)
        else:
            blend = mixing[self._drawn(len(mixing))]
            patches = patches_at(images, shape, torch.arange(total))
            patches = mixed(blend, patches.flatten(1)).view(-1, *patches.shape[1:])
            wanted, ones = mixed(blend, wanted), mixed(blend, torch.ones(total, 1))
        self._waiting.append((patches.mT, wanted, ones))
        self.rows += len(ones)
        if sum(len(each[0]) for each in self._waiting) >= min(_ROWS_PER_PRODUCT, self._width):
            self._flush()

    def mean(self) -> Tensor:
        """[in x height x width]."""
        self._flush()
        return (self._centre + self._sum / self._mass).flatten()

    def target_mean(self) -> Tensor:
        self._flush()
        return self._target_sum.flatten() / self._mass

    def covariance(self, caution: float = 1.0) -> Covariance:
        """The centred covariance, shrunk the more for greater `caution`. Ask once, last: it takes over the sums."""
        self._flush()
        offset = self._sum / self._mass
        if not self._full:
            rows = torch.cat([patches.addcmul_(ones, offset, value=-1) for patches, ones in self._kept], dim=1)
            self._kept = []
            return sampled(rows, self._shape.taps, caution)
        matrix, self._products = self._products, torch.zeros(())
        mirror_lower(matrix)
        squares = matrix.diagonal(dim1=1, dim2=2).clone()
        matrix.baddbmm_(self._sum.mT, offset, alpha=-1)
        # Of an input that never varies, only rounding error is left, and that may be negative.
        varies = matrix.diagonal(dim1=1, dim2=2) > _LEAST_VARYING_SHARE * squares + LEAST_SQUARE * self.rows
        matrix.mul_(varies[:, None] / self.rows).mul_(varies[:, :, None])
        return shrunk(matrix, self._shape.taps, self.rows, caution)

    def cross(self, caution: float = 1.0) -> Tensor:
        """[groups, out / groups, D]: the targets' covariance with the patches, shrunk toward zero as `covariance` is.

        `covariance().solve(cross())` is thus a ridge regression.
        """
        self._flush()
        centred = (self._cross - self._target_sum.mT @ self._sum / self._mass) / self.rows
        return centred * (1 - shrinkage(self._width, self.rows, caution))

    def _drawn(self, total: int) -> Tensor:
        return torch.randperm(total, generator=self._generator)[: math.ceil(total * self._share)].sort().values

    def _flush(self) -> None:
        if not self._waiting:
            return
        groups = self._shape.groups
        # `ones` is what blending has made of a constant: how much of the mean each row holds.
        patches, targets, ones = (torch.cat(parts) for parts in zip(*self._waiting, strict=True))
        patches, targets = _by_group(patches.flatten(1), groups), _by_group(targets, groups)
        self._waiting = []
        if self._baseline is not None:
            targets -= product(patches, self._baseline.reshape(groups, -1, self._width).mT)
        if not self._mass:
            self._centre = ones.T @ patches / ones.square().sum()
            self._cross = torch.zeros(groups, targets.shape[2], self._width * self.can_regress)
            self._products = torch.zeros(groups, self._width, self._width) if self._full else torch.zeros(())
        patches.addcmul_(ones, self._centre, value=-1)
        as_columns = Columns.rounded if self._full and suits_int8(groups, self._width) else Columns
        columns = as_columns(patches)
        if self.can_regress and targets.numel():
            as_columns(targets).add_products(columns, self._cross)
        self._mass += float(ones.square().sum())
        self._sum = self._sum + ones.T @ patches
        self._target_sum = self._target_sum + ones.T @ targets
        if self._full:
            columns.add_lower_gram(self._products)
        else:
            self._kept.append((patches, ones))


def _by_group(rows: Tensor, groups: int) -> Tensor:
    return rows.view(len(rows), groups, rows.shape[1] // groups).transpose(0, 1).contiguous()

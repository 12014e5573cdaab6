"""Made-up inputs, for checking a model when the user gave no data."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from ..arrays import Array, Feed
from ..integers import ceil_div
from ..ports import Port
from .pixels import to_input
from .preprocessing import Preprocessing
from .samples import Samples, digest_of

# Sizes of the patches that make up a seeded picture. White noise alone averages out, and every sample looks the same.
_PATCH_SIDES = (1, 4, 16, 64)
_SMALLEST_VOCABULARY = 100


def seeded_samples(ports: Sequence[Port], count: int, seed: int = 0, photos: Preprocessing | None = None) -> Samples:
    """Where the input is known to be preprocessed `photos`, only values that pixels can give are made."""
    return Samples(tuple(_SeededRecord(tuple(ports), (seed, index), photos) for index in range(count)), seeded=True)


@dataclass(frozen=True)
class _SeededRecord:
    ports: tuple[Port, ...]
    seed: tuple[int, ...]
    photos: Preprocessing | None

    def feed(self) -> Feed:
        rng = np.random.default_rng(self.seed)
        if self.photos is not None:
            return {port.name: to_input(_photo(self.photos, rng), self.photos, port) for port in self.ports}
        return {port.name: np.asarray(_values(port, rng), port.dtype) for port in self.ports}

    def digest(self) -> bytes:
        return digest_of(self.feed())

    def varied(self, seed: Sequence[int]) -> "_SeededRecord":
        return _SeededRecord(self.ports, (*self.seed, *seed), self.photos)


def _photo(how: Preprocessing, rng: np.random.Generator) -> Image.Image:
    pixels = _bytes((how.height, how.width, len(how.mean)), rng).astype(np.uint8)
    return Image.fromarray(pixels[..., 0] if how.colour == "grey" else pixels)


def _bytes(shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    return np.asarray(np.clip(_patchwork(shape, rng) * 50, -128, 127) + 128)


def _values(port: Port, rng: np.random.Generator) -> Array:
    dtype = np.dtype(port.dtype)
    if "mask" in port.name.lower() and (dtype.kind != "f" or len(port.shape) <= 2):
        return np.ones(port.shape)
    if dtype.kind == "f":
        return _patchwork(port.shape, rng)
    if dtype.kind == "b":
        return np.asarray(rng.random(port.shape) < 0.75)
    if dtype.itemsize == 1:
        return np.asarray(_bytes(port.shape, rng) - (0 if dtype.kind == "u" else 128))
    return _indices(port, rng)


def _indices(port: Port, rng: np.random.Generator) -> Array:
    """Wide integers index tables of unknown length, so only 0 and 1 are safe unless the usual names say more."""
    name = port.name.lower()
    if "position" in name and port.shape:
        return np.broadcast_to(np.arange(port.shape[-1]), port.shape).copy()
    return rng.integers(_SMALLEST_VOCABULARY if name.endswith("input_ids") else 2, size=port.shape)


def _patchwork(shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Noise of unit variance, with structure at several scales along the long axes of a picture or signal."""
    if len(shape) < 3:
        return np.asarray(rng.standard_normal(shape, np.float32))
    total = np.zeros(shape, np.float32)
    for side, share in zip(_PATCH_SIDES, rng.dirichlet(np.ones(len(_PATCH_SIDES))), strict=True):
        steps = [side if size > 4 else 1 for size in shape]
        layer = rng.standard_normal([ceil_div(size, step) for size, step in zip(shape, steps, strict=True)], np.float32)
        for axis, step in enumerate(steps):
            layer = layer.take(np.arange(shape[axis]) // step, axis)
        total += np.float32(np.sqrt(share)) * layer
    return total

"""Samples given as numbers: .npy and .npz files, and arrays or tensors from Python."""

import itertools
import math
import zipfile
import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..arrays import Array
from ..errors import InputError
from ..ports import Port
from .preprocessing import Preprocessing
from .samples import UNLABELLED, ArrayRecord, Samples

ARRAY_SUFFIXES = (".npy", ".npz")
_LABELS = "labels"


class ArrayReader:
    """Gathers samples, each checked against the model's inputs and converted to their types."""

    def __init__(self, ports: Sequence[Port], how: Preprocessing | None) -> None:
        self._ports = ports
        self._how = how
        self._records: list[ArrayRecord] = []
        self._labels: list[int] = []

    def samples(self) -> Samples:
        if not self._records:
            raise InputError("the data holds no samples", "An iterator that has been read once is empty.")
        labels = None if set(self._labels) == {UNLABELLED} else np.array(self._labels)
        return Samples(tuple(self._records), labels, preprocessing=self._how)

    def add_file(self, path: Path, label: int | None = None) -> None:
        start = len(self._labels)
        self._add(read_arrays(path), str(path))
        if label is not None:
            self._labels[start:] = [label] * (len(self._labels) - start)

    def add_all(self, data: Iterable[Any]) -> None:
        if isinstance(data, Mapping) or hasattr(data, "shape"):
            self._add(data, "the data")
            return
        # iter() also takes datasets that define only __getitem__.
        try:
            items = iter(data)
        except TypeError:
            raise InputError(f"the data is a {type(data).__name__}", "Give a path, or arrays or dicts.") from None
        for index, item in enumerate(items):
            # A generator may reuse its buffer.
            self._add(item, f"item {index} of the data", copy=True)

    def _add(self, item: Any, where: str, copy: bool = False) -> None:
        """One sample or a batch of them."""
        named = self._by_name(item, where)
        columns = {port.name: _column(named[port.name], port, where, copy) for port in self._ports}
        if self._how is not None:
            _require_preprocessed(columns[self._ports[0].name], self._how, where)
        counts = {len(column) for column in columns.values()}
        if len(counts) > 1:
            sizes = ", ".join(f"{len(column)} of {name!r}" for name, column in columns.items())
            raise InputError(
                f"{where} holds different numbers of samples: {sizes}", "Give every input for every sample."
            )
        count = counts.pop()
        labelled = _LABELS in named and _LABELS not in columns
        self._labels += _class_indices(named[_LABELS], count, where) if labelled else [UNLABELLED] * count
        self._records += [ArrayRecord({name: rows[row, ...] for name, rows in columns.items()}) for row in range(count)]

    def _by_name(self, item: Any, where: str) -> Mapping[str, Any]:
        names = [port.name for port in self._ports]
        if isinstance(item, Mapping):
            unknown = [key for key in item if key != _LABELS]
            if len(names) == len(unknown) == 1:
                return {**item, names[0]: item[unknown[0]]}
            if all(name in item for name in names):
                return item
            given = ", ".join(map(repr, item)) or "nothing"
        elif isinstance(item, tuple | list) and item and hasattr(item[0], "shape"):
            # As a DataLoader yields them: the inputs in order, then perhaps the labels.
            if len(item) - len(names) in (0, 1):
                return dict(zip([*names, _LABELS], item, strict=False))
            given = f"{len(item)} arrays"
        elif len(names) == 1:
            return {names[0]: item}
        else:
            given = "one array"
        raise InputError(
            f"{where} holds {given}, and the model takes {', '.join(map(repr, names))}",
            "Store one array under each input's name, in an .npz or a dict.",
        )


def read_arrays(path: Path) -> Array | dict[str, Array]:
    """The contents of an .npy or .npz file. Pickles are refused, since reading one runs its code."""
    try:
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded
        with loaded:
            return dict(loaded)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        cause = "it holds Python objects, or is no NumPy file" if "pickle" in str(error) else error
        raise InputError(
            f"cannot read {path}: {cause}", "Save arrays of numbers with numpy.save or numpy.savez."
        ) from None


def _numbers(value: Any, what: str) -> Array:
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = (value.float() if value.is_floating_point() and value.element_size() < 4 else value).numpy()
    try:
        array = np.asarray(value)
    except ValueError:
        raise InputError(f"{what} has rows of different lengths", "Pad them to the input's shape.") from None
    if array.dtype.kind not in "fiub":
        raise InputError(f"{what} holds {array.dtype.name} values", "Give real numbers.")
    return array


def _column(value: Any, port: Port, where: str, copy: bool) -> Array:
    """[samples, *port.shape], in the port's type."""
    what = f"{port.name!r} in {where}"
    return _converted(_stacked(_numbers(value, what), port, what), port, what, copy)


def _stacked(array: Array, port: Port, what: str) -> Array:
    shape = port.shape
    core = tuple(itertools.dropwhile(lambda size: size == 1, shape))
    leading = array.shape[: max(0, array.ndim - len(core))]
    if array.shape[len(leading) :] == core and math.prod(leading[1:]) == 1:
        return array.reshape(-1, *shape)
    if len(shape) > 1 and shape[-1] == 1 and array.shape[1:] == shape[1:-1] and shape[0] == 1:
        return array.reshape(-1, *shape)
    if shape and array.ndim == len(shape) and array.shape[1:] == shape[1:] and len(array) > shape[0]:
        # A fixed batch: rows are dealt out, and the last batch is filled up from the first.
        return np.resize(array, (math.ceil(len(array) / shape[0]), *shape))
    swapped = len(core) >= 3 and sorted(array.shape[-len(core) :]) == sorted(core)
    raise InputError(
        f"{what} has shape {list(array.shape)}, and the input has {list(shape)}",
        "Transpose it to the input's order of axes."
        if swapped
        else "Stack samples of that shape along the first axis.",
    )


def _converted(array: Array, port: Port, what: str, copy: bool) -> Array:
    wanted = np.dtype(port.dtype)
    if wanted.kind == "f" and array.dtype.kind in "iu" and (array.dtype.itemsize <= 2 or len(port.shape) >= 4):
        raise InputError(
            f"{what} holds {array.dtype.name}, as raw pixels or sound do, and the input is {wanted.name}",
            f"Scale it as the model expects and save it as {wanted.name}, even if that scale is 1.",
        )
    with np.errstate(over="ignore", invalid="ignore"):
        converted = array.astype(wanted, copy=copy)
    kept = np.isfinite(converted) if wanted.kind == "f" else converted == array
    if not kept.all():
        first = tuple(np.argwhere(~kept)[0])
        raise InputError(
            f"{what} holds {array[first]} in sample {first[0]}",
            f"The input takes {'finite' if wanted.kind == 'f' else 'whole'} numbers that fit {wanted.name}.",
        )
    return converted


def _require_preprocessed(values: Array, how: Preprocessing, where: str) -> None:
    gain, offset = map(np.array, how.gain_and_offset())
    ends = np.array([offset, offset + 255 * gain])
    slack = np.ptp(ends) / 10
    if values.size and (values.min() < ends.min() - slack or values.max() > ends.max() + slack):
        raise InputError(
            f"{where} runs from {values.min():g} to {values.max():g}, and --preprocess gives values from "
            f"{ends.min():.3g} to {ends.max():.3g}",
            "Arrays go to the model as they are. Preprocess them first, or give the photos themselves.",
        )


def _class_indices(value: Any, count: int, where: str) -> list[int]:
    what = f"{_LABELS!r} in {where}"
    labels = _numbers(value, what)
    if labels.size != count and labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all():
        labels = labels.argmax(1)
    if labels.size != count or not np.isfinite(labels).all() or (labels % 1).any() or (labels < UNLABELLED).any():
        raise InputError(
            f"{what}, of shape {list(labels.shape)}, is not one class index for each of {count} samples",
            f"Count classes from 0, with {UNLABELLED} for a sample that has none. Only top-1 reads labels.",
        )
    return [int(label) for label in labels.ravel()]

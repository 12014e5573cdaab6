"""The work of kernels that only move or convert numbers."""

from collections.abc import Sequence
from math import prod

from edgecc.cost.work import Work
from edgecc.kernels.graph import Kernel
from edgecc.kernels.ops import Op

COPIES = {Op.CONCAT, Op.SLICE, Op.PAD, Op.BROADCAST, Op.TILE}


def move_work(kernel: Kernel) -> Work | None:
    """None for any other kernel."""
    source, result = kernel.inputs[0], kernel.outputs[0]
    if kernel.op in (Op.QUANTIZE, Op.DEQUANTIZE):
        return {"quantized" if kernel.op is Op.QUANTIZE else "dequantized": abs(result.size)}
    if kernel.op is Op.TRANSPOSE:
        return _transpose(kernel)
    if kernel.op is Op.PAD:
        rows = result.shape[: min(_last_difference(source.shape, result.shape) + 1, result.rank - 1)]
        return {"padded_bytes": abs(result.size_bytes), "padded_rows": abs(prod(rows))}
    if kernel.attributes.get("steps", (1,))[-1] != 1:
        return {"picked": abs(result.size)}
    if kernel.op in COPIES:
        parts = len(kernel.inputs) if kernel.op is Op.CONCAT else 1
        runs = parts * abs(prod(result.shape[: _last_difference(source.shape, result.shape)]))
        return {"copied_bytes": abs(result.size_bytes), "copied_runs": runs}
    return None


def _transpose(kernel: Kernel) -> Work:
    source, result = kernel.inputs[0], kernel.outputs[0]
    size, runs = abs(result.size), _joined_axes(source.shape, kernel.attributes["permutation"])
    lengths = [abs(prod(source.shape[axis] for axis in run)) for run in runs]
    if not size or not runs or runs[-1] == max(runs):
        return {"copied_bytes": abs(result.size_bytes), "copied_runs": prod(lengths[:-1])}
    read, written = lengths[runs.index(max(runs))], lengths[-1]
    name, rows = "transposed_bytes" if result.dtype.itemsize == 1 else "transposed", size / min(read, written)
    return {
        name: size,
        f"{name}_rows": rows,
        # A row that is shorter than a vector is read whole, but stored in pieces.
        f"extra_{name}_stores": rows * (written <= read),
        f"extra_{name}_planes": size / (read * written),
    }


def _joined_axes(shape: Sequence[int], permutation: Sequence[int]) -> list[list[int]]:
    """The source's axes in the result's order. XNNPACK drops those of size one, and joins those that stay together."""
    kept, runs = [axis for axis, size in enumerate(shape) if size != 1], list[list[int]]()
    for axis in filter(kept.__contains__, permutation):
        if runs and kept.index(axis) == kept.index(runs[-1][-1]) + 1:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    return runs


def _last_difference(one: tuple[int, ...], other: tuple[int, ...]) -> int:
    return max((axis for axis, sizes in enumerate(zip(one, other, strict=False)) if sizes[0] != sizes[1]), default=0)

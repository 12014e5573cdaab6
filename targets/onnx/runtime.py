"""Running the artifact here, in onnxruntime."""

from pathlib import Path

import numpy as np
import onnx_ir as ir
from google.protobuf.message import DecodeError

from edgecc.arrays import Array
from edgecc.errors import InputError
from edgecc.graph.reference import Reference
from edgecc.graph.values import name_of


def load(path: Path, threads: int) -> Reference:
    """Optimisations stay off: they would round INT8 in onnxruntime's way, and not as the graph says."""
    try:
        model = ir.load(path, format="protobuf")
    except (OSError, DecodeError) as error:
        raise InputError(f"cannot load {path}: {error}", "Give a complete .onnx file.") from error
    runner = Reference(model, threads=threads)
    runner.run({name_of(value): _zeros(value) for value in model.graph.inputs})
    return runner


def _zeros(value: ir.Value) -> Array:
    assert value.shape is not None and value.dtype is not None
    return np.zeros([size if isinstance(size, int) else 1 for size in value.shape], value.dtype.numpy())

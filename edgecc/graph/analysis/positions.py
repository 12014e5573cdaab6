"""Whether a model says where things are in its image, as a detector does, or only what they are."""

import onnx_ir as ir

from ..values import upstream
from .judged import judged_values


def keeps_positions(graph: ir.Graph) -> bool:
    """Whether some output follows from a map of features with no pooling or flattening of the whole map between."""

    def inputs_of(node: ir.Node) -> list[ir.Value | None]:
        return [] if _is_one_pixel(node) else list(node.inputs)

    writers = (value.producer() for value in upstream(judged_values(graph).values(), inputs_of))
    return any(node is not None and node.op_type == "Conv" and not _is_one_pixel(node) for node in writers)


def _is_one_pixel(node: ir.Node) -> bool:
    """Whether it mixes all that it reads into one value for each channel."""
    shape = node.outputs[0].shape
    if shape is None or not shape.is_static():
        return False
    is_flat = sum(size > 1 for size in shape.numpy()[1:]) <= 1
    if node.op_type == "Gemm":
        batch = node.graph.inputs[0].shape if node.graph else None
        return shape[0] == 1 or (batch is not None and shape[0] == batch[0])
    return is_flat and node.op_type.startswith(("Reduce", "Conv")) and all(size == 1 for size in shape.numpy()[2:])

"""An embedding table seen as a dense layer on one-hot inputs, so that it can be factorised like one."""

import math

import numpy as np
import onnx_ir as ir
import torch

from ...graph.layers import Layer, LayerShape
from ...graph.values import constant_of, name_of, shape_of
from ..statistics.covariance import SampledCovariance
from ..statistics.observation import LayerStatistics
from ..study import Study
from .problem import LayerProblem

# The samples show few of the rows that real inputs will look up, so this much of the weight is spread over all.
_UNSEEN_SHARE = 0.5
_MOST_SAMPLES = 512


def table_of(node: ir.Node) -> Layer | None:
    """A `Gather` of rows from a float matrix that nothing else reads."""
    if node.op_type != "Gather" or node.attributes.get_int("axis", 0) != 0:
        return None
    stored, indices = node.inputs
    table = constant_of(stored)
    if stored is None or table is None or table.ndim != 2 or table.dtype != np.float32 or len(stored.uses()) > 1:
        return None
    if indices is None or indices.is_initializer() or indices.shape is None or not indices.shape.is_static():
        return None
    shape = LayerShape(len(table), table.shape[1], batch=math.prod(shape_of(indices)), dense=True)
    return Layer(node, shape, table.T[:, :, None, None], np.zeros(shape.out_channels, np.float32))


def tables_of(model: ir.Model) -> list[Layer]:
    return [table for node in model.graph if (table := table_of(node)) is not None]


def table_problem(study: Study, table: Layer) -> LayerProblem:
    """Rows count as often as they are looked up. Columns all count alike, so damage is known only in proportion."""
    rows, graph = table.shape.in_channels, study.probe.graph
    indices = name_of(table.node.inputs[1])
    counts = torch.zeros(rows)
    for batch in study.samples.take(min(len(study.samples), _MOST_SAMPLES)).batches(graph.batch_size()):
        counts += torch.bincount(graph.run(batch, [indices])[indices].flatten().long() % rows, minlength=rows)
    shares = (1 - _UNSEEN_SHARE) * counts / counts.sum() + _UNSEEN_SHARE / rows
    covariance = SampledCovariance(torch.zeros(1, 0, rows), shares[None])
    return LayerProblem.of(table, LayerStatistics(shares, covariance, torch.eye(table.shape.out_channels)))

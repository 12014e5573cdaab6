"""Metrics for made-up outputs, through a model that answers with its inputs."""

import numpy as np
import onnx_ir as ir

from edgecc.data.samples import Samples
from edgecc.quality.select import choose_metric


def feeds(outputs):
    """From arrays with a leading axis of samples: one, or a dict of them."""
    named = outputs if isinstance(outputs, dict) else {"y": outputs}
    named = {name: each.astype(np.float32) if each.dtype.kind == "f" else each for name, each in named.items()}
    return [dict(zip(named, rows, strict=True)) for rows in zip(*named.values(), strict=True)]


def metric_for(name, outputs, *, op="Identity", picture=None, counted=False, held_out=(), **fields):
    given = [{f"{key} in": array for key, array in feed.items()} for feed in feeds(outputs)]
    if picture:
        given = [feed | {"picture": np.zeros(picture, np.float32)} for feed in given]
    inputs = {key: ir.val(key, ir.tensor(array).dtype, array.shape) for key, array in given[0].items()}
    nodes = [
        ir.node(op, [value], outputs=[ir.val(key.removesuffix(" in"), value.dtype, value.shape)])
        for key, value in inputs.items()
        if key != "picture"
    ]
    results = [node.outputs[0] for node in nodes]
    graph = ir.Graph(list(inputs.values()), results, nodes=nodes, opset_imports={"": 21}, name="echo")
    return choose_metric(
        name,
        ir.Model(graph, ir_version=10),
        Samples(Samples.of(given).records, **fields),
        held_out=held_out,
        counted=counted,
    )


def score(name, source, other, labels=None, **options):
    return metric_for(name, source, **options).compare(zip(feeds(source), feeds(other), strict=True), labels)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def softmax(logits, axis=-1):
    powers = np.exp(logits - logits.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def eight_bit(values, axis=None):
    """Rounded on one scale, or on one for each index of an axis."""
    across = None if axis is None else tuple(set(range(values.ndim)) - {axis % values.ndim})
    step = np.ptp(values, across, keepdims=True) / 255
    return np.round(values / step) * step


def detector_rows(samples=12, anchors=300):
    """[samples, 1, anchors, (cx, cy, w, h, three scores)], with four separate objects in each sample."""
    rng = np.random.default_rng(0)
    rows = rng.uniform(0, 1, (samples, 1, anchors, 7)) * (640, 640, 80, 80, 0.01, 0.01, 0.01)
    for index in range(4):
        rows[:, 0, index, :4] = (80 + 150 * index, 300, 60, 60)
        rows[:, 0, index, 4 + index % 2] = rng.uniform(0.6, 0.9, samples)
    return rows

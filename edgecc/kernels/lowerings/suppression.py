"""NonMaxSuppression, as one kernel for each image and class. The result is held padded: see `ragged`."""

from itertools import product

import numpy as np
import onnx_ir as ir

from ...graph.values import constant_of
from ..compose import constant
from ..graph import INT32, INT64, Kernel, Tensor
from ..ops import Op
from ..site import Site
from .registry import constant_inputs, lowers


def _limit(node: ir.Node) -> str | None:
    if reason := constant_inputs(max_output_boxes_per_class=2, iou_threshold=3, score_threshold=4)(node):
        return reason
    most = constant_of(node.inputs[2]) if len(node.inputs) > 2 else None
    return "max_output_boxes_per_class must be at least 1, but is 0" if most is None or most.item() < 1 else None


def _corners(site: Site) -> Tensor:
    boxes = site.operand(0)
    if not site.node.attributes.get_int("center_point_box", 0):
        return boxes
    centre, size = site.slice(boxes, {2: range(2)}), site.slice(boxes, {2: range(2, 4)})
    half = site.binary(Op.MUL, size, 0.5)
    return site.concat([site.binary(Op.SUB, centre, half), site.binary(Op.ADD, centre, half)], 2)


def _suppress(site: Site, corners: Tensor, scores: Tensor, most: int) -> tuple[Tensor, Tensor]:
    overlap, least = site.setting(3), site.setting(4)
    attributes = {
        "iou_threshold": 0.0 if overlap is None else overlap.item(),
        "score_threshold": -np.inf if least is None else least.item(),
    }
    if attributes["iou_threshold"] >= 1:
        corners = constant(np.zeros(corners.shape))  # Nothing is suppressed, and empty boxes never overlap.
    kept, count = site.tensor(Op.NON_MAX_SUPPRESSION, (most,), INT32), site.tensor(Op.SUM, (), INT32)
    site.record(Kernel(Op.NON_MAX_SUPPRESSION, (corners, scores), (kept, count), attributes=attributes))
    return site.reshape(kept, (1, most)), site.reshape(count, (1, 1))


@lowers("NonMaxSuppression", limit=_limit, scaled_inputs=0)
def _non_max_suppression(site: Site) -> None:
    corners, scores = _corners(site), site.operand(1)
    images, classes, boxes = scores.shape
    most = min(site.integers(2)[0], boxes)
    corners_of = [site.reshape(site.slice(corners, {0: range(at, at + 1)}), (boxes, 4)) for at in range(images)]
    found = []
    for image, label in product(range(images), range(classes)):
        own_scores = site.slice(scores, {0: range(image, image + 1), 1: range(label, label + 1)})
        found.append(_suppress(site, corners_of[image], site.reshape(own_scores, (boxes,)), most))
    kept, counts = (site.concat(parts, 0) for parts in zip(*found, strict=True))

    # Each slot that is in use moves up to the next free row. The others pile up in row 0, which is dropped.
    used = site.reshape(site.cast(site.binary(Op.GREATER, counts, np.arange(most)), INT32), (-1,))
    rows = site.binary(Op.MUL, site.add(Op.CUMULATIVE_SUM, (used,), axis=0), used)
    slot_of_row = site.add(Op.CUMULATIVE_SUM, (site.binary(Op.MAXIMUM, used, 1),), axis=0, exclusive=True)
    slot_of_row = site.add(Op.SCATTER_ADD, (site.reshape(rows, (-1, 1)), slot_of_row), (used.size + 1,))
    slots = site.slice(slot_of_row, {0: range(1, used.size + 1)})

    pairs = constant(list(product(range(images), range(classes))), INT32)
    image_and_class = site.gather(pairs, site.binary(Op.DIV, slots, most))
    box = site.gather(site.reshape(kept, (-1, 1)), slots)
    site.define(site.cast(site.concat([image_and_class, box], 1), INT64))
    site.lowered.counts[site.node.outputs[0]] = site.reduce(Op.SUM, counts, (0, 1), keep=False)

"""The edit that makes a span of nodes work on smaller images."""

import math

import numpy as np
import onnx_ir as ir
from onnx.shape_inference import InferenceError

from edgecc.errors import InputError
from edgecc.graph.analysis.positions import keeps_positions
from edgecc.graph.layers import Pair, window_of
from edgecc.graph.marks import origin_of, set_origin
from edgecc.graph.rewrites.inference import infer_node
from edgecc.graph.values import new_constant, new_like, set_constant_input, shape_of
from edgecc.search.choices import Resolution

from .spans import IMAGE_AXES, SLIDING, span_of


class Shrink(ir.passes.InPlacePass):
    """Resize what enters the span, and resize back what leaves it unpooled.

        x -> [ span ] -> y    =>    x -> Resize -> [ span, smaller ] -> Resize -> y

    It raises InputError if the span cannot run at that size.
    """

    def __init__(self, setting: Resolution, *, integer_only: bool = False) -> None:
        super().__init__()
        self._setting, self._integer_only = setting, integer_only

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        edit = _Edit(model, self._setting, self._integer_only)
        for node in list(model.graph):
            if node in edit.inside:
                edit.shrink(node)
            else:
                edit.restore_inputs(node)
        return ir.passes.PassResult(model, modified=True)


class _Edit:
    def __init__(self, model: ir.Model, setting: Resolution, integer_only: bool) -> None:
        self._integer_only = integer_only
        self._graph, self._setting, self._span = model.graph, setting, span_of(model, setting.nodes)
        self.inside = set(self._span.nodes)
        if not all(0 < after <= before for after, before in zip(setting.after, setting.before, strict=True)):
            raise InputError(f"{setting} is no smaller size", "Give a height and a width from 1 to the source's.")
        if setting.before not in (each.grid for each in self._span.pixels.values()):
            raise InputError(f"those nodes read no image to shrink from {setting}", "Plan again for this model.")
        self._smaller: dict[Pair, Pair] = {}
        """By the source's grid. A layer that upsamples must come out at the size of the branch that it joins."""
        self._resized: dict[tuple[ir.Value, Pair], ir.Value] = {}
        # Strided layers count from the corner, so only a resizing that does the same leaves every grid in place.
        self._coordinates = "asymmetric" if keeps_positions(model.graph) else "half_pixel"
        self._grids: dict[ir.Value, Pair] = {}
        """The present grid of each value that has shrunk."""

    def shrink(self, node: ir.Node) -> None:
        pixels = self._span.pixels
        read = {index: value for index, value in enumerate(node.inputs) if value is not None and value in pixels}
        first = next(iter(read.values()))
        grid = self._grids.get(first) or self._smaller_than(pixels[first].grid)
        for index, value in read.items():
            if pixels[value].axes == IMAGE_AXES:
                node.replace_input_with(index, self._at(grid, value, node))
        written = pixels.get(node.outputs[0])
        if written and node.op_type in ("Resize", "Reshape"):
            grid = self._smaller_than(written.grid) if node.op_type == "Resize" else grid
            sizes = list(shape_of(node.outputs[0]))
            sizes[written.axes[0] : written.axes[-1] + 1] = grid if len(written.axes) == 2 else [math.prod(grid)]
            set_constant_input(node, len(node.inputs) - 1, np.array(sizes, np.int64))
        elif node.op_type in SLIDING:
            grid = window_of(node).output_size(grid)
        self._infer(node, grid)
        if written:
            self._smaller.setdefault(written.grid, grid)
            self._grids |= dict.fromkeys(node.outputs, grid)

    def restore_inputs(self, node: ir.Node) -> None:
        for index, value in enumerate(node.inputs):
            if value is not None and value in self._grids:
                node.replace_input_with(index, self._at(self._span.pixels[value].grid, value, node))

    def _infer(self, node: ir.Node, grid: Pair) -> None:
        try:
            if min(grid) >= 1:
                infer_node(node)
                return
        except InferenceError:
            pass  # Two branches have come out at different sizes.
        raise InputError(f"{node.name!r} cannot run with its images shrunk from {self._setting}", "Use a larger size.")

    def _smaller_than(self, grid: Pair) -> Pair:
        sides = zip(grid, self._setting.before, self._setting.after, strict=True)
        height, width = (max(1, round(side * after / before)) for side, before, after in sides)
        return self._smaller.setdefault(grid, (height, width))

    def _at(self, grid: Pair, value: ir.Value, reader: ir.Node) -> ir.Value:
        if shape_of(value)[2:] == grid:
            return value
        if (value, grid) not in self._resized:
            name, shape = f"{value.name}/{grid[0]}x{grid[1]}", (*shape_of(value)[:2], *grid)
            sizes = new_constant(self._graph, f"{name}/sizes", np.array(shape, np.int64))
            attributes = {"mode": "linear", "coordinate_transformation_mode": self._coordinates}
            result = self._resized[value, grid] = new_like(value, name, shape)
            node = ir.node("Resize", [value, None, None, sizes], attributes, outputs=[result], name=name)
            writer = value.producer()
            # It shares the precision of the node inside the span. An input is cheaper to quantize once it is small.
            if self._integer_only or not value.is_graph_input():
                set_origin(node, origin_of(writer if writer is not None and writer in self.inside else reader))
            self._graph.insert_before(reader, node)
        return self._resized[value, grid]

"""The same layer on the same bytes, seen with rows as long as they can be. Both kinds of kernel work along rows."""

from dataclasses import replace

from edgecc.graph.layers import LayerShape, Window


def with_long_rows(shape: LayerShape) -> LayerShape:
    """The weights keep their order too, and need only be reshaped to the new window."""
    window = shape.window
    if window == Window():
        return replace(shape, input_size=(1, shape.positions))
    top, left, bottom, right = window.pads
    if shape.input_size[1] == window.size[1] == 1 and left == right == 0:
        lying = Window(window.size[::-1], window.strides[::-1], window.dilations[::-1], (0, top, 0, bottom))
        return replace(shape, input_size=shape.input_size[::-1], window=lying)
    return shape

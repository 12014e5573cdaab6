"""The models that `host_accuracy` predicts, as blank graphs. Made-up weights and scales cost the same as real ones."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from edgecc.backend import LoadedBackend
from edgecc.cost.blank_builder import BlankBuilder
from edgecc.cost.model import CostModel
from edgecc.cost.retyping import blank_graph, retyped
from edgecc.graph.layers import LayerShape, Window
from edgecc.graph.load import load_source
from edgecc.kernels.graph import Kernel, KernelGraph, Tensor
from edgecc.kernels.ops import BROADCASTING, UNARY, Op
from edgecc.precision import Precision
from tests.support.shared import CORPUS_SHAPES, DATA

from .common import CORPUS, IMAGENET, imagenet_model

Named = Iterator[tuple[tuple[str, str], KernelGraph]]
"""Graphs by their model and form."""

DEVELOPMENT = (
    *("resnet18", "resnet50", "mobilenetv2", "mobilenetv3", "efficientnet", "yolox_nano", "deeplab_v3", "fastestdet"),
    *("super_resolution", "ultraface_rfb320", "mnist", "ppocr_cls", "ppocr_v4_det", "ppocr_v4_rec"),
    *("deit", "pit_ti_224", "edgenext_xx_small", "regnety_002", "mobilenetv4_conv_small", "cs3darknet_focus_s"),
    *("kws_float", "ad_float", "ic_float"),
)
"""Their errors were studied while the features and probes were chosen."""
HELD_OUT = (
    *("yolov5n", "squeezenet_fp16", "style_candy", "basic_pitch", "silero_vad", "dtln_1", "vww_float"),
    *("densenet121", "convnext_atto", "ghostnet_100", "mnasnet_100", "rexnet_100", "repvgg_a0", "resnext26ts"),
    *("hrnet_w18_small", "mobilevit_xxs", "vit_small_patch32_224", "levit_128s"),
)
"""Theirs were not. A model whose error leads to a change moves to the list above."""

# A model, the side of the image that is resized, and the side that it gets.
_SHRUNK = (
    ("resnet18", 224, 183),
    ("resnet18", 56, 43),
    ("mobilenetv2", 224, 199),
    ("mobilenetv2", 28, 21),
    ("mobilenetv3", 224, 141),
    ("mobilenetv3", 112, 85),
)
# Channels, and the side before and after.
_RESIZES = (
    *((3, 224, 135), (3, 224, 201), (3, 640, 416), (3, 640, 576)),
    *((16, 112, 78), (24, 43, 56), (40, 80, 52), (64, 56, 45), (64, 58, 80), (128, 28, 19), (128, 29, 40)),
)


def model_file(name: str) -> Path:
    if name in IMAGENET:
        return imagenet_model(name)
    for folder in CORPUS, DATA / "models", DATA / "models" / "tiny":
        if (path := folder / f"{name}.onnx").exists():
            return path
    from .devices.networks import network_file  # It imports torch.

    return network_file(name, 224)


def models(names: tuple[str, ...], backend: LoadedBackend, cost: CostModel) -> Named:
    """Each in three precisions, and in the forms that the passes leave."""
    for name in names:
        model = load_source(model_file(name), CORPUS_SHAPES.get(name, {})).model
        for precision in (Precision.FP32, Precision.INT8, Precision.INT8_DYNAMIC):
            graph = blank_graph(model, precision, backend)
            yield (name, precision), graph
            if precision is Precision.FP32 and (fastest := _with_winograd(graph, backend, cost)):
                yield (name, f"{precision}, Winograd"), fastest
            if precision is not Precision.INT8_DYNAMIC:
                yield from (((name, f"{precision}, {form}"), each) for form, each in _compressed(name, graph))


def steps() -> Named:
    """What the planner weighs against a saving: a resize, and the way from an input through its first layer."""
    for precision in (Precision.FP32, Precision.INT8):
        for channels, side, resized in _RESIZES:
            builder = BlankBuilder(precision)
            builder.resize(builder.input(1, side, side, channels), (resized, resized))
            yield (f"resize {side} to {resized}, {channels} channels", precision), builder.graph()
        for side, size, channels in (224, 3, 16), (183, 7, 64), (640, 6, 16):
            builder = BlankBuilder(Precision.FP32)
            image = builder.transpose(builder.input(1, 3, side, side), (0, 2, 3, 1))
            yield (f"input of {side}", precision), retyped(builder.graph(), {builder.origin: precision})
            builder.conv(image, channels, (size, size), 2)
            whole = retyped(builder.graph(), dict.fromkeys((builder.origin, ""), precision))
            stem = BlankBuilder.of([kernel for kernel in whole.kernels if kernel.op is not Op.DEQUANTIZE]).graph()
            yield (f"{size}x{size} stem on {side}", precision), stem
            yield (f"{size}x{size} stem on {side}", f"{precision}, spatial"), _factorised(stem, "spatial")


def _with_winograd(graph: KernelGraph, backend: LoadedBackend, cost: CostModel) -> KernelGraph | None:
    fastest = tuple(
        min([kernel, *(replace(kernel, algorithm=name) for name in backend.algorithms(kernel))], key=cost.kernel_ms)
        for kernel in graph.kernels
    )
    is_used = any((kernel.algorithm or "").startswith("winograd") for kernel in fastest)
    return replace(graph, kernels=fastest) if is_used else None


def _compressed(name: str, graph: KernelGraph) -> Iterator[tuple[str, KernelGraph]]:
    if name.startswith("resnet"):
        yield from ((form, _factorised(graph, form)) for form in ("CP", "Tucker", "spatial"))
    yield from ((f"{side} to {to}", _shrunk(graph, side, to)) for own, side, to in _SHRUNK if own == name)


def _factorised(graph: KernelGraph, form: str) -> KernelGraph:
    return replace(graph, kernels=tuple(each for kernel in graph.kernels for each in _factors(kernel, form)))


def _factors(kernel: Kernel, form: str) -> list[Kernel]:
    """A column and then a row; or 1x1, then depthwise (CP) or a narrower window (Tucker), then 1x1."""
    shape = kernel.layer_shape
    if shape is None or kernel.op is not Op.CONV or shape.window.taps == 1:
        return [kernel]
    builder, image, window = BlankBuilder(kernel.precision), kernel.inputs[0], shape.window
    if form == "spatial":
        (height, width), (down, across), (top, left, bottom, right) = window.size, window.strides, window.pads
        rank = min(shape.out_channels * 5 // 8, shape.in_channels * height * 2 // 3)
        column = LayerShape(
            shape.in_channels, rank, shape.input_size, Window((height, 1), (down, 1), pads=(top, 0, bottom, 0))
        )
        row = Window((1, width), (1, across), pads=(0, left, 0, right))
        builder.layer(builder.layer(image, column), LayerShape(rank, shape.out_channels, column.output_size, row))
    elif shape.in_channels < 32:
        return [kernel]
    else:
        rank = shape.out_channels * (7 if form == "CP" else 3) // 8
        middle = LayerShape(rank, rank, shape.input_size, window, rank if form == "CP" else 1)
        builder.conv(builder.layer(builder.conv(image, rank), middle), shape.out_channels)
    return [*builder.kernels[:-1], replace(builder.kernels[-1], outputs=kernel.outputs)]


def _shrunk(graph: KernelGraph, side: int, resized: int) -> KernelGraph:
    """A plain classifier, whose first image of this side is resized before anything reads it."""
    kernels: list[Kernel] = []
    smaller: dict[Tensor, Tensor] = {}
    for kernel in graph.kernels:
        inputs, (output,) = tuple(smaller.get(each, each) for each in kernel.inputs), kernel.outputs
        if inputs != kernel.inputs and kernel.window is not None:
            size = kernel.window.output_size((inputs[0].shape[1], inputs[0].shape[2]))
            smaller[output] = replace(output, shape=(1, *size, output.shape[3]))
        elif inputs != kernel.inputs and kernel.op in BROADCASTING | UNARY:
            smaller[output] = replace(output, shape=np.broadcast_shapes(*(each.shape for each in inputs)))
        kernels.append(replace(kernel, inputs=inputs, outputs=(smaller.get(output, output),)))
        is_read_by_layer = any(each.window and each.inputs[0] is output for each in graph.kernels)
        if not smaller and output.shape[1:3] == (side, side) and is_read_by_layer:
            builder = BlankBuilder(kernel.precision)
            smaller[output] = builder.resize(output, (resized, resized))
            kernels += builder.kernels
    return replace(graph, kernels=tuple(kernels))

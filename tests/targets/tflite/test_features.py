"""The work that is counted follows XNNPACK's choice of kernel."""

import pytest

from edgecc.backend import load_backend
from edgecc.cost.blank_builder import BlankBuilder
from edgecc.cost.caches import POINTER_BYTES
from edgecc.cost.work import work_of
from edgecc.kernels.compose import constant
from edgecc.kernels.ops import Op
from edgecc.precision import Precision

BACKEND = load_backend("tflite")


def work(precision, shape, step):
    builder = BlankBuilder(precision)
    step(builder, builder.input(*shape))
    return work_of(builder.kernels, BACKEND)


@pytest.mark.parametrize(
    ("channels", "size", "wide", "narrow"),
    [(24, 3, 0, 32), (48, 3, 64, 0), (48, 1, 0, 48), (56, 1, 64, 0), (2000, 1, 2016, 0)],
)
def test_a_float_layer_takes_the_narrow_tile_where_xnnpack_does(channels, size, wide, narrow):
    found = work(Precision.FP32, (1, 10, 10, 8), lambda builder, x: builder.conv(x, channels, (size, size)))
    steps = 10 * 10 * 8 * size**2
    assert (found["fp32.extra_wide_tile_macs"], found["fp32.extra_narrow_tile_macs"]) == (wide * steps, narrow * steps)


def test_a_dynamic_layer_finds_a_range_for_each_row_unless_it_is_grouped_or_has_a_window():
    def ranges(*layer):
        found = work(Precision.INT8_DYNAMIC, (1, 10, 10, 32), lambda builder, x: builder.conv(x, 32, *layer))
        return found["int8-dynamic.input_rows"]

    assert (ranges(), ranges((3, 3)), ranges((1, 1), 1, 2)) == (100, 1, 1)


@pytest.mark.parametrize(("precision", "channels", "tails"), [("fp32", 3, 1), ("fp32", 12, 0), ("int8", 12, 1)])
def test_a_resize_pays_for_channels_off_its_vector(precision, channels, tails):
    found = work(Precision(precision), (1, 20, 20, channels), lambda builder, x: builder.resize(x, (13, 13)))
    assert found[f"{precision}.extra_resized_tails"] == tails * 13 * 13


def test_a_transpose_costs_the_same_however_its_axes_are_split():
    whole = work(Precision.INT8, (600, 2), lambda builder, x: builder.transpose(x, (1, 0)))
    split = work(Precision.INT8, (5, 5, 1, 24, 2), lambda builder, x: builder.transpose(x, (4, 0, 2, 1, 3)))
    assert split == whole and whole["shared.extra_transposed_bytes_planes"] == 1


def test_int8_arithmetic_with_one_constant_is_a_look_up():
    def scaled_by(values):
        return work(Precision.INT8, (1, 8, 8, 6), lambda b, x: b.add(Op.MUL, (x, constant(values, x.encoding))))

    assert "int8.elementwise" not in scaled_by([2]) and scaled_by([2])["shared.looked_up"] == 8 * 8 * 6
    assert "shared.looked_up" not in scaled_by(range(6))


def test_a_layer_waits_for_its_pointers_only_if_it_reads_them_again():
    def waited(channels):
        return work(Precision.INT8, (1, 64, 64, 3), lambda b, x: b.conv(x, channels, (7, 7), 2))[POINTER_BYTES]

    assert 0 == waited(16) < waited(32) < waited(64)

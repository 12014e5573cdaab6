import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from edgecc.kernels.compose import Composer, constant
from edgecc.kernels.graph import Tensor
from edgecc.kernels.ops import Op
from edgecc.kernels.views import CHANNELS_LAST, View, materialise
from edgecc.precision import Precision

SHAPES = [(24, 6), (6, 24), (2, 3, 4, 6), (4, 6, 6), (1, 2, 2, 6, 6), (144,), (12, 1, 12), (9, 16)]


@given(st.data())
def test_any_chain_of_reshapes_and_transposes_equals_numpys(data):
    composer, expected = Composer("", Precision.FP32), np.arange(144, dtype=np.float32)
    view = View.of(constant(expected))
    for shape in data.draw(st.lists(st.sampled_from(SHAPES), min_size=1, max_size=4)):
        permutation = data.draw(st.permutations(range(len(shape))))
        view = view.reshaped(shape)
        view = view.transposed(permutation) or View.of(materialise(view, composer)).transposed(permutation)
        expected = expected.reshape(shape).transpose(permutation)
    np.testing.assert_array_equal(materialise(view, composer).data, expected)


def test_a_channel_shuffle_is_one_transpose_of_three_axes():
    composer = Composer("", Precision.FP32)
    view = View.of(Tensor("x", (1, 4, 4, 8), np.dtype(np.float32)), CHANNELS_LAST)
    view = view.reshaped((1, 2, 4, 4, 4)).transposed((0, 2, 1, 3, 4)).reshaped((1, 8, 4, 4))
    materialise(view.transposed(CHANNELS_LAST), composer)
    assert [each.inputs[0].shape for each in composer.kernels if each.op is Op.TRANSPOSE] == [(16, 2, 4)]


def test_axes_of_size_one_stay_where_the_tensor_has_them():
    assert View.of(Tensor("x", (1, 1, 1, 8), np.dtype(np.float32)), CHANNELS_LAST).order == CHANNELS_LAST

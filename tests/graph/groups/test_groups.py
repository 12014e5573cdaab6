import pytest

from tests.support.groups import checked_groups
from tests.support.networks import Network


@pytest.fixture
def net():
    return Network()


def test_a_residual_sum_ties_the_layers_that_write_it(net):
    stream = net.layer("x", 8, "stem")
    summed = net.op("Add", stream, net.conv(net.layer(stream, 6, "inner", size=3), 8))
    assert checked_groups(net.model(net.conv(summed, 2))) == {"stem": 8, "inner": 6}


def test_a_value_concatenated_with_itself_loses_both_copies(net):
    first = net.layer("x", 6, "first")
    model = net.model(net.conv(net.concat(first, "x", first, net.layer("x", 5, "second")), 2))
    assert checked_groups(model) == {"first": 6, "second": 5}


def test_a_residual_on_one_half_of_a_split_ties_only_that_half(net):
    left, right = net.split(net.layer("x", 10, "wide"), 4)
    joined = net.concat(left, net.op("Add", right, net.conv(right, 6, size=3)))
    assert checked_groups(net.model(net.conv(joined, 2))) == {"wide": 4, "wide#2": 6}


def test_overlapping_slices_move_their_bounds(net):
    wide = net.layer("x", 12, "wide")
    parts = [net.op("Slice", wide, [start], [end], [1], channels=8) for start, end in ((0, -4), (4, 99))]
    assert checked_groups(net.model(*(net.conv(part, 2) for part in parts))) == {"wide": 4, "wide#2": 4, "wide#3": 4}


def test_a_one_output_convolution_is_not_depthwise(net):
    features = net.layer("x", 8, "features")
    gated = net.op("Mul", features, net.op("Sigmoid", net.conv(features, 1, size=3)))
    assert checked_groups(net.model(net.conv(gated, 1))) == {"features": 8}


def test_an_inverted_residual_with_squeeze_excite_has_one_wide_group(net):
    depthwise = net.layer(net.layer("x", 8, "expand"), 16, size=3, groups=8)
    assert checked_groups(net.model(net.conv(net.squeeze_excite(depthwise, "squeeze"), 2))) == {
        "expand": 8,
        "squeeze": 4,
    }


def test_each_group_of_a_convolution_loses_the_same_places(net):
    grouped = net.layer(net.layer("x", 12, "before"), 15, "grouped", size=3, groups=3)
    assert checked_groups(net.model(net.conv(grouped, 2))) == {"before": 4, "grouped": 5}


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [0, 2, 3, 1]])
def test_flattening_carries_channels_into_a_dense_layer(net, order):
    flat = net.op("Flatten", net.op(f"Transpose<perm={order}>", net.layer("x", 6, "features")))
    assert checked_groups(net.model(net.dense(flat, 216, 3))) == {"features": 6}


def test_channels_pass_through_spatial_operators_and_cut_their_constants(net):
    value = net.op("PRelu", net.conv("x", 6, "features"), net.normal(6, 1, 1))
    value = net.op(
        "MaxPool<kernel_shape=[2,2], strides=[2,2]>", net.op("Mul", net.normal(1, 6, 6, 6), value, channels=6)
    )
    value = net.op('Resize<mode="linear">', value, "", "", [1, 6, 6, 6])
    value = net.op('Pad<mode="reflect">', net.op("Add", value, net.normal(6)), [0, 0, 1, 1, 0, 0, 1, 1])
    value = net.op("Pad", net.op("Softmax<axis=3>", value), [0, 1, 0, 0, 0, 2, 0, 0], channels=9)
    assert checked_groups(net.model(net.conv(value, 2))) == {"features": 6}


def test_a_transposed_convolution_loses_outputs_but_not_inputs(net):
    up = net.op("ConvTranspose", net.layer("x", 6), net.normal(6, 5, 2, 2), net.normal(5), name="up", channels=5)
    assert checked_groups(net.model(net.conv(net.op("Relu", up), 2))) == {"up": 5}


def test_layers_that_share_a_weight_are_cut_apart(net):
    shared = net.normal(6, 6, 1, 1)
    value = net.layer(net.layer(net.layer("x", 6, "stem"), 6, "once", weight=shared), 6, "twice", weight=shared)
    assert checked_groups(net.model(net.conv(value, 2))) == {"stem": 6, "once": 6, "twice": 6}


def shuffled(net, x):
    swapped = net.op("Transpose<perm=[0,2,1,3,4]>", net.op("Reshape", x, [1, 2, -1, 6, 6]))
    return net.op("Reshape", swapped, [1, -1, 6, 6])


@pytest.mark.parametrize(
    "unknown",
    [
        shuffled,
        lambda net, x: net.op("DepthToSpace<blocksize=2>", x, channels=2),
        lambda net, x: net.op("Softmax<axis=1>", x),
        lambda net, x: net.op("LayerNormalization<axis=1>", x, net.normal(8, 6, 6), net.normal(8, 6, 6)),
        lambda net, x: net.op("Sub", x, net.op("ReduceMax", x, [1])),
        lambda net, x: net.op("Slice", x, [0], [8], [1], [2], channels=4),
        lambda net, x: net.op("Gather<axis=1>", x, [5, 0, 3] * 9, channels=27),
        lambda net, x: net.op("Transpose<perm=[0,2,1,3]>", x, channels=6),
    ],
)
def test_an_operator_that_mixes_or_moves_channels_freezes_them(net, unknown):
    after = net.layer(unknown(net, net.layer("x", 8)), 5, "after")
    assert checked_groups(net.model(net.conv(after, 2))) == {"after": 5}


def test_inputs_outputs_and_kept_nodes_are_frozen(net):
    exposed = net.layer(net.op("Add", "x", net.layer("x", 3)), 6)
    free = net.layer(net.layer(net.layer(exposed, 6), 6, "kept"), 6, "free")
    assert checked_groups(net.model(exposed, net.conv(free, 2)), frozen={"kept"}) == {"free": 6}


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("heads", [2, 3, 4])
def test_a_transformer_has_its_heads_and_its_feed_forward_width(fused, heads):
    net = Network((1, 5, 24))
    assert list(checked_groups(net.model(net.encoder("x", 5, 24, heads, fused))).values()) == [heads, 48]


def grow(net, values):
    """One more value, made at random from the earlier ones."""
    x, other = values[-1], values[net.random.integers(len(values))]
    width = net.channels[x]
    cut = int(net.random.integers(1, max(width, 2)))
    halves = 2 - width % 2
    makers = [
        lambda: net.layer(x, int(net.random.choice([1, 4, 6, 8])), size=3),
        lambda: net.layer(x, 8, groups=halves),
        lambda: net.layer(x, width * int(net.random.integers(1, 3)), size=3, groups=width),
        lambda: net.op("Add", x, net.layer(other, width)),
        lambda: net.op("Max", net.layer(x, net.channels[other]), other),
        lambda: net.concat(other, x),
        lambda: net.concat(*reversed(net.split(x, cut))) if width > 1 else x,
        lambda: net.op("Sub", *net.split(x, width // 2)) if halves == 2 else x,
        lambda: net.op("Slice", x, [cut - 1], [width], [1], channels=width - cut + 1),
        lambda: net.squeeze_excite(x),
        lambda: net.op("PRelu", x, net.normal(width, 1, 1)),
        lambda: net.op("Reshape", net.op("Tanh", net.op("Reshape", x, [width, 36])), [1, width, 6, 6]),
        lambda: net.op("Tile", x, [1, 2, 1, 1], channels=2 * width),
        lambda: shuffled(net, x) if halves == 2 else x,
    ]
    return makers[net.random.integers(len(makers))]()


def test_removing_unread_units_from_random_graphs_changes_nothing():
    groups = 0
    for seed in range(40):
        net = Network(seed=seed)
        values = [net.layer("x", 8)]
        for _ in range(7):
            values.append(grow(net, values))
        groups += len(checked_groups(net.model(net.conv(values[-1], 3)), seed))
    assert groups > 60

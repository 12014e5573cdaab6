"""A small graph with every kind of kernel that the DSP and Helium paths have."""

from edgecc.graph.layers import Window
from edgecc.kernels.graph import KernelGraph
from edgecc.kernels.ops import Op
from tests.targets.cortex_m.layers import Net, same


def one_of_each() -> KernelGraph:
    net = Net(7)
    image = net.conv(net.input(1, 9, 7, 3), 22, same(3))
    net.combined(Op.ADD, image, net.conv(net.conv(image, 22, same(3), groups=22), 22))
    small = net.conv(image, 22, same(5, stride=2), groups=22)
    net.combined(Op.MUL, small, net.pool(Op.AVERAGE_POOL, small, Window((5, 4))))
    net.pool(Op.MAX_POOL, image, same(3, stride=2))
    net.dense(net.input(3, 400), 6)
    net.dense(net.input(1, 400), 11)
    return net.graph()

"""Small networks with seeded weights, built a layer at a time."""

import numpy as np

from tests.support.graphs import normalised


class Network:
    """Each method adds nodes and returns the name of their result. A node has the name of its first output."""

    def __init__(self, shape=(1, 3, 6, 6), seed=0):
        self.random = np.random.default_rng(seed)
        self.input = f"float{list(shape)} x"
        self.channels = {"x": shape[1]}
        self.weights = {}
        self.lines = []

    def constant(self, array):
        name = f"constant{len(self.weights)}"
        self.weights[name] = np.asarray(array)
        return name

    def normal(self, *shape, scale=1.0):
        return self.constant(self.random.normal(scale=scale, size=shape))

    def op(self, op, *inputs, name=None, channels=None):
        """Inputs that are not names become constants."""
        name = name or f"value{len(self.lines)}"
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        self.lines.append(f"[{name.split(',')[0]}] {name} = {op}({', '.join(names)})")
        self.channels[name] = channels or self.channels.get(names[0])
        return name

    def conv(self, x, channels, name=None, size=1, groups=1, scale=1.0, weight=None):
        depth = self.channels[x] // groups
        weight = weight or self.normal(channels, depth, size, size, scale=scale / size / depth**0.5)
        op = f"Conv<group={groups}, pads={[size // 2] * 4}>"
        return self.op(op, x, weight, self.normal(channels, scale=scale / 4), name=name, channels=channels)

    def layer(self, x, channels, name=None, **options):
        return self.op("Relu", self.conv(x, channels, name, **options))

    def dense(self, x, inputs, outputs, name=None, scale=1.0):
        product = self.op("MatMul", x, self.normal(inputs, outputs, scale=scale / inputs**0.5), name=name)
        return self.op("Add", product, self.normal(outputs, scale=scale / 4))

    def concat(self, *parts):
        return self.op("Concat<axis=1>", *parts, channels=sum(self.channels[part] for part in parts))

    def split(self, x, first):
        sizes = {f"left{len(self.lines)}": first, f"right{len(self.lines)}": self.channels[x] - first}
        self.op("Split<axis=1>", x, list(sizes.values()), name=",".join(sizes))
        self.channels |= sizes
        return list(sizes)

    def squeeze_excite(self, x, name=None):
        squeezed = self.layer(self.op("GlobalAveragePool", x), 4, name)
        return self.op("Mul", x, self.op("Sigmoid", self.conv(squeezed, self.channels[x])))

    def encoder(self, x, tokens, width, heads, fused, scale=1.0):
        """A transformer block that normalises first, on [1, tokens, width]."""
        size = width // heads
        normed = self.op("LayerNormalization", x, self.normal(width), self.normal(width))
        if fused:
            stacked = self.op("Reshape", self.dense(normed, width, 3 * width), [1, tokens, 3, heads, size])
            stacked = self.op("Transpose<perm=[2,0,3,1,4]>", stacked)
            query, key, value = (self.op("Gather<axis=0>", stacked, index) for index in range(3))
        else:
            split = (self.op("Reshape", self.dense(normed, width, width), [1, tokens, heads, size]) for _ in range(3))
            query, key, value = (self.op("Transpose<perm=[0,2,1,3]>", each) for each in split)
        scores = self.op("MatMul", query, self.op("Transpose<perm=[0,1,3,2]>", key))
        scores = self.op("Add", self.op("Mul", scores, size**-0.5), self.normal(heads, tokens, tokens))
        mixed = self.op("Transpose<perm=[0,2,1,3]>", self.op("MatMul", self.op("Softmax", scores), value))
        x = self.op("Add", x, self.dense(self.op("Reshape", mixed, [1, tokens, width]), width, width, scale=scale))
        normed = self.op("LayerNormalization", x, self.normal(width), self.normal(width))
        hidden = self.op("Gelu", self.dense(normed, width, 2 * width))
        return self.op("Add", x, self.dense(hidden, 2 * width, width, scale=scale))

    def model(self, *outputs):
        return normalised(f"g ({self.input}) => ({', '.join(outputs)}) {{ {' '.join(self.lines)} }}", **self.weights)

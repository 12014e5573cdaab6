"""One merge, in ONNX operators with static shapes: the bipartite soft matching of Token Merging (Bolya et al., 2023).

    protected | a b a b a b a b    =>    protected | the a's that stay | the b's, each with the a's that joined it

Every a finds the b that is most like it, and those that have the least to lose by it join theirs. Unlike the paper,
this compares the tokens and not their keys, weighs each loss by what the token matters, and keeps the tokens' length.
Each of the three does less damage.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgecc.graph.marks import set_matching
from edgecc.graph.rewrites.tensor import Tensor, concat

_LEAST_SQUARE = 1e-12


def capacity(free: int) -> int:
    """How many of these unprotected tokens one merge can take away."""
    return free // 2


@dataclass(frozen=True)
class Merge:
    tokens: Tensor
    """[tokens, width], the protected ones first."""
    sizes: Tensor
    """[tokens, 1]: how many of the source's each stands for."""
    places: Tensor
    """For each token that went in, the one that now holds it."""


def merge(tokens: Tensor, sizes: Tensor, importance: Tensor, protected: Sequence[int], count: int) -> Merge:
    """`sizes` and `importance` are columns."""
    apart = np.array(protected, np.int64)
    free = np.setdiff1d(np.arange(tokens.shape[0]), apart)
    a, b = free[0::2], free[1::2]
    (a_tokens, b_tokens), (a_sizes, b_sizes) = ((each.take(0, a), each.take(0, b)) for each in (tokens, sizes))
    a_lengths, b_lengths = _lengths(a_tokens), _lengths(b_tokens)

    likeness = a_tokens.op("MatMul", b_tokens.transpose(1, 0)) / b_lengths.reshape(1, -1)
    losses = (1 - likeness.reduce("ReduceMax", [1]) / a_lengths) * importance.take(0, a)
    order, staying = _descending(losses.reshape(-1)), len(a) - count
    stayers, joiners = order.slice(0, 0, staying), order.slice(0, staying, len(a))
    # Back in their own order, so that a near tie between two that stay cannot change the next merge's a's and b's.
    stayers = _rows(stayers, _ascending(stayers)) if staying > 1 else stayers
    partners = _rows(_marked(likeness.op("ArgMax", axis=1, keepdims=0)), joiners)

    # A product sums them, since onnxruntime's ScatterND has a race where two updates share a row.
    weights = _one_hot(partners, len(b)) * _rows(a_sizes, joiners).reshape(1, -1)
    b_totals = b_sizes + weights.reduce("ReduceSum", [1])
    sums = b_tokens * b_sizes + weights.op("MatMul", _rows(a_tokens, joiners))
    lengths = (b_lengths * b_sizes + weights.op("MatMul", _rows(a_lengths, joiners))) / b_totals
    means = sums * (lengths / _lengths(sums))

    def gathered(whole: Tensor, of_a: Tensor, of_b: Tensor) -> Tensor:
        return concat([whole.take(0, apart), _rows(of_a, stayers), of_b], 0)

    firsts, a_places, b_places = np.split(np.arange(tokens.shape[0] - count), [len(apart), len(apart) + staying])
    constant = tokens.build.integers
    ranks = _ascending(concat([stayers, joiners], 0))
    a_moves = _rows(concat([constant(a_places), _rows(constant(b_places), partners)], 0), ranks)
    places = concat([constant(firsts), a_moves, constant(b_places)], 0).take(0, np.argsort([*apart, *a, *b]))
    return Merge(gathered(tokens, a_tokens, means), gathered(sizes, a_sizes, b_totals), places)


def _lengths(rows: Tensor) -> Tensor:
    return ((rows * rows).reduce("ReduceSum", [1]) + _LEAST_SQUARE).op("Sqrt")


def _rows(table: Tensor, indices: Tensor) -> Tensor:
    return table.op("Gather", indices, axis=0)


def _descending(numbers: Tensor) -> Tensor:
    """Their positions, from the largest's on."""
    return _marked(numbers.build.emit("TopK", [numbers, numbers.build.integers([numbers.size])], 2, axis=0)[1])


def _ascending(indices: Tensor) -> Tensor:
    """As floats, which every runtime can sort."""
    return _descending(-indices.cast(np.float32))


def _marked(decided: Tensor) -> Tensor:
    if node := decided.value.producer():
        set_matching(node)
    return decided


def _one_hot(indices: Tensor, depth: int) -> Tensor:
    """[depth, indices], by arithmetic, for which runtimes have quicker kernels than for comparing and casting."""
    distances = (indices.cast(np.float32).reshape(1, -1) - np.arange(depth)[:, None]).op("Abs")
    return (1 - distances).op("Relu")

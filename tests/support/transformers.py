"""Small transformers, and merging their tokens."""

import numpy as np

from edgecc.graph.pass_manager import ScheduledPass, run_passes
from edgecc.graph.passes import Pass
from edgecc.search.choices import Choice, Kind, Merging, Variable
from edgecc_passes.tokens import MergeTokens
from tests.support.graphs import normalised, seeded_weights
from tests.support.studies import study_of

PATCHES, WIDTH, HEADS = 32, 32, 2
ENDINGS = {
    "class": "c = Gather<axis=1>(last, zero)  y = MatMul(c, head)",
    "mean": "c = ReduceMean<keepdims=0>(last, along)  y = MatMul(c, head)",
    "sum": "y = ReduceSum(last, along)",
    "max": "y = ReduceMax(last, along)",
    "all": "y = Identity(last)",
    "long skip": "y = Add(last, x1)",
    "class and mean": """c = Gather<axis=1>(last, zero)  rest = Slice(last, along, end, along)
        mean = ReduceMean<keepdims=0>(rest, along)  y = Concat<axis=1>(c, mean)""",
    "patches": "y = Slice(last, along, end, along)",
}


def transformer(ending="class", *, blocks=3, learned=1, scores="Identity({})", post_norm=False, batch=1):
    """Its blocks' attention ends at `join0` and so on. `scores` may use `causal`, `bias` and `gain`."""
    tokens, depth = PATCHES + learned, WIDTH // HEADS
    weights = {"head": seeded_weights(WIDTH, 8), "first": 4 * seeded_weights(batch, learned, WIDTH)}
    lines = ["x0 = Concat<axis=1>(first, x)" if learned else "x0 = Identity(x)"]
    for at in range(blocks):
        norm = "LayerNormalization({}, ones, zeros)"
        before, after = ("Identity({})", norm) if post_norm else (norm, "Identity({})")
        lines.append(f"n{at} = {before.format(f'x{at}')}")
        for part, order in ("q", "1,3"), ("k", "3,1"), ("v", "1,3"):
            lines.append(f"{part}f{at} = MatMul(n{at}, w{part}{at})  {part}h{at} = Reshape({part}f{at}, apart)")
            lines.append(f"{part}{at} = Transpose<perm=[0,2,{order}]>({part}h{at})")
        lines.append(
            f"""s{at} = MatMul(q{at}, k{at})  b{at} = {scores.format(f"s{at}")}  p{at} = Softmax(b{at})
            a{at} = MatMul(p{at}, v{at})  t{at} = Transpose<perm=[0,2,1,3]>(a{at})  j{at} = Reshape(t{at}, whole)
            o{at} = MatMul(j{at}, wo{at})  [join{at}] r{at} = Add(x{at}, o{at})  h{at} = {after.format(f"r{at}")}
            m{at} = {before.format(f"h{at}")}  u{at} = MatMul(m{at}, wu{at})  e{at} = Gelu(u{at})
            d{at} = MatMul(e{at}, wd{at})  z{at} = Add(h{at}, d{at})  x{at + 1} = {after.format(f"z{at}")}"""
        )
        weights |= {f"w{x}{at}": seeded_weights(WIDTH, WIDTH, seed=9 * at + n) / 2 for n, x in enumerate("qkvoud")}
    lines += [f"last = LayerNormalization(x{blocks}, ones, zeros)", ENDINGS[ending]]
    return normalised(
        f"g (float[{batch},{PATCHES},{WIDTH}] x) => (y) {{ {' '.join(lines)} }}",
        **weights,
        ones=np.ones(WIDTH),
        zeros=np.zeros(WIDTH),
        apart=[batch, tokens, HEADS, depth],
        whole=[batch, tokens, WIDTH],
        zero=0,
        along=[1],
        end=[tokens],
        causal=np.triu(np.full((tokens, tokens), -1e4), 1),
        bias=seeded_weights(HEADS, tokens, tokens),
        gain=np.arange(1.0, HEADS + 1).reshape(-1, 1, 1),
    )


def repeated_patches(seed=0):
    """Runs of 1 to 8 equal patches, of which 12 can be merged and then 4 more at no loss."""
    runs = [8, 1, 1, 8, 2, 1, 1, 8, 1, 1]
    patches = np.random.default_rng(seed).standard_normal((1, len(runs), WIDTH), np.float32)
    return {"x": np.repeat(patches, runs, axis=1)}


def merged(source, *counts, clone=None, tokens=None):
    """`clone` is the source after other passes. Nothing has been proposed, as with a saved plan."""
    tokens = tokens or source.graph.node("join0").outputs[0].shape[-2]
    setting = Merging(tuple((f"join{at}", count) for at, count in enumerate(counts) if count), tokens)
    rewrite = MergeTokens(study_of(source, 1)).rewrite([Choice(Variable(Kind.TOKENS, "tokens"), "tokens", setting, 0)])
    return run_passes(clone or source, ScheduledPass(Pass.TOKENS, rewrite))

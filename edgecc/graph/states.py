"""The state of a streaming model: inputs that are fed the outputs of the run before.

With integer inputs and outputs, the app copies those bytes across, so each pair must share one scale.
"""

from collections.abc import Sequence
from difflib import SequenceMatcher

import onnx_ir as ir

from ..errors import InputError
from .values import name_of

_FOLLOWING = "next_state"


def mark_states(graph: ir.Graph, stated: Sequence[tuple[str, str]] | None) -> None:
    """`stated` holds the names of each input and its output. With None they are found."""
    inputs, outputs = ({name_of(value): value for value in side} for side in (graph.inputs, graph.outputs))
    for state, following in _found(graph) if stated is None else stated:
        if state not in inputs or following not in outputs or inputs[state].shape != outputs[following].shape:
            raise InputError(
                f"--state {state}={following} is not an input and an output of one shape",
                f"The inputs are {list(inputs)}, and the outputs {list(outputs)}.",
            )
        inputs[state].meta[_FOLLOWING] = following


def states_of(graph: ir.Graph) -> list[tuple[ir.Value, ir.Value]]:
    outputs = {value.name: value for value in graph.outputs}
    return [(value, outputs[value.meta[_FOLLOWING]]) for value in graph.inputs if value.meta.get(_FOLLOWING) in outputs]


def _found(graph: ir.Graph) -> list[tuple[str, str]]:
    """Outputs that have the shape of an input on which they depend. Like names pair first, then from the end.

    One input is always left for the data, so that an autoencoder has no state.
    """
    sources: dict[ir.Value | None, set[ir.Value]] = {value: {value} for value in graph.inputs}
    for node in graph:
        sources |= dict.fromkeys(node.outputs, set().union(*(sources.get(each, ()) for each in node.inputs)))
    candidates = [
        (name_of(state), name_of(following))
        for state in reversed(graph.inputs)
        for following in reversed(graph.outputs)
        if (state.shape, state.dtype) == (following.shape, following.dtype) and state in sources.get(following, ())
    ]
    pairs: dict[str, str] = {}
    for state, following in sorted(candidates, key=lambda names: -_likeness(*names)):
        if state not in pairs and following not in pairs.values() and len(pairs) < len(graph.inputs) - 1:
            pairs[state] = following
    return list(pairs.items())


def _likeness(state: str, following: str) -> float:
    """The words for the two sides say nothing about which state is meant."""
    for word in ("input", "output", "in", "out"):
        state, following = (name.lower().replace(word, "") for name in (state, following))
    return SequenceMatcher(None, state, following).ratio() if state and following else 0.0

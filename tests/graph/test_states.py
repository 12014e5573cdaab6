import pytest

from edgecc.graph.states import mark_states, states_of
from tests.support.graphs import normalised


def pairs(inputs: str, outputs: str, stated=None) -> dict[str, str]:
    """In a graph whose every output depends on every input, all of one shape."""
    ports = (", ".join(f"float[1,4] {name}" for name in side.split()) for side in (inputs, outputs))
    body = "\n".join(
        f"{name} = {op}(total)" for name, op in zip(outputs.split(), ("Tanh", "Relu", "Abs"), strict=False)
    )
    model = normalised("g ({}) => ({})".format(*ports) + f"{{ total = Sum({inputs.replace(' ', ',')})\n{body} }}")
    mark_states(model.graph, stated)
    return {state.name: following.name for state, following in states_of(model.graph)}


@pytest.mark.parametrize(
    ("inputs", "outputs", "expected"),
    [
        ("x", "y", {}),
        ("x h0 c0", "y cn hn", {"h0": "hn", "c0": "cn"}),
        ("state audio", "new_state scores", {"state": "new_state"}),
        ("input h", "output next", {"h": "next"}),
        ("a b c", "p q r", {"b": "q", "c": "r"}),
    ],
)
def test_states_pair_by_name_and_then_from_the_end(inputs, outputs, expected):
    assert pairs(inputs, outputs) == expected


def test_stated_pairs_replace_the_found_ones():
    assert pairs("x h", "y hn", [("x", "hn")]) == {"x": "hn"}
    assert pairs("x h", "y hn", []) == {}

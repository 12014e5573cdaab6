"""What a set of choices does to each node of the source, in shapes alone."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from ..graph.layers import LayerShape
from ..precision import Precision
from .choices import Algorithm, Choice, Drop, Form, Merging, Region, Resolution, Sparse, Variable, Width

Chosen = Mapping[Variable, Choice]


@dataclass(frozen=True)
class Effect:
    """The fate of one node."""

    dropped: bool = False
    lost_inputs: int = 0
    lost_outputs: int = 0
    lost_share: float = 0.0
    """Of the work of a node that is not a layer."""
    form: Form | None = None
    precision: Precision = Precision.FP32
    algorithm: str | None = None

    @property
    def sparsity(self) -> float:
        return self.form.share if isinstance(self.form, Sparse) else 0.0

    def narrowed(self, shape: LayerShape) -> LayerShape:
        in_channels = shape.in_channels - self.lost_inputs
        groups = in_channels if shape.depthwise else shape.groups
        return replace(
            shape, in_channels=in_channels, out_channels=shape.out_channels - self.lost_outputs, groups=groups
        )


def nodes_of(choice: Choice) -> frozenset[str]:
    """The nodes that a choice changes."""
    match choice.setting:
        case Drop(nodes) | Region(_, nodes):
            return nodes
        case Width(cuts=cuts, others=others):
            return frozenset([*(cut.layer for cut in cuts), *(name for name, _ in others)])
        case Resolution() | Merging():
            return frozenset()  # They are in the graph that is priced.
        case _:
            return frozenset([choice.variable.name])


class Effects:
    """An index from nodes to the variables that can change them."""

    def __init__(self, choices: Iterable[Choice]) -> None:
        variables: defaultdict[str, set[Variable]] = defaultdict(set)
        for choice in choices:
            for node in nodes_of(choice):
                variables[node].add(choice.variable)
        self._variables = {node: tuple(sorted(found)) for node, found in variables.items()}

    def variables_of(self, node: str) -> tuple[Variable, ...]:
        return self._variables.get(node, ())

    def on(self, node: str, chosen: Chosen) -> Effect:
        lost_inputs, lost_outputs, lost_share = 0, 0, 0.0
        form, precision, algorithm = None, Precision.FP32, None
        for choice in filter(None, map(chosen.get, self.variables_of(node))):
            match choice.setting:
                case Drop(nodes):
                    if node in nodes:
                        return Effect(dropped=True)
                case Width(cuts=cuts, others=others):
                    lost_inputs += sum(cut.inputs for cut in cuts if cut.layer == node)
                    lost_outputs += sum(cut.outputs for cut in cuts if cut.layer == node)
                    lost_share += sum(share for name, share in others if name == node)
                case Region(nodes=nodes) as region:
                    precision = region.precision if node in nodes else precision
                case Algorithm(name):
                    algorithm = name
                case Resolution() | Merging():
                    pass
                case other:
                    form = other
        return Effect(False, lost_inputs, lost_outputs, min(lost_share, 1.0), form, precision, algorithm)

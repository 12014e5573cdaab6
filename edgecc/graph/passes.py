"""The pass list: everything that a compilation does to a model, in order, and what each pass may count on.

Every pass also ensures the normal form (`verifier.py`), and all but the first require it. A compilation runs those
that its plan calls for, through `pass_manager.run_passes`. A dry run takes the same passes with seeded weights, and
leaves out those that only improve weights.
"""

from collections.abc import Callable
from enum import Enum
from typing import NamedTuple

import onnx_ir as ir

from ..precision import Precision
from .marks import precision_of
from .ports import ports_of


class Invariant(NamedTuple):
    text: str
    holds: Callable[[ir.Model, ir.Model], bool]
    """Given the model before and after the pass. A precondition is given the model before it, twice."""


class Contract(NamedTuple):
    title: str
    requires: tuple[Invariant, ...]
    ensures: tuple[Invariant, ...]


def _ports(model: ir.Model) -> object:
    return ports_of(model.graph.inputs), ports_of(model.graph.outputs)


def _nodes(model: ir.Model) -> object:
    return [(node.name, node.op_type, [value.shape for value in node.outputs]) for node in model.graph]


FLOAT = Invariant("every node is in fp32", lambda _, new: all(precision_of(x) is Precision.FP32 for x in new.graph))
SAME_PORTS = Invariant("the inputs and outputs are unchanged", lambda old, new: _ports(old) == _ports(new))
SAME_NODES = Invariant("the nodes and their shapes are unchanged", lambda old, new: _nodes(old) == _nodes(new))


class Pass(Enum):
    # Once, as the source is loaded: graph/normalise.py, graph/half.py
    NORMALISE = Contract("normalise", requires=(), ensures=())
    FP16_RESCALING = Contract("fp16 rescaling", requires=(FLOAT,), ensures=(FLOAT, SAME_PORTS))

    # For each plan, its structure and the recovery from it: driver/building.py
    BLOCKS = Contract("blocks", requires=(FLOAT,), ensures=(FLOAT, SAME_PORTS))
    WIDTHS = Contract("widths", requires=(FLOAT,), ensures=(FLOAT, SAME_PORTS))
    RESOLUTION = Contract("resolution", requires=(FLOAT,), ensures=(FLOAT, SAME_PORTS))
    FORMS = Contract("forms and refit", requires=(FLOAT,), ensures=(FLOAT, SAME_PORTS))
    TOKENS = Contract("token merging", requires=(FLOAT,), ensures=(FLOAT, SAME_PORTS))
    DISTILLATION = Contract("distillation", requires=(FLOAT,), ensures=(FLOAT, SAME_NODES))
    PRUNING_ROUNDS = Contract("pruning rounds", requires=(FLOAT,), ensures=(FLOAT, SAME_PORTS))
    TRAINING = Contract("training", requires=(FLOAT,), ensures=(FLOAT, SAME_NODES))

    # Then its precisions and algorithms: driver/building.py
    BINARY_TRAINING = Contract("binary training", requires=(FLOAT,), ensures=(SAME_PORTS,))
    QUANTIZATION = Contract("quantization", requires=(), ensures=(SAME_PORTS,))
    QAT = Contract("quantization-aware training", requires=(), ensures=(SAME_NODES,))
    ALGORITHMS = Contract("algorithms", requires=(), ensures=(SAME_NODES,))

    # For --download-size: download/tuning.py, driver/download_size.py
    RETRAINING = Contract("retraining for download", requires=(), ensures=(SAME_NODES,))
    WEIGHT_SHARING = Contract("weight sharing", requires=(), ensures=(SAME_NODES,))

    # For each artifact: interface/options.py
    INTERFACE = Contract("interface options", requires=(), ensures=())

    @property
    def position(self) -> int:
        return list(Pass).index(self)

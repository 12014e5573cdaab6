"""The lowering check: the written file, run, against the ONNX model that it was made from."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from ..arrays import Array, Feed
from ..backend import Backend
from ..errors import InputError, LoweringError
from ..graph.marks import precision_of
from ..graph.reference import Reference
from ..graph.values import name_of
from ..precision import Precision
from ..report.schema import Verification
from .shaking import shaken

TOLERANCES = {
    Precision.FP32: 1e-3,
    Precision.INT16X8: 2e-3,
    Precision.FP16: 5e-3,
    Precision.INT8_DYNAMIC: 1e-2,
    Precision.INT8: 1e-2,
    Precision.INT4: 1e-2,
}
"""The largest error of any element, as a share of its output's range, before the model's own drift is added."""

_DRIFT_MARGIN = 2
_SHAKEN_RUNS = 12
_TIE_STRENGTH = 4
_JUMPING = {
    *("ArgMax", "ArgMin", "TopK", "NonMaxSuppression", "Floor", "Ceil", "Round", "Sign", "Mod", "Cast"),
    *("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"),
}
_FAULT = "This is a fault in edgecc. Please report it, with the model if you can."


def check_lowering(model: ir.Model, backend: Backend, path: Path, feeds: Iterable[Feed]) -> Verification:
    """Raises LoweringError unless every output is within tolerance on every feed."""
    feeds = list(feeds)
    assert feeds, "a check with no inputs could not fail"
    expected = list(map(Reference(model).run, feeds))
    try:
        actual = list(map(backend.load(path).run, feeds))
    except InputError as error:
        raise LoweringError(error.cause, _FAULT) from error
    _check_interface(expected[0], actual[0])
    stated = max((TOLERANCES[precision_of(node)] for node in model.graph), default=TOLERANCES[Precision.FP32])
    errors = _errors(expected, actual)
    tolerances = dict.fromkeys(errors, stated)
    drifts = _drifts(model, feeds, expected, [name for name in errors if errors[name] > stated])
    while (worst := max(errors, key=lambda name: errors[name] / tolerances[name])) and errors[worst] > tolerances[
        worst
    ]:
        if (drift := next(drifts, None)) is None:
            raise LoweringError(
                f"{path.name} does not compute what its graph says: output {worst!r} is off by {errors[worst]:.3g} of "
                f"its range, and the tolerance is {tolerances[worst]:.3g}",
                _FAULT,
            )
        tolerances |= {name: max(tolerances[name], stated + _DRIFT_MARGIN * size) for name, size in drift.items()}
    return Verification(how="host_runtime", runtime=backend.runtime(), error=errors[worst], tolerance=tolerances[worst])


def _check_interface(expected: Feed, actual: Feed) -> None:
    wanted, found = (
        [(name, array.dtype.name, array.ndim) for name, array in each.items()] for each in (expected, actual)
    )
    if found != wanted:
        raise LoweringError(f"the artifact's outputs are {found}, but its graph's are {wanted}", _FAULT)


def _errors(expected: Sequence[Feed], actual: Sequence[Feed]) -> dict[str, float]:
    return {name: _error([each[name] for each in expected], [each[name] for each in actual]) for name in expected[0]}


def _error(expected: Sequence[Array], actual: Sequence[Array]) -> float:
    """The largest difference over the range. Where the reference itself is not finite, anything goes."""
    if [each.shape for each in expected] != [each.shape for each in actual]:
        return 1.0
    wanted, found = (np.concatenate([each.ravel() for each in side]).astype(np.float64) for side in (expected, actual))
    wanted, found = wanted[np.isfinite(wanted)], found[np.isfinite(wanted)]
    span = wanted.max(initial=0) - wanted.min(initial=0)
    difference = np.nan_to_num(np.abs(found - wanted), nan=np.inf, posinf=np.inf).max(initial=0)
    return float(difference / (span or 1))


def _drifts(
    model: ir.Model, feeds: Sequence[Feed], expected: Sequence[Feed], names: Sequence[str]
) -> Iterator[dict[str, float]]:
    """How far rounding alone moves these outputs, one trial at a time.

    An output that jumps at a tie is shaken harder, so that a tie which the runtime broke the other way is sure to show.
    """
    jumping = _jumping_outputs(model)
    groups = {1: [name for name in names if name not in jumping], _TIE_STRENGTH: [n for n in names if n in jumping]}
    references = [(Reference(shaken(model, strength)), group) for strength, group in groups.items() if group]
    for _ in range(_SHAKEN_RUNS):
        for reference, group in references:
            errors = _errors(expected, list(map(reference.run, feeds)))
            yield {name: errors[name] for name in group if np.isfinite(errors[name])}


def _jumping_outputs(model: ir.Model) -> set[str]:
    jumping: set[ir.Value | None] = set()
    for node in model.graph:
        reads_floats = any(value is not None and value.dtype == ir.DataType.FLOAT for value in node.inputs)
        widens = node.op_type == "Cast" and node.outputs[0].dtype in (ir.DataType.FLOAT16, ir.DataType.DOUBLE)
        if (node.op_type in _JUMPING and reads_floats and not widens) or jumping.intersection(node.inputs):
            jumping.update(node.outputs)
    return {name_of(value) for value in model.graph.outputs if value in jumping}

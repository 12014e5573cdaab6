"""The lowering check, taken to the device: what it computes, against what the model computes here."""

from collections.abc import Iterable
from pathlib import Path

import onnx_ir as ir

from ..arrays import Feed
from ..backend import Backend
from ..errors import LoweringError
from ..precision import Precision
from ..quality.lowering import check_lowering, check_outputs
from ..report.schema import Verification
from .local import LocalTransport
from .protocol import Setting, Transport


def check_on_device(
    transport: Transport, model: ir.Model, backend: Backend, path: Path, feeds: Iterable[Feed], setting: Setting
) -> Verification:
    """The check here comes first, so that a fault in the file is not blamed on the device.

    It is also the result, where the device is this machine, or has no way to return its outputs.
    """
    feeds = list(feeds)
    here = check_lowering(model, backend, path, feeds)
    if isinstance(transport, LocalTransport) or (computed := transport.run(backend, path, feeds, setting)) is None:
        return here
    finest = Precision.FP16 if setting.unit == "gpu" else Precision.FP32
    try:
        error, tolerance = check_outputs(model, f"{path.name} on {transport.target}", feeds, computed.outputs, finest)
    except LoweringError as fault:
        raise LoweringError(
            fault.cause,
            f"It is right on this machine, so {computed.runtime} there computes it differently. "
            "Try a newer runtime or another --precision, and please report it.",
        ) from fault
    return Verification(how=computed.how, runtime=computed.runtime, error=error, tolerance=tolerance)

"""Running ONNX in onnxruntime, the reference that everything else is checked against."""

import onnx_ir as ir
import onnxruntime

from ..arrays import Feed

_FATAL_ONLY = 4


class Reference:
    """A model in onnxruntime.

    Optimisations are off unless asked for: they fuse QDQ nodes into kernels that round and saturate differently.
    """

    def __init__(self, model: ir.Model, *, optimise: bool = False, threads: int = 1) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = _FATAL_ONLY
        if not optimise:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        serialised = ir.to_proto(model).SerializeToString()
        self._session = onnxruntime.InferenceSession(serialised, options, providers=["CPUExecutionProvider"])
        self._output_names = [output.name for output in self._session.get_outputs()]
        self._inputs: Feed = {}

    def invoke(self) -> None:
        self.run(self._inputs)

    def run(self, inputs: Feed) -> Feed:
        self._inputs = inputs
        return dict(zip(self._output_names, self._session.run(None, inputs), strict=True))

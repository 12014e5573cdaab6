"""Reading the user's ONNX file."""

import difflib
import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError
from onnx_ir.passes.common import RemoveUnusedNodesPass

from ..errors import InputError
from .normalise import normalise
from .values import name_of

OLDEST_OPSET = 7
# Before this version of the format, every initializer had to be listed as an input too.
_INITIALIZERS_APART = 4


@dataclass(frozen=True)
class Source:
    model: ir.Model
    """In the normal form."""
    original: ir.Model
    """As the file has it, with input sizes fixed and outputs cut."""
    path: Path
    sha256: str
    """Of the model file, followed by its external data if it has any."""
    files: tuple[Path, ...]
    """Every file that was read."""
    notes: tuple[str, ...]
    """What was decided for the user."""
    symbolic_batch: bool
    """Whether a batch size that the file leaves open was taken to be 1."""


def load_source(
    path: Path | str, input_shapes: Mapping[str, Sequence[int]] | None = None, outputs: Sequence[str] = ()
) -> Source:
    path = Path(path)
    original = _read(path)
    files = (path, *_load_external_data(original, path))
    _tidy(original)
    if outputs:
        _cut(original, outputs)
    batched = _fix_input_shapes(original.graph, input_shapes or {})
    model = normalise(original)
    _describe_outputs(original, model)
    notes = [f"input {name!r} leaves its batch size open; it is compiled for a batch of 1" for name in batched]
    return Source(model, original, path, _digest(files), files, tuple(notes), bool(batched))


def _read(path: Path) -> ir.Model:
    not_onnx = InputError(
        f"{path} is not an ONNX model, or is cut off",
        "Export or download it again. A small text file in its place is usually a Git LFS pointer.",
    )
    try:
        proto = onnx.load(path, format="protobuf", load_external_data=False)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}", "Give the path of an .onnx file.") from None
    except DecodeError:
        raise not_onnx from None
    # The opsets are stored after the graph, so a file that was cut between two fields lacks them.
    if not proto.graph.output or not proto.opset_import:
        raise not_onnx
    newest = onnx.defs.onnx_opset_version()
    for opset in proto.opset_import:
        if opset.domain in ("", "ai.onnx") and not OLDEST_OPSET <= opset.version <= newest:
            raise InputError(
                f"{path} uses opset {opset.version}", f"Export it with an opset from {OLDEST_OPSET} to {newest}."
            )
    try:
        return ir.from_proto(proto)
    except ir.serde.SerdeError as error:
        raise InputError(f"{path} is not a valid ONNX model: {error.__cause__}", "Export it again.") from None


def _load_external_data(model: ir.Model, path: Path) -> list[Path]:
    """Bring weights that lie beside the model into memory, and return the files that held them."""
    folder, files = path.absolute().parent, {}

    def loaded(tensor: ir.TensorProtocol | None) -> ir.TensorProtocol | None:
        if not isinstance(tensor, ir.ExternalTensor):
            return tensor
        tensor.base_dir = folder  # onnx-ir refuses a location that leads out of this folder
        files[folder / tensor.location] = None
        try:
            return ir.external_data.convert_tensors_from_external([tensor])[0]
        except (OSError, ValueError) as error:
            raise InputError(
                f"cannot read the weights of {path} from {str(tensor.location)!r}: {error}",
                "Put the whole data file in the model's own folder, as an ordinary file.",
            ) from None

    for body in (model.graph, *(function.graph for function in model.functions.values())):
        for graph in (body, *body.subgraphs()):
            for value in graph.initializers.values():
                value.const_value = loaded(value.const_value)
        for node in body.all_nodes():
            for name, attribute in list(node.attributes.items()):
                if isinstance(attribute.value, ir.ExternalTensor):
                    node.attributes[name] = ir.Attr(name, attribute.type, loaded(attribute.value))
    return list(files)


def _tidy(model: ir.Model) -> None:
    """Sort the nodes, and take initializers off the list of inputs."""
    graph = model.graph
    graph.inputs[:] = [value for value in graph.inputs if not value.is_initializer()]
    model.ir_version = max(model.ir_version, _INITIALIZERS_APART)
    try:
        graph.sort()
    except ValueError:
        raise InputError("the model's graph has a cycle", "Export it again.") from None


def _cut(model: ir.Model, names: Sequence[str]) -> None:
    graph = model.graph
    values = ir.convenience.create_value_mapping(graph, include_subgraphs=False)
    for name in names:
        if name not in values:
            made = [name_of(node.outputs[0]) for node in graph if node.name == name]
            way_out = f"That is a node, whose output is {made[0]!r}." if made else _nearest(name, values)
            raise InputError(f"the model has no tensor named {name!r}", way_out)
    used = {value for value in graph.inputs if value.uses()}
    graph.outputs[:] = [values[name] for name in dict.fromkeys(names)]
    RemoveUnusedNodesPass()(model)
    # An input that fed only the part that was cut off goes with it.
    graph.inputs[:] = [each for each in graph.inputs if each.uses() or each.is_graph_output() or each not in used]


def _nearest(name: str, names: Iterable[str]) -> str:
    near = difflib.get_close_matches(name, list(names), cutoff=0.4)
    return f"Did you mean {' or '.join(map(repr, near))}?" if near else "A model viewer shows the names."


def _fix_input_shapes(graph: ir.Graph, given: Mapping[str, Sequence[int]]) -> list[str]:
    """Make every input's shape static. Returns the names of those whose batch size was taken to be 1."""
    inputs = {name_of(value): value for value in graph.inputs if isinstance(value.type, ir.TensorType)}
    symbols: dict[str, int] = {}
    for name, shape in given.items():
        if name not in inputs:
            raise InputError(
                f"the model has no input named {name!r}", f"Its inputs are {', '.join(map(repr, inputs))}."
            )
        symbols |= _set_shape(inputs[name], shape)
    open_inputs = {name: each for name, each in inputs.items() if each.shape is None or not _is_fixed(each.shape)}
    batches = {_symbol(value.shape[0]) for value in open_inputs.values() if value.shape} - set(symbols) - {None}
    batched, unknown = [], {}
    for name, value in open_inputs.items():
        declared = list(value.shape or ())
        sizes = [size if _is_size(size) else symbols.get(_symbol(size) or "") for size in declared]
        ones = [
            axis for axis, size in enumerate(sizes) if size is None and (not axis or _symbol(declared[axis]) in batches)
        ]
        # The only axis of a vector is its length, unless another input shows it to be the batch.
        if len(sizes) == 1 and not any(_shares_batch(value, other) for other in inputs.values()):
            ones = []
        sizes = [1 if axis in ones else size for axis, size in enumerate(sizes)]
        if value.shape is None or None in sizes:
            unknown[name] = sizes
        elif ones:
            batched.append(name)
        if name not in unknown:
            open_inputs[name] = ir.val(name, shape=sizes)
    if unknown:
        raise _unknown_sizes(unknown)
    for name, fixed in open_inputs.items():
        inputs[name].shape = fixed.shape
    return batched


def _shares_batch(vector: ir.Value, other: ir.Value) -> bool:
    assert vector.shape is not None
    return other.shape is not None and len(other.shape) > 1 and other.shape[0] == vector.shape[0]


def _is_size(size: object) -> bool:
    """Some exporters write -1 or 0 for a size that they leave open."""
    return isinstance(size, int) and size > 0


def _is_fixed(shape: ir.Shape) -> bool:
    return all(map(_is_size, shape))


def _symbol(size: object) -> str | None:
    """The name of an open size. Some exporters call them all '?', which does not make them equal."""
    return size.value if isinstance(size, ir.SymbolicDim) and size.value != "?" else None


def _set_shape(value: ir.Value, shape: Sequence[int]) -> dict[str, int]:
    """Returns the sizes that this gives to named axes, which other inputs may share."""
    declared = [None] * len(shape) if value.shape is None else list(value.shape)
    fits = len(declared) == len(shape) and all(
        size > 0 and (old == size or not _is_size(old)) for old, size in zip(declared, shape, strict=True)
    )
    if not fits:
        stated = _spelled([size if _is_size(size) else None for size in declared], ", ")
        raise InputError(
            f"input {value.name!r} has shape [{stated}], which {list(shape)} does not fit",
            "--input-shape fills in open sizes. To change a fixed one, export the model again.",
        )
    value.shape = ir.Shape(shape)
    return {symbol: size for old, size in zip(declared, shape, strict=True) if (symbol := _symbol(old))}


def _spelled(sizes: Sequence[object], separator: str, unknown: str = "?") -> str:
    return separator.join(unknown if size is None else str(size) for size in sizes)


def _unknown_sizes(inputs: Mapping[str, Sequence[object]]) -> InputError:
    causes = [f"input {name!r} has unknown sizes [{_spelled(sizes, ', ') or '...'}]" for name, sizes in inputs.items()]
    options = [f"--input-shape {name}:{_spelled(sizes or [None] * 2, 'x', 'N')}" for name, sizes in inputs.items()]
    return InputError("; ".join(causes), f"Give them with {' '.join(options)}, with a size for each N")


def _describe_outputs(original: ir.Model, model: ir.Model) -> None:
    """Replace the file's shapes, which may be for other input sizes, and type the outputs that a cut made."""
    for node in original.graph:
        for value in node.outputs:
            value.shape = None
    for value, computed in zip(original.graph.outputs, model.graph.outputs, strict=True):
        value.type, value.shape = computed.type, computed.shape


def _digest(files: Sequence[Path]) -> str:
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()

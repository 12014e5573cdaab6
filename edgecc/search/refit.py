"""Recovery by least squares: each layer in turn learns to give the source's output from what it is now really fed."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from itertools import accumulate, islice

import onnx_ir as ir
import torch
from torch import Tensor

from ..graph.layers import Layer, layer_of, layers_of, set_weights
from ..graph.torch_graph import TorchGraph
from ..graph.values import name_of
from ..options import Effort
from ..progress import track
from .choices import Form
from .fitting import Factor, LayerProblem
from .fitting_balance import apply, balanced
from .fitting_tables import table_of, table_problem
from .refit_frontier import Frontier, bytes_of, live_values
from .refit_targets import Target
from .statistics import LayerStatistics, PatchMoments
from .statistics_covariance import Covariance
from .statistics_patches import as_images, as_rows, mixed
from .study import Study
from .technique import FormTechnique
from .workload import work_of

Forms = Mapping[str, tuple[FormTechnique, Form]]

_ROWS_PER_INPUT = {Effort.QUICK: 4, Effort.NORMAL: 10, Effort.THOROUGH: 24}
_MOST_SAMPLES = {Effort.QUICK: 320, Effort.NORMAL: 1024, Effort.THOROUGH: 3072}
_MOST_WORK = {Effort.QUICK: 1e12, Effort.NORMAL: 1.2e13, Effort.THOROUGH: 4e13}
_FEWEST_SAMPLES = 96
# Neighbouring positions of one sample say much the same, so only this many of them count.
_POSITIONS_THAT_COUNT = 96
_FRONTIER_BYTES = 3 * 2**29
_HELD_OUT_SHARE = 1 / 16
_DAMPINGS = (0.0, 0.05, 0.5, 5.0)


class Rehearse(ir.passes.InPlacePass):
    """Give layers their forms with seeded weights: the graph that `Refit` would build, to be timed."""

    def __init__(self, forms: Forms) -> None:
        super().__init__()
        self._forms = forms

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        for node in list(model.graph):
            if node.name in self._forms and (layer := layer_of(node) or table_of(node)):
                technique, form = self._forms[layer.name]
                if form.factors(layer.shape) is not None:
                    technique.rehearse(layer.shape, form).replace(node)
        return ir.passes.PassResult(model, bool(self._forms))


class Refit(ir.passes.InPlacePass):
    """Give layers their forms, front to back, and let every layer after a change make up for it.

        source      x --> [ layer ] --> y
        compressed  x'--> [   ?   ] --> y     solve for the dense weights, then factorise those

    Errors therefore do not pile up: each layer sees those before it, and undoes what a linear map can.
    """

    def __init__(self, study: Study, forms: Forms) -> None:
        super().__init__()
        self._study, self._forms = study, forms

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        study = self._study
        affected = affected_nodes(model, study.model, self._forms) - study.frozen
        for node in list(model.graph):
            if node.name in self._forms and (table := table_of(node)):
                technique, form = self._forms[table.name]
                technique.factorise(table_problem(study, table), form).replace(node)
        layers = [layer for layer in layers_of(model) if layer.name in affected]
        if layers:
            walk = _Walk(study, model)
            for layer in track([layer for layer in layers if walk.knows(layer)], "Refitting layers"):
                with torch.no_grad():
                    self._refit(layer, walk)
        return ir.passes.PassResult(model, bool(affected))

    def _refit(self, layer: Layer, walk: "_Walk") -> None:
        problem, inputs = walk.problem(layer)
        if layer.name in self._forms and self._forms[layer.name][1].factors(layer.shape) is not None:
            technique, form = self._forms[layer.name]
            balanced(technique.factorise(problem, form), inputs).replace(layer.node)
        else:
            set_weights(layer.node, problem.weight.reshape(layer.shape.weight_shape).numpy(), problem.bias.numpy())


class _Walk:
    """The samples' way through the source and the compressed model, side by side.

    Early layers have large values but many positions, and so need few samples; late layers are the reverse. Samples
    therefore join when first needed, and never more than memory will hold from there to the end.
    """

    def __init__(self, study: Study, model: ir.Model) -> None:
        self._study, self._model = study, model
        self._source = study.probe.graph
        self._graph = TorchGraph(model, borrow=self._source)
        self._source_layers = {layer.output_name: layer for layer in layers_of(study.model)}
        self._source_live = live_values(self._source)
        layers = list(self._source_layers.values())[::-1]
        peaks = accumulate((bytes_of(self._source_live[layer.name]) for layer in layers), max)
        self._room = {
            layer.name: _FRONTIER_BYTES // max(2 * peak, 1) for layer, peak in zip(layers, peaks, strict=True)
        }
        affordable = max(_FEWEST_SAMPLES, int(_MOST_WORK[study.effort] / work_of(study.model)))
        samples = study.samples.augmented(min(_MOST_SAMPLES[study.effort], affordable), study.seed)
        self._available = len(samples)
        self._batch_size = max(1, min(self._source.batch_size(), len(study.samples) // 16, _FEWEST_SAMPLES // 6))
        self._waiting = iter(samples.batches(self._batch_size))
        self._frontiers: list[tuple[Frontier, Frontier]] = []

    def knows(self, layer: Layer) -> bool:
        """Whether the source has a value for this layer to aim at."""
        source = self._source_layers.get(layer.output_name)
        return source is not None and source.name in self._study.statistics

    def problem(self, layer: Layer) -> tuple[LayerProblem, Tensor]:
        """The dense weights that best give the source's output, and a batch of the layer's inputs."""
        study, shape = self._study, layer.shape
        self._graph = TorchGraph(self._model, borrow=self._graph)
        live = live_values(self._graph)[layer.name]
        target = Target.of(layer, self._source_layers[layer.output_name], self._graph, live)
        self._admit(layer, target.source)
        pairs = self._pairs(layer, target, live)
        held_out = list(islice(pairs, math.ceil(len(self._frontiers) * _HELD_OUT_SHARE)))
        samples = max(1, len(self._frontiers) - len(held_out)) * self._batch_size
        observed = study.statistics[target.source.name]
        weight, bias = torch.tensor(layer.weight).flatten(1), torch.tensor(layer.bias)
        moments = PatchMoments(shape, samples, _ROWS_PER_INPUT[study.effort], study.seed, baseline=weight)
        for inputs, wanted in pairs if len(self._frontiers) > 1 else held_out:
            moments.add(inputs, wanted, observed.mixing)
        cross, mean, error = moments.cross(), moments.mean(), moments.target_mean()
        statistics = LayerStatistics(mean, moments.covariance(), target.narrowed(observed.gradient), observed.mixing)
        problem = LayerProblem(layer.name, shape, weight, error if moments.rows > 1 else bias, statistics)
        better = weight + _best_step(problem, statistics.covariance, cross, held_out)
        return replace(problem, weight=better, bias=problem.bias_for(better)), held_out[0][0]

    def _admit(self, layer: Layer, source: Layer) -> None:
        rows = _ROWS_PER_INPUT[self._study.effort] * math.prod(layer.shape.weight_shape[1:])
        needed = max(_FEWEST_SAMPLES, rows / min(layer.shape.positions, _POSITIONS_THAT_COUNT))
        batches = math.ceil(max(2, min(needed, self._room[source.name], self._available)) / self._batch_size)
        for feed in islice(self._waiting, max(0, batches - len(self._frontiers))):
            self._frontiers.append((Frontier(feed), Frontier(feed)))

    def _pairs(self, layer: Layer, target: Target, live: list[ir.Value]) -> Iterator[tuple[Tensor, Tensor]]:
        """Each batch's inputs to the layer, and the outputs that are wanted of it."""
        source_live = self._source_live[target.source.name]
        # Stopping just past the source's layer saves running it again on the way to the next.
        position = self._source.nodes.index(target.source.node)
        past = (
            self._source_live[name_of(self._source.nodes[position + 1])]
            if target.source.node is not self._source.nodes[-1]
            else source_live
        )
        for theirs, ours in self._frontiers:
            source = theirs.advance(self._source, past, target.source_names)
            own = ours.advance(self._graph, live, target.own_names)
            yield own[layer.input_name], target.values(source, own)


def _best_step(
    problem: LayerProblem, covariance: Covariance, cross: Tensor, held_out: list[tuple[Tensor, Tensor]]
) -> Tensor:
    """The ridge regression of the layer's error on its input, as damped and as long as held-out samples favour."""
    shape, gradient, mixing = problem.shape, problem.statistics.gradient, problem.statistics.mixing
    inputs = torch.cat([as_images(each, shape.dense) for each, _ in held_out])
    wanted = torch.cat([as_rows(each, shape.dense) for _, each in held_out])
    error = wanted - as_rows(apply(Factor(shape, problem.weight, problem.bias), inputs), dense=False)
    best, best_gain = torch.zeros_like(problem.weight), 0.0
    for damping in _DAMPINGS:
        step = covariance.solve(cross, damping).flatten(0, 1)
        centring = problem.bias_for(problem.weight + step) - problem.bias
        change = as_rows(apply(Factor(shape, step, centring), inputs), dense=False)
        weighted = change @ gradient
        if mixing is not None:
            weighted = mixed(mixing @ mixing, weighted)
        agreement, size = float((weighted * error).sum()), float((weighted * change).sum())
        length = min(max(agreement / size, 0.0), 1.25) if size > 0 else 0.0
        gain = length * (2 * agreement - length * size)
        if gain > best_gain:
            best, best_gain = length * step, gain
        if gain < best_gain or length >= 0.9:
            break
    return best


def affected_nodes(model: ir.Model, source: ir.Model, forms: Collection[str] = ()) -> set[str]:
    """The nodes that are to get a form, differ from the source's, or follow one that does."""

    def reads(node: ir.Node) -> list[object]:
        return [value and (id(value.const_value) if value.is_initializer() else value.name) for value in node.inputs]

    original = {node.name: reads(node) for node in source.graph}
    affected: set[str] = set()
    for node in model.graph:
        follows = any(other.name in affected for other in node.predecessors())
        if follows or node.name in forms or reads(node) != original.get(node.name):
            affected.add(name_of(node))
    return affected

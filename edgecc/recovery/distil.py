"""Recovery by distillation: a short training run in which the source is the teacher, so no labels are needed."""

import onnx_ir as ir

from ..base.options import Effort
from ..data.samples import Samples
from ..graph import marks
from ..graph.in_torch.graph import TorchGraph
from ..graph.layers import layers_of
from ..search.study import Study
from ..search.workload import work_of
from ..training.config import TrainingConfig
from ..training.loop import train
from .refit import affected_nodes

_SAMPLES = {Effort.QUICK: 800, Effort.NORMAL: 3200, Effort.THOROUGH: 24_000}
_WORK = {Effort.QUICK: 5e11, Effort.NORMAL: 4e12, Effort.THOROUGH: 4e13}
_FEWEST = 192
# The refit leaves a few percent for distillation to gain, and a run of fewer samples than this gains none of them.
_FEWEST_AFTER_REFIT = 800
# Where the refit has no value to aim at, the first samples mend a third of the damage, and are worth more work.
_UNREFITTED_WORK = 4
_BATCH_SIZE = 8
_MOST_EPOCHS = 20
_MOST_WEIGHTS = 2**24
_MOST_SELECT_SAMPLES = 128


class Distil(ir.passes.InPlacePass):
    """Train the layers that compression has affected to give the source's values, block by block and at the outputs.

    Least squares fits one layer at a time and knows nothing of the activations after it. Here all layers move together.
    The result is kept only if it does less damage on the select samples, which it was not trained on.
    """

    def __init__(self, study: Study, select: Samples, *, is_refitted: bool = True) -> None:
        """`is_refitted` says whether least squares has had its chance at most of the damage."""
        super().__init__()
        self._is_refitted = is_refitted
        self._study, self._select = study, select.take(_MOST_SELECT_SAMPLES)

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        study = self._study
        affordable = int(_WORK[study.effort] / (work_of(study.model) + 3 * work_of(model)))
        if not self._is_refitted:
            affordable = min(_UNREFITTED_WORK * affordable, _SAMPLES[study.effort] // 2)
        samples = min(_SAMPLES[study.effort], affordable, _MOST_EPOCHS * len(study.samples))
        if samples < _FEWEST or (self._is_refitted and affordable < _FEWEST_AFTER_REFIT) or not self._select:
            return ir.passes.PassResult(model, False)
        config = distillation(study, model, self._select, samples)
        if not config.trained or not (trained := train(model, config)).record.kept_step:
            return ir.passes.PassResult(model, False)
        for name in config.trained:
            model.graph.initializers[name].const_value = trained.model.graph.initializers[name].const_value
        return ir.passes.PassResult(model, True)


def distillation(study: Study, model: ir.Model, select: Samples, samples: int) -> TrainingConfig:
    """A run that shows the affected layers this many samples, in whole batches."""
    batch_size = min(_BATCH_SIZE, 2 * TorchGraph(model, borrow=study.probe.graph).batch_size(backward=True))
    return TrainingConfig(
        study.samples,
        select,
        study.objective,
        study.model,
        epochs=samples // batch_size * batch_size / len(study.samples),
        temperature=1.0,
        label_weight=0.0,
        batch_size=batch_size,
        trained=_trainable(model, affected_nodes(model, study.model), study.frozen),
        validations=1,
        cpu_only=True,
        seed=study.seed,
        title="Distilling",
    )


def _trainable(model: ir.Model, affected: set[str], frozen: frozenset[str]) -> tuple[str, ...]:
    """The initializers that only affected layers read."""
    free = {
        layer.node
        for layer in layers_of(model)
        if layer.name in affected and marks.origin_of(layer.node) not in frozen and layer.weight.size <= _MOST_WEIGHTS
    }
    return tuple(
        name
        for name, value in model.graph.initializers.items()
        if value.uses() and all(node in free and index > 0 for node, index in value.uses())
    )

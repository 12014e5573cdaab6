"""Carrying out a plan: giving each entry of the pass list (`graph/passes.py`) that it calls for something to run."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import groupby
from typing import cast

import onnx_ir as ir

from ..backend import LoadedBackend
from ..base.memo import Memo
from ..base.options import Training
from ..data.samples import Samples
from ..graph.analysis.positions import keeps_positions
from ..graph.layers import layer_shape_of
from ..graph.marks import origin_of, precision_of, set_algorithm
from ..graph.pass_manager import ScheduledPass, Transform, run_passes
from ..graph.passes import Pass
from ..kernels.blank import blank_layer
from ..search.choices import Algorithm, Choice, Form, Kind, Plan, Sparse
from ..search.proposals import STRUCTURAL, Proposals
from ..search.study import Study
from ..search.technique import (
    AlgorithmTechnique,
    BinaryTechnique,
    FormTechnique,
    GraphTechnique,
    PrecisionTechnique,
    PruningTechnique,
    Technique,
)
from ..training.config import TrainingConfig
from ..training.record import TrainingRecord, record, recording

# After a float model has been trained, its integers have only their rounding to learn.
_LATER_EPOCHS_SHARE = 0.25
_REWRITES = {
    Pass.BLOCKS: Kind.BLOCK,
    Pass.WIDTHS: Kind.WIDTH,
    Pass.RESOLUTION: Kind.RESOLUTION,
    Pass.TOKENS: Kind.TOKENS,
    Pass.QUANTIZATION: Kind.PRECISION,
}


class Builder:
    """It alone holds the select samples and the training options. Recovery is imported late, since it needs torch."""

    def __init__(
        self,
        study: Study,
        proposals: Proposals,
        select: Samples,
        training: Training | None = None,
        initial: ir.Model | None = None,
    ) -> None:
        """`initial` is the source with the weights that `--rewind` gave."""
        self._study, self._proposals, self._select = study, proposals, select
        self._training, self._initial = training, initial
        self._last_structure: tuple[object, ir.Model, list[TrainingRecord]] | None = None

    @cached_property
    def config(self) -> TrainingConfig | None:
        """The training that the user asked for, with the source as the teacher."""
        if self._training is None:
            return None
        study = self._study
        config = TrainingConfig.asked(
            self._training, study.samples, self._select, study.objective, study.model, study.seed
        )
        return replace(config, frozen=study.frozen)

    def build(self, plan: Plan) -> ir.Model:
        return run_passes(
            self._structure(Plan(plan.of_kind(*STRUCTURAL))),
            *self._rewrites(Pass.QUANTIZATION, plan),
            *self._low_precision_training(plan),
            *self._algorithms(plan),
            *self._algorithm_fits(plan),
        )

    def dry_run(self, plan: Plan) -> ir.Model:
        """The graph that `build` would make, in a moment, with weights that are good for nothing but timing."""
        passes = [each for entry in _REWRITES for each in self._rewrites(entry, plan) if entry is not Pass.QUANTIZATION]
        if forms := plan.of_kind(Kind.FORM):
            from ..recovery.refit import DryRunForms

            passes.append(ScheduledPass(Pass.FORMS, DryRunForms(self._forms(forms)), _techniques_of(forms)))
        for name, technique, choices in self._by_technique(plan.of_kind(Kind.PRECISION)):
            passes.append(ScheduledPass(Pass.QUANTIZATION, cast(PrecisionTechnique, technique).rehearse(choices), name))
        return run_passes(self._study.model, *passes, *self._algorithms(plan))

    def _structure(self, plan: Plan) -> ir.Model:
        """The float model after the structural choices and recovery. It is slow to make, so the last one is kept."""
        if not plan.choices:
            return self._study.model
        if self._last_structure is not None and self._last_structure[0] == plan.settings:
            record(*self._last_structure[2])
            return self._last_structure[1]
        asked = self._training
        is_gradual = asked is not None and ((asked.prune_rounds or 1) > 1 or asked.rewind or asked.from_scratch)
        with recording() as records:
            blocks = self._rewrites(Pass.BLOCKS, plan)
            model = run_passes(self._study.model, *blocks, *(self._gradually if is_gradual else self._at_once)(plan))
        self._last_structure = plan.settings, model, records
        return model

    def _at_once(self, plan: Plan) -> Iterator[ScheduledPass]:
        from ..recovery.distil import Distil
        from ..recovery.refit import Refit
        from ..training.loop import train

        forms = plan.of_kind(Kind.FORM)
        for entry in (Pass.WIDTHS, Pass.RESOLUTION, Pass.TOKENS):
            yield from self._rewrites(entry, plan)
        refit = Refit(self._study_to_refit_to(plan), self._forms(forms), plan.damage)
        yield ScheduledPass(Pass.FORMS, refit, _techniques_of(forms))
        distil = Distil(self._study, self._select, is_refitted=not plan.of_kind(Kind.RESOLUTION))
        yield ScheduledPass(Pass.DISTILLATION, distil)
        if config := self.config:
            yield ScheduledPass(Pass.TRAINING, lambda model: train(model, config).model)

    def _study_to_refit_to(self, plan: Plan) -> Study:
        """A classifier takes a smaller image as it would a more distant object, and is best left to do so.

        Its layers then aim at the source's values on that image. Those of a detector must aim at the same places.
        """
        study, choice = self._study, plan.reshaping
        if choice is None or choice.variable.kind is not Kind.RESOLUTION or keeps_positions(study.model.graph):
            return study
        model = run_passes(study.model, *self._rewrites(Pass.RESOLUTION, plan))
        return replace(study, model=model, memos={model: study.memos.get(study.model, Memo()).within(choice.setting)})

    def _gradually(self, plan: Plan) -> Iterator[ScheduledPass]:
        from ..recovery.pruning_rounds import GradualPruning, in_rounds
        from ..recovery.refit import Refit

        assert self._training is not None and self.config is not None
        pruning = [each for each in plan if each.variable.kind is Kind.WIDTH or isinstance(each.setting, Sparse)]
        pruners = {
            name: (choices[0].variable.kind, cast(PruningTechnique, technique).gradually(choices))
            for name, technique, choices in self._by_technique(pruning)
        }
        forms = [each for each in plan.of_kind(Kind.FORM) if not isinstance(each.setting, Sparse)]
        last_steps: dict[str, Transform] = {}
        if forms:
            last_steps[_techniques_of(forms)] = Refit(self._study, self._forms(forms))
        for entry in (Pass.RESOLUTION, Pass.TOKENS):
            last_steps |= {each.detail: each.transform for each in self._rewrites(entry, plan)}
        steps = GradualPruning(self._study, pruners, last_steps, self._initial, self._training.from_scratch)
        return in_rounds(Pass.PRUNING_ROUNDS, steps, self.config, (self._training.prune_rounds or 1) if pruners else 1)

    def _low_precision_training(self, plan: Plan) -> Iterator[ScheduledPass]:
        """Binary layers are trained before the rest is calibrated, and integers after."""
        if self.config is None or not plan.precisions:
            return
        from ..training.binary import train_binary
        from ..training.qat import train_quantized

        if any(each.is_binary for each in plan.precisions):
            for name, technique, choices in self._by_technique(plan.of_kind(Kind.PRECISION)):
                if isinstance(technique, BinaryTechnique):
                    binarise = technique.binarise(choices, partial(train_binary, self.config))
                    yield ScheduledPass(Pass.BINARY_TRAINING, binarise, name)
        else:
            share = _LATER_EPOCHS_SHARE if plan.of_kind(*STRUCTURAL) else 1.0
            config = replace(self.config, epochs=share * self.config.epochs)
            yield ScheduledPass(Pass.QAT, lambda model: train_quantized(model, config, self._study.backend))

    def _rewrites(self, entry: Pass, plan: Plan) -> Iterator[ScheduledPass]:
        for name, technique, choices in self._by_technique(plan.of_kind(_REWRITES[entry])):
            # A technique's pass is promised a clone, whether or not it says that it edits in place.
            yield ScheduledPass(entry, ir.passes.functionalize(cast(GraphTechnique, technique).rewrite(choices)), name)

    def _algorithms(self, plan: Plan) -> Iterator[ScheduledPass]:
        if chosen := {each.variable.name: each.setting.name for each in plan if isinstance(each.setting, Algorithm)}:
            yield ScheduledPass(Pass.ALGORITHMS, MarkAlgorithms(self._study.backend, chosen))

    def _algorithm_fits(self, plan: Plan) -> Iterator[ScheduledPass]:
        lossy = [each for each in plan.of_kind(Kind.ALGORITHM) if each.is_lossy]
        for name, technique, _ in self._by_technique(lossy):
            yield ScheduledPass(Pass.ALGORITHMS, cast(AlgorithmTechnique, technique).fit_algorithms(), name)

    def _forms(self, choices: Sequence[Choice]) -> dict[str, tuple[FormTechnique, Form]]:
        techniques = cast(Mapping[str, FormTechnique], self._proposals.techniques)
        return {each.variable.name: (techniques[each.technique], cast(Form, each.setting)) for each in choices}

    def _by_technique(self, choices: Sequence[Choice]) -> Iterator[tuple[str, Technique, list[Choice]]]:
        ordered = sorted(choices, key=lambda choice: (choice.variable.kind, choice.technique))
        for name, group in groupby(ordered, key=lambda choice: choice.technique):
            yield name, self._proposals.techniques[name], list(group)


class MarkAlgorithms(ir.passes.InPlacePass):
    """Give each layer, or those of its factors that the back end offers it for, the algorithm that was chosen."""

    def __init__(self, backend: LoadedBackend, algorithms: Mapping[str, str]) -> None:
        self._backend, self._algorithms = backend, algorithms

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        for node in model.graph:
            algorithm = self._algorithms.get(origin_of(node)) if node.op_type in ("Conv", "Gemm") else None
            if algorithm and algorithm in self._backend.algorithms(
                blank_layer(layer_shape_of(node), precision_of(node))
            ):
                set_algorithm(node, algorithm)
        return ir.passes.PassResult(model, modified=True)


def _techniques_of(choices: Sequence[Choice]) -> str:
    return ", ".join(sorted({each.technique for each in choices}))

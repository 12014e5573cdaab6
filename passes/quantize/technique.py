"""The technique that sets each region's precision."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np
import onnx_ir as ir
import torch

from edgecc.graph.marks import origin_of, precision_of, set_precision
from edgecc.graph.values import constant_of, name_of, set_constant_input
from edgecc.precision import Precision
from edgecc.search.choices import Choice, Kind, Region, Variable
from edgecc.search.study import Study

from .grid import activation_bits
from .qdq import write_qdq
from .ranges import own_grid, rounding_damage
from .regions import regions_of
from .repair import integer_layers, repair_layers, round_layer
from .rules import RULES, Scaling, clamp_after, has_rule, operands_of
from .scales import Scales, choose_scales
from .survey import Survey, calibration_samples, take_survey
from .weights import largest_integer


class Quantize:
    name = "quantize"
    kind = Kind.PRECISION

    def __init__(self, study: Study) -> None:
        self._study = study

    @cached_property
    def _survey(self) -> Survey:
        return take_survey(self._study.model, self._study, calibration_samples(self._study))

    def propose(self) -> Iterator[Choice]:
        study = self._study
        for precision in study.precisions:
            if precision is Precision.FP16:
                nodes = frozenset(name_of(node) for node in study.model.graph)
                choice = Choice(Variable(Kind.PRECISION, "all"), self.name, Region(precision, nodes), 0.0)
                yield choice.with_damage(self.trial(choice))
                continue
            for region in regions_of(
                study.model, lambda node: node.name not in study.frozen and study.backend.supports(node, precision)
            ):
                damage = sum(self._damage(node, precision) for node in region)
                setting = Region(precision, frozenset(map(name_of, region)))
                yield Choice(Variable(Kind.PRECISION, name_of(region[0])), self.name, setting, damage)

    def _damage(self, node: ir.Node, precision: Precision) -> float:
        profiles, rule, bits = self._survey.profiles, RULES[node.op_type], activation_bits(precision)

        def on_grid(value: ir.Value, like: ir.Value) -> float:
            profile = profiles.get(name_of(value))
            return 0.0 if profile is None else rounding_damage(profile, own_grid(like, self._survey, bits))

        output = node.outputs[0]
        damage = 0.0
        if rule.scaling is Scaling.JOINED:
            damage += sum(on_grid(value, output) for value in operands_of(node).values())
        elif rule.scaling is not Scaling.KEPT:
            damage += sum(on_grid(value, value) for value in operands_of(node).values()) / 2
            if precision.is_static and clamp_after(node) is None:
                damage += on_grid(output, output) / 2
        source, result = (profiles.get(name_of(each)) for each in (node.inputs[0], output))
        if rule.weighted and source is not None and result is not None:
            weight = constant_of(node.inputs[1])
            step = float(np.abs(weight).reshape(len(weight), -1).max(axis=1).mean()) / largest_integer(precision)
            damage += float(result.curvature.sum() * source.variance.mean()) * weight[0].size * step**2 / 24
        return damage

    def trial(self, choice: Choice) -> float:
        return self._study.probe.damage(self.rewrite([choice])(self._study.model.clone()).model)

    def rewrite(self, choices: Sequence[Choice]) -> ir.passes.PassBase:
        regions = [choice.setting for choice in choices if isinstance(choice.setting, Region)]
        return ApplyPrecisions(self._study, {name: each.precision for each in regions for name in each.nodes})


class ApplyPrecisions(ir.passes.InPlacePass):
    def __init__(self, study: Study, precisions: Mapping[str, Precision]) -> None:
        self._study, self._precisions = study, precisions

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        study = self._study
        if Precision.FP16 in self._precisions.values():
            for node in model.graph:
                set_precision(node, Precision.FP16)
                for index, value in enumerate(node.inputs):
                    if (constant := constant_of(value)) is not None and constant.dtype == np.float32:
                        set_constant_input(node, index, constant.astype(np.float16).astype(np.float32))
            return ir.passes.PassResult(model, True)
        for node in model.graph:
            precision = self._precisions.get(origin_of(node))
            if precision is not None and has_rule(node) and study.backend.supports(node, precision):
                set_precision(node, precision)
        if study.samples.seeded:
            scales = Scales()
            with torch.no_grad():
                weights = {node: round_layer(node, scales) for node in integer_layers(model)}
        else:
            samples = calibration_samples(study)
            survey = take_survey(model, study, samples)
            scales = choose_scales(model, survey)
            weights = repair_layers(model, scales, survey, samples)
        write_qdq(model, scales, weights)
        return ir.passes.PassResult(model, True)

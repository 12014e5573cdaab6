"""The data-aware singular value decomposition, for dense layers, convolutions and embedding tables."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from edgecc.graph.layers import LayerShape
from edgecc.graph.values import shape_of
from edgecc.search.choices import Choice, Form
from edgecc.search.fitting.problem import INPUT, Factor, Fitted, LayerProblem, Move
from edgecc.search.fitting.tables import table_problem, tables_of
from edgecc.search.statistics.covariance import FullCovariance, cholesky, eigh
from edgecc.search.statistics.observation import LayerStatistics
from edgecc.search.study import Study

from ..forms.technique import LayerTechnique, factors_of, mixing_output
from .whitened import Axis, principal, tail


@dataclass(frozen=True)
class LowRank(Form):
    rank: int = 0

    def factors(self, shape: LayerShape) -> tuple[LayerShape, ...] | None:
        if self.rank > min(shape.out_channels, shape.in_channels * shape.window.taps):
            return None
        return replace(shape, out_channels=self.rank), mixing_output(shape, self.rank)

    def __str__(self) -> str:
        return f"rank {self.rank}"


@dataclass(frozen=True)
class NarrowTable(LowRank):
    """The form of an embedding table. Its first factor is the narrower table, which is looked up and not multiplied."""

    indices_shape: tuple[int, ...] = ()

    def steps(self, chain: Fitted) -> Fitted:
        table, widen = chain.steps
        assert isinstance(table, Factor) and isinstance(widen, Factor)
        rows = np.ascontiguousarray(table.weight.flatten(1).T.numpy())
        flat, wide = (widen.shape.batch, self.rank), (*self.indices_shape, widen.shape.out_channels)
        return Fitted(
            (
                Move("Gather", (*self.indices_shape, self.rank), (rows, INPUT), {"axis": 0}),
                Move("Reshape", flat, (0, np.array(flat, np.int64))),
                widen,
                Move("Reshape", wide, (2, np.array(wide, np.int64))),
            ),
            chain.dense,
        )


class FactorizeSVD(LayerTechnique[LowRank]):
    """Send a layer through fewer channels.

        Conv kxk (C -> O)   =>   Conv kxk (C -> R) -> Conv 1x1 (R -> O)
        Gemm (C -> O)       =>   Gemm (C -> R) -> Gemm (R -> O)
        Gather (V x E)      =>   Gather (V x R) -> Gemm (R -> E)

    The channels kept are the principal directions of the layer's real outputs, weighed by how much each matters.
    That is the best possible at each rank, and has a closed form.
    """

    name = "svd"

    def __init__(self, study: Study) -> None:
        super().__init__(study)
        self._tables = {table.name: table for table in tables_of(study.model) if table.name not in study.frozen}
        self._spectra: WeakKeyDictionary[LayerStatistics, tuple[Axis, Tensor, Tensor]] = WeakKeyDictionary()

    def suits(self, shape: LayerShape) -> bool:
        return True

    def propose(self) -> Iterator[Choice]:
        yield from super().propose()
        for table in self._tables.values():
            yield from self.choices(table, table_problem(self.study, table))

    def trial(self, choice: Choice) -> float:
        if not isinstance(choice.setting, NarrowTable):
            return super().trial(choice)
        table = self._tables[choice.variable.name]
        return self.measure(table, self.fit(table_problem(self.study, table), choice.setting))

    def estimate(self, problem: LayerProblem) -> Mapping[LowRank, float]:
        forms = self.ladder(problem.shape, LowRank)
        if table := self._tables.get(problem.name):
            forms = [NarrowTable(form.rank, shape_of(table.node.inputs[1])) for form in forms]
        if not forms:
            return {}
        outputs, energies, _ = self._spectrum(problem)
        lost = tail(energies) * outputs.scale / 2
        return {form: float(lost[form.rank]) for form in forms}

    def fit(self, problem: LayerProblem, form: LowRank, rounds: int = 0) -> Fitted:
        outputs, _, directions = self._spectrum(problem)
        directions = directions[: form.rank]
        first, second = directions @ outputs.root.T @ problem.weight, outputs.colour(directions).T
        dense = second @ first
        chain = Fitted.chain(factors_of(form, problem.shape), [first, second], problem.bias_for(dense), dense)
        return form.steps(chain) if isinstance(form, NarrowTable) else chain

    def rehearse(self, shape: LayerShape, form: Form) -> Fitted:
        chain = super().rehearse(shape, form)
        return form.steps(chain) if isinstance(form, NarrowTable) else chain

    def _spectrum(self, problem: LayerProblem) -> tuple[Axis, Tensor, Tensor]:
        """Kept, since one decomposition serves every rank that is proposed or tried."""
        if problem.statistics not in self._spectra:
            outputs = Axis(problem.statistics.gradient)
            self._spectra[problem.statistics] = outputs, *_principal_outputs(problem, outputs)
        return self._spectra[problem.statistics]


def _principal_outputs(problem: LayerProblem, outputs: Axis) -> tuple[Tensor, Tensor]:
    """The variance along each principal direction of the whitened outputs, and the directions as rows."""
    covariance, weight = problem.statistics.covariance, problem.weight
    if isinstance(covariance, FullCovariance) and weight.shape[1] < len(weight):
        spread = outputs.root.T @ weight @ cholesky(covariance.matrix[0])
        energies, inputs = principal(spread)
        return energies, torch.linalg.qr(spread @ inputs.T).Q.T
    energies, directions = eigh(outputs.whiten(outputs.whiten(covariance.of_outputs(weight[None])[0]).T))
    return energies.flip(0).clamp(min=0), directions.flip(1).T

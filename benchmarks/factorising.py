"""The forms compared on one layer.

python -m benchmarks.factorising [MODEL]
"""

import sys

import torch

from edgecc.base.plugins import load
from edgecc.graph.layers import Layer, layers_of
from edgecc.search.choices import Form
from edgecc.search.study import Study
from edgecc_passes.forms.technique import has_window

from .common import print_header, print_row
from .pruning import study_of

KEPT_SHARE = 0.4


def factorised_layers(study: Study) -> list[Layer]:
    """The stem has too few channels for CP, and the last stage is where a plan takes least."""
    layers = [layer for layer in layers_of(study.model) if has_window(layer.shape) and layer.shape.groups == 1]
    return layers[1 : len(layers) * 3 // 4 + 1]


def share_of(form: Form, layer: Layer) -> float:
    return sum(factor.macs for factor in form.factors(layer.shape)) / layer.shape.macs


def compare_forms(study: Study, layer: Layer) -> None:
    print_header(f"Form of {layer.name}", "Size", "Share of the MACs", "Estimated damage", "Measured damage")
    for name in ("cp", "tucker", "spatial", "svd", "separable", "fire"):
        technique = load("passes", name)(study)
        choices = technique.choices(layer, technique.problem(layer))
        choice = min(choices, key=lambda each: abs(share_of(each.setting, layer) - KEPT_SHARE))
        share = share_of(choice.setting, layer)
        print_row(name, choice.setting, f"{share:.2f}", f"{choice.damage:.4f}", f"{technique.trial(choice):.4f}")


def main() -> None:
    torch.set_num_threads(1)
    study = study_of(sys.argv[1] if sys.argv[1:] else "resnet18")
    layers = factorised_layers(study)
    compare_forms(study, layers[len(layers) // 2])


if __name__ == "__main__":
    main()

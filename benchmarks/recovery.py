"""How recovery's damage falls with photos and with time, on fit photos that it did not see.

`cp` factorises most of ResNet-18 to 40% of its multiply-adds. `resolution` runs MobileNetV2 at 192 pixels. Each
distillation starts afresh from the refit, with no labels, and its last weights are scored even if they are worse.
"""

import argparse
import time
from dataclasses import replace

import onnx_ir as ir
import torch

from edgecc.data.samples import Samples
from edgecc.graph.in_torch.graph import TorchGraph
from edgecc.quality.metric import damage
from edgecc.recovery.distil import distillation
from edgecc.recovery.refit import Refit
from edgecc.search.choices import Resolution
from edgecc.search.study import Study
from edgecc.training.loop import train
from edgecc_passes.factorise.cp import CP, FactorizeCP
from edgecc_passes.resolution.shrinking import Shrink

from .common import print_header, print_row
from .factorising import KEPT_SHARE, factorised_layers, share_of
from .pruning import study_of

SCORED = slice(700, None)


class Scorer:
    """Damage on photos that nothing was fitted to."""

    def __init__(self, study: Study, samples: Samples) -> None:
        self._objective = study.objective
        self._batches = [(batch, study.probe.graph.run(batch)) for batch in samples.batches(8)]

    def __call__(self, model: ir.Model) -> str:
        graph = TorchGraph(model)
        damages = torch.stack([damage(self._objective, wanted, graph.run(batch)) for batch, wanted in self._batches])
        return f"{damages.mean():.3f} ± {damages.std() / len(damages) ** 0.5:.3f}"


def factorised(study: Study) -> ir.Model:
    technique, layers = FactorizeCP(study), factorised_layers(study)
    forms = {layer.name: (technique, CP(8 * round(KEPT_SHARE / share_of(CP(8), layer)))) for layer in layers}
    return Refit(study, forms, expected_damage=0.1)(study.model.clone()).model


def shrunk(study: Study) -> ir.Model:
    nodes = frozenset(node.name for node in study.model.graph)
    return Shrink(Resolution(nodes, (224, 224), (192, 192)))(study.model.clone()).model


CASES = {"cp": ("resnet18", factorised), "resolution": ("mobilenetv2", shrunk)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("--photos", type=int, nargs="+", default=[150, 600])
    parser.add_argument("--steps", type=int, nargs="*", default=[400, 1600, 6400], help="in samples")
    parser.add_argument("--augment", nargs="+", default=["crop"], help="add `mix` for mixup")
    given = parser.parse_args()
    torch.set_num_threads(1)
    name, compress = CASES[given.case]
    whole = study_of(name)
    score = Scorer(whole, whole.samples[SCORED])
    print_header("Photos", "Sample steps", "Damage", "CPU s")
    for photos in given.photos:
        study, began = replace(whole, samples=whole.samples[:photos]), time.process_time()
        model = compress(study)
        seconds = time.process_time() - began
        print_row(photos, 0, score(model), f"{seconds:.0f}")
        for steps in given.steps:
            config, began = distillation(study, model, Samples(()), steps), time.process_time()
            trained = train(model, replace(config, augment=tuple(given.augment))).model
            seconds = time.process_time() - began
            print_row(photos, steps, score(trained), f"{seconds:.0f}")


if __name__ == "__main__":
    main()

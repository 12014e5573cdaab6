"""Pruning criteria compared by the damage that they leave, and the speed of the torch interpreter that measures it.

python -m benchmarks.pruning [MODEL ...]
"""

import sys
import time

import numpy as np
import torch

from edgecc.backend import load_backend
from edgecc.data.load import load_samples
from edgecc.graph.load import load_source
from edgecc.graph.ports import ports_of
from edgecc.quality.select import choose_metric
from edgecc.search.choices import Choice
from edgecc.search.study import Study
from edgecc_passes.prune import PruneChannels
from edgecc_passes.prune.criteria import CRITERIA

from .common import FIT_PHOTOS, imagenet_model, print_header, print_row

REMOVED_SHARE = 1 / 8


def study_of(name: str) -> Study:
    """Statistics come from the first photos and the probe uses the last, so damage is measured on unseen ones."""
    model = load_source(imagenet_model(name)).model
    photos = load_samples(FIT_PHOTOS, ports_of(model.graph.inputs), "imagenet")
    photos = photos.subset(np.random.default_rng(0).permutation(len(photos)))
    return Study(model, photos, choose_metric("top1", model, photos), load_backend("tflite"))


def nearest_widths(choices: list[Choice]) -> list[Choice]:
    """For each group, the choice that removes nearest to `REMOVED_SHARE` of it, if that is under twice as much."""
    by_miss = sorted(choices, key=lambda each: -abs(1 - each.setting.kept / each.setting.total - REMOVED_SHARE))
    nearest = {choice.variable: choice for choice in by_miss}.values()
    return [choice for choice in nearest if choice.setting.kept > (1 - 2 * REMOVED_SHARE) * choice.setting.total]


def images_per_second(study: Study, *, backward: bool) -> float:
    graph = study.probe.graph
    batches = list(study.probe.samples.batches(graph.batch_size(backward=backward)))
    started = time.process_time()
    for batch in batches:
        outputs = graph.run({name: torch.tensor(array, requires_grad=backward) for name, array in batch.items()})
        if backward:
            sum(output.sum() for output in outputs.values()).backward()
    return len(study.probe.samples) / (time.process_time() - started)


def main() -> None:
    torch.set_num_threads(1)
    print_header("Model", "Criterion", "Groups cut", "Predicted damage", "Measured damage", "CPU s to propose")
    speeds = {}
    for name in sys.argv[1:] or ["resnet18", "mobilenetv2"]:
        study = study_of(name)
        assert study.statistics, "observed first, so that it is not timed"
        for criterion in CRITERIA:
            started = time.process_time()
            technique = PruneChannels(study, criterion)
            chosen = nearest_widths(list(technique.propose()))
            seconds = time.process_time() - started
            measured = study.probe.damage(technique.rewrite(chosen)(study.model.clone()).model)
            predicted = sum(choice.damage for choice in chosen)
            print_row(name, criterion, len(chosen), f"{predicted:.3f}", f"{measured:.3f}", f"{seconds:.1f}")
        speeds[name] = [images_per_second(study, backward=backward) for backward in (False, True)]
    print()
    print_header("Model", "Images a CPU second, forward", "Forward and backward")
    for name, rates in speeds.items():
        print_row(name, *(f"{rate:.0f}" for rate in rates))


if __name__ == "__main__":
    main()

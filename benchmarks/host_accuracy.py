"""`edgecc characterize` on this machine, against whole models, none of which it timed.

    python -m benchmarks.host_accuracy [GROUP...]

Models are timed as the probes are: the lower quartile of several medians, taken far apart. It needs timm.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import edgecc
from edgecc.backend import load_backend
from edgecc.backend.device import load_device
from edgecc.driver.probing import cost_model
from edgecc.driver.probing.probing import time_probes, typical_ms
from edgecc.transport.local import measure

from .common import print_header, print_row
from .host_models import DEVELOPMENT, HELD_OUT, models, steps

GROUPS = ("held-out", "development", "steps")
PASSES = 5


def main(groups: Sequence[str]) -> None:
    backend, began = load_backend("tflite"), time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        full = cost_model(edgecc.characterize("local", Path(folder) / "here.toml"), backend)
    print(f"characterize took {time.monotonic() - began:.0f} s\n")
    costs = {"characterize": full, "first use": cost_model(load_device("host"), backend)}
    drawn = models(HELD_OUT, backend, full), models(DEVELOPMENT, backend, full), steps()
    named = dict(zip(GROUPS, drawn, strict=True))

    def timer(paths: Sequence[Path]) -> list[float]:
        return [measure(backend, path, seconds=0.04).ms for path in paths]

    summary = []
    print_header("Group", "Model", "Form", "Measured, ms", *(f"Error, {title}" for title in costs))
    for group in groups:
        graphs = dict(named[group])
        times_ms = typical_ms(time_probes(backend, list(graphs.values()), timer, PASSES, limit_seconds=600))
        errors = {
            title: [cost.latency(each.kernels).ms / ms - 1 for each, ms in zip(graphs.values(), times_ms, strict=True)]
            for title, cost in costs.items()
        }
        for key, ms, *own in zip(graphs, times_ms, *errors.values(), strict=True):
            print_row(group, *key, f"{ms:.3g}", *(f"{error:+.0%}" for error in own))
        summary += [(group, title, *_figures(signed)) for title, signed in errors.items()]
    print()
    print_header("Group", "Profile", "Within 10%", "Median error", "Worst")
    for cells in summary:
        print_row(*cells)


def _figures(errors: Sequence[float]) -> tuple[str, str, str]:
    sizes = list(map(abs, errors))
    return (
        f"{sum(size <= 0.1 for size in sizes)} of {len(sizes)}",
        f"{statistics.median(sizes):.0%}",
        f"{max(sizes):.0%}",
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"of {', '.join(GROUPS)}; all by default")
    chosen = parser.parse_args().groups or GROUPS
    if unknown := set(chosen) - set(GROUPS):
        parser.error(f"no group is named {', '.join(unknown)}")
    main(chosen)

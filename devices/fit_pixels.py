"""Fits `pixel6.toml` and `pixel7.toml` to the published rows beside this file. It needs timm and tomli-w.

    python -m edgecc_devices.fit_pixels ../shared/tools/export_timm.py

A dozen rows cannot fix thirty prices. The prices start as reasoned in `cortex_x1.py`, and the rows move five groups
of them, each by one factor.
"""

import csv
import math
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import tomli_w
from scipy import optimize, stats

from edgecc.arrays import Array
from edgecc.backend import Backend, load_backend
from edgecc.cost.fitting import Observation, relative_work
from edgecc.cost.model import work_of
from edgecc.cost.probes import design
from edgecc.cost.profile import DeviceFile, Evidence, Profile, Scaling, price_tables
from edgecc.cost.retyping import blank_graph
from edgecc.graph.layers import LayerShape
from edgecc.graph.load import load_source
from edgecc.kernels.blank import blank_layer
from edgecc.precision import Precision

from .cortex_x1 import GROUPS, Prices, with_other_precisions
from .networks import network_file

FOLDER = Path(__file__).parent

# Standard deviations, in natural logarithms, of a reasoned price and of a published time.
_PRIOR_SPREAD = 0.4
_ROW_SPREAD = 0.08

# Each doubt is a 90% factor. They are independent, so their logarithms add in quadrature.
_OTHER_DEVICE = 1.2
_DOUBTS = {
    Precision.INT8: (1.0, ""),
    Precision.FP32: (1.4, "Float has no published time: a multiply-add is taken to cost four INT8 ones."),
    Precision.FP16: (1.5, "fp16 has no published time: it is taken to run in half precision, at 0.55 of float's time."),
    Precision.INT8_DYNAMIC: (
        1.35,
        "int8-dynamic has no published time: it is taken to cost INT8's products, and a pass over each layer's input.",
    ),
    Precision.INT4: (1.6, "int4 has no published time: dense layers are taken to cost as in INT8, and others more."),
    Precision.INT16X8: (2.5, "int16x8 has no published time: it is taken to run in scalar code, near 1.7 GMAC/s."),
}
_PIXEL7_INT8 = "The Pixel 7's time is extrapolated from the Pixel 6, which has the same Cortex-X1 core."
_TWO_THREADS = Scaling(
    threads=2,
    speedup=1.74,
    widen=1.25,
    assumption="Two threads are taken to be 1.74 times as fast as one, as ncnn is on two Cortex-A78AE cores.",
)
_TWO_THREADS_SOURCE = "Tencent/ncnn:benchmark/README.md@a4d2ea1d4422c9e849f166fd7a4aefb52f942f6a"


def fit(observations: Sequence[Observation]) -> Prices:
    """The most probable INT8 prices, given the reasoned ones and the rows."""
    shares = np.column_stack(
        [relative_work(observations, list(group)) @ list(group.values()) for group in GROUPS.values()]
    )

    # Work outside the groups, such as a float island, keeps its reasoned price.
    reasoned = with_other_precisions({name: price for group in GROUPS.values() for name, price in group.items()})
    fixed = relative_work(observations, list(reasoned)) @ list(reasoned.values()) - shares.sum(axis=1)

    def misfits(logs: Array) -> Array:
        return np.concatenate([np.log(fixed + shares @ np.exp(logs)) / _ROW_SPREAD, logs / _PRIOR_SPREAD])

    factors = np.exp(optimize.least_squares(misfits, np.zeros(len(GROUPS))).x)
    groups = zip(GROUPS.values(), factors.tolist(), strict=True)
    return {name: factor * price for group, factor in groups for name, price in group.items()}


def left_out_ratios(observations: Sequence[Observation], free: Prices) -> list[float]:
    """For each row, its time over the prediction of a fit that never saw it."""
    return [
        row.ratio(free | with_other_precisions(fit([other for other in observations if other is not row])))
        for row in observations
    ]


def spread_of(ratios: Sequence[float]) -> float:
    """The factor that holds nine new rows in ten."""
    return math.exp(stats.t.ppf(0.95, len(ratios)) * math.sqrt(np.mean(np.log(ratios) ** 2)))


def _rows(name: str) -> list[dict[str, str]]:
    with (FOLDER / name).open(encoding="utf-8", newline="") as file:
        return [row for row in csv.DictReader(file) if not row.get("excluded_because")]


def _network(row: dict[str, str], backend: Backend, exporter: Path) -> Observation:
    model = load_source(network_file(row["timm_name"], int(row["input_size"]), exporter)).model
    return Observation(work_of(blank_graph(model, Precision.INT8, backend).kernels, backend), float(row["latency_ms"]))


def _product(row: dict[str, str], backend: Backend) -> Observation:
    shape = LayerShape(int(row["depth"]), int(row["columns"]), batch=int(row["rows"]), dense=True)
    work = work_of([blank_layer(shape, Precision.INT8)], backend)
    # A microbenchmark calls the kernel alone, on weights that it has just used.
    observed = Observation(work, float(row["latency_ms"]))
    return replace(observed, work=work | {"int8.streamed_weights": 0.0, "shared.calls": 0.0})


def _write(name: str, description: str, prices: Prices, spread: float, sources: set[str], note: str = "") -> None:
    precisions = {}
    for precision, (doubt, assumption) in _DOUBTS.items():
        high = round(math.exp(math.hypot(math.log(spread), math.log(doubt))), 2)
        precisions[precision] = Evidence(
            basis="extrapolated" if assumption or note else "fitted",
            low=round(1 / high, 2),
            high=high,
            assumption=assumption or note,
        )
    profile = Profile(
        backend="tflite",
        conditions="XNNPACK on one Cortex-X1 core, pinned to it. The rows do not state the clock.",
        sources=tuple(sorted({*sources, _TWO_THREADS_SOURCE})),
        precisions=precisions,
        scaling=(_TWO_THREADS,),
        prices_ns=price_tables(prices),
    )
    device = DeviceFile(format=1, name=name, description=description, default_backend="tflite", profiles=(profile,))
    text = tomli_w.dumps(device.model_dump(mode="json", exclude_none=True))
    (FOLDER / f"{name}.toml").write_text(f"# Written by fit_pixels.py.\n{text}", encoding="utf-8")


def main(exporter: Path) -> None:
    backend = load_backend("tflite")
    free = dict.fromkeys(work_of((kernel for probe in design(backend) for kernel in probe.kernels), backend), 0.0)
    free |= _twins(free)
    network_rows, (product_row,) = _rows("pixel6_rows.csv"), _rows("pixel7_rows.csv")
    networks = [_network(row, backend, exporter) for row in network_rows]
    product = _product(product_row, backend)

    ratios = left_out_ratios(networks, free)
    spread, sources = spread_of(ratios), {row["source"] for row in network_rows}
    pixel6 = free | with_other_precisions(fit(networks))
    for row, seen, ratio in zip(network_rows, networks, ratios, strict=True):
        print(f"| {row['model']} | {seen.ms} | {seen.ms / ratio:.1f} | {1 / ratio - 1:+.0%} |")
    print(f"90% factor {spread:.2f}; the Pixel 7's product takes {product.ratio(pixel6):.2f} times the prediction")
    _write("pixel6", "Google Pixel 6 (Tensor G1)", pixel6, spread, sources)

    # The one time from a Pixel 7 joins the fit, and the interval is widened by at least its disagreement.
    doubt = max(math.log(_OTHER_DEVICE), abs(math.log(product.ratio(pixel6))))
    widened = math.exp(math.hypot(math.log(spread), doubt))
    pixel7 = free | with_other_precisions(fit([*networks, product]))
    _write("pixel7", "Google Pixel 7 (Tensor G2)", pixel7, widened, {*sources, product_row["source"]}, _PIXEL7_INT8)


def _twins(prices: Prices) -> Prices:
    """The probes try only a few kernels in fp16 and int4, which have all the features of fp32 and int8."""
    return {name.replace("fp32.", "fp16.").replace("int8.", "int4."): price for name, price in prices.items()}


if __name__ == "__main__":
    main(Path(sys.argv[1]))

"""Writes the file of every phone and board in `catalogue.py`, fitted to `rows.csv`. It needs timm.

python -m benchmarks.devices.fit
"""

import math
from collections.abc import Iterable
from functools import cache
from itertools import filterfalse

from edgecc.backend import LoadedBackend, backend_for
from edgecc.backend.device import HOST, load_device
from edgecc.backend.device_file import Evidence, Profile, price_tables
from edgecc.base.options import Options
from edgecc.cost.caches import as_whole_model
from edgecc.cost.fitting import Observation
from edgecc.cost.retyping import blank_graph
from edgecc.cost.work import is_extra, work_of
from edgecc.driver.probing.probes import design
from edgecc.graph.layers import LayerShape
from edgecc.graph.load import load_source
from edgecc.kernels.blank import blank_layer
from edgecc.precision import Precision

from .catalogue import CATALOGUE, SPEEDUPS, THREADS_SOURCE, Recipe
from .evidence import Row, combined, fitted_factors, flattened, predicted_ms, published_rows, spread_of
from .files import write_device
from .networks import network_file
from .priors import CPU_BESIDE_GPU, Core, Gpu, Groups, Prices

Observed = dict[Row, Observation]

_PRODUCT = "product-"
# The one network that is published in all of TensorRT's precisions, at the size where launches matter least.
_IN_EVERY_PRECISION = "YOLO26x"


def observe(rows: Iterable[Row]) -> Observed:
    """The work in each row whose network can be rebuilt. Each network is loaded once."""
    by_network: dict[tuple[str, int], list[Row]] = {}
    for row in (row for row in rows if row.network):
        by_network.setdefault((row.network, row.input_size), []).append(row)
    observed = {}
    for (network, size), own in by_network.items():
        model = None if network.startswith(_PRODUCT) else load_source(network_file(network, size)).model
        for row in own:
            backend = _backend(CATALOGUE[row.device].recipes[0].backend, row.unit)
            kernels = blank_graph(model, row.precision, backend).kernels if model else None
            work = as_whole_model(work_of(kernels, backend)) if kernels else _product_work(row, backend)
            observed[row] = Observation(work, row.latency_ms)
    return observed


def rows_for(recipe: Recipe, observed: Observed, *, excluded: bool = False) -> Observed:
    return {
        row: seen
        for row, seen in observed.items()
        if row.device in recipe.rows_of and row.unit == recipe.unit and bool(row.excluded_because) == excluded
    }


def reasoned(recipe: Recipe, threads: int) -> Groups:
    processor = recipe.processor
    return processor.groups(SPEEDUPS[threads]) if isinstance(processor, Core) else processor.groups()


def left_out_ms(recipe: Recipe, observed: Observed) -> dict[Row, float]:
    """For each row that gives the recipe its interval, the prediction of a fit that never saw that network."""
    own = {row: seen for row, seen in rows_for(recipe, observed).items() if row.device == recipe.rows_of[0]}

    def others(row: Row) -> list[Observation]:
        return [seen for other, seen in own.items() if _family(other) != _family(row)]

    return {row: predicted_ms(reasoned(recipe, recipe.row_threads), others(row), seen) for row, seen in own.items()}


def profile_of(recipe: Recipe, observed: Observed) -> Profile:
    rows, groups = rows_for(recipe, observed), reasoned(recipe, recipe.row_threads)
    prices = flattened(reasoned(recipe, recipe.threads), fitted_factors(groups, list(rows.values())))
    if recipe.unit == "gpu":
        prices |= _other_gpu_prices(recipe, prices)
    sources = {row.source for row in rows} | ({THREADS_SOURCE} if recipe.unit == "cpu" else set())
    sources |= {row.source for row in _in_every_precision().values() if recipe.backend == "onnx"}
    return Profile(
        backend=recipe.backend,
        unit=recipe.unit,  # type: ignore[arg-type]
        threads=recipe.threads,
        conditions=recipe.conditions,
        sources=tuple(sorted(sources)),
        precisions=_evidence(recipe, observed),
        scaling=recipe.scaling,
        prices_ns=price_tables((_xnnpack_features() if recipe.unit == "cpu" else {}) | prices),
    )


def _evidence(recipe: Recipe, observed: Observed) -> dict[Precision, Evidence]:
    rows, left_out = rows_for(recipe, observed), left_out_ms(recipe, observed)
    spread = spread_of([row.latency_ms / ms for row, ms in left_out.items()])
    # A related device is in doubt by at least as much as its own rows disagree.
    groups, base = reasoned(recipe, recipe.row_threads), [rows[row] for row in left_out]
    ratios = [row.latency_ms / predicted_ms(groups, base, rows[row]) for row in rows.keys() - left_out.keys()]
    apart = max((math.exp(abs(math.log(ratio))) for ratio in ratios), default=1.0)
    shared = max(recipe.doubt.factor if recipe.doubt else 1.0, apart)
    evidence = {}
    for precision, stated in recipe.precisions.items():
        own = None if any(row.precision is precision for row in rows) else stated
        high = round(combined(spread, shared, own.factor if own else 1.0), 2)
        assumption = "\n".join(doubt.assumption for doubt in (recipe.doubt, own) if doubt)
        is_fitted = not assumption and all(row.is_controlled for row in rows)
        evidence[precision] = Evidence(
            basis="fitted" if is_fitted else "extrapolated", low=round(1 / high, 2), high=high, assumption=assumption
        )
    return evidence


def _other_gpu_prices(recipe: Recipe, half: Prices) -> Prices:
    """A phone computes in fp16 whatever the file holds. In TensorRT a precision changes all but the launches."""
    times = _in_every_precision()
    prices = dict(CPU_BESIDE_GPU) if recipe.backend == "tflite" else {}
    launches = reasoned(recipe, 1)["launches"]
    for precision in recipe.precisions:
        factor = times[precision].latency_ms / times[Precision.FP16].latency_ms if recipe.backend == "onnx" else 1.0
        for name, price in half.items():
            if name.startswith("fp16."):
                prices[name.replace("fp16", precision)] = price * (1.0 if name in launches else factor)
    if recipe.backend == "onnx" and isinstance(gpu := recipe.processor, Gpu):
        # The published fp32 is TF32, on tensor cores. The CUDA cores do true fp32, at half their rate in fp16.
        for work in ("macs", "window_macs"):
            on_cuda_cores = half[f"fp16.{work}"] * gpu.product_gmacs / (gpu.vector_gmacs / 2)
            prices[f"fp32.{work}"] = max(prices[f"fp32.{work}"], on_cuda_cores)
    return prices


def _in_every_precision() -> dict[Precision, Row]:
    return {row.precision: row for row in published_rows() if row.model == _IN_EVERY_PRECISION}


def _family(row: Row) -> tuple[str, Precision]:
    """Two sources may time one network, with different heads. They are left out together."""
    return row.network.partition("+")[0], row.precision


def _product_work(row: Row, backend: LoadedBackend) -> dict[str, float]:
    """A microbenchmark calls the kernel alone, on weights that it has just used."""
    rows, depth, columns = map(int, row.network.removeprefix(_PRODUCT).split("x"))
    layer = blank_layer(LayerShape(depth, columns, batch=rows, dense=True), row.precision)
    return work_of([layer], backend) | {"shared.calls": 0.0}


@cache
def _backend(name: str, unit: str) -> LoadedBackend:
    return backend_for(Options.model_validate({"target": "", "backend": name, "unit": unit}), load_device(HOST))


@cache
def _xnnpack_features() -> Prices:
    """All that need a price, free. fp16 and int4, which have few probes, have the features of fp32 and INT8."""
    backend = _backend("tflite", "cpu")
    names = as_whole_model(work_of((kernel for probe in design(backend) for kernel in probe.kernels), backend))
    twins = (name.replace("fp32.", "fp16.").replace("int8.", "int4.") for name in names)
    return dict.fromkeys(filterfalse(is_extra, [*names, *twins]), 0.0)


def write_catalogue(observed: Observed) -> None:
    for name, entry in CATALOGUE.items():
        write_device(name, [profile_of(recipe, observed) for recipe in entry.recipes])


if __name__ == "__main__":
    write_catalogue(observe(row for row in published_rows() if not row.excluded_because))

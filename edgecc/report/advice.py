"""What would help, when a limit was missed."""

import math
import os
from collections.abc import Iterator, Sequence

from ..backend import backend_for
from ..cost.latency import Latency
from ..cost.model import cost_model
from ..cost.retyping import blank_graph
from ..errors import InputError
from ..job import Job
from ..options import Interface
from ..precision import Precision
from ..search.outlook import Outlook
from ..search.workbench import Attempt
from ..transport.local import measure
from ..units import format_bytes, format_ms
from .schema import Miss, TradeOff

_MORE_THREADS = (2, 4)
_SMALLEST_USEFUL_SIDE = 16


def advise(
    job: Job, outlook: Outlook, attempt: Attempt, missed: Sequence[Miss], trade_offs: Sequence[TradeOff]
) -> Iterator[str]:
    limits = {miss.limit: miss for miss in missed}
    if limits and not job.has_data:
        yield from _what_data_buys(outlook)
    if "max_drop" in limits:
        yield from _about_the_floor(job, attempt, limits["max_drop"], trade_offs)
    if "budget_ms" in limits:
        yield f"--budget {math.ceil(limits['budget_ms'].reached * 10) / 10:g}ms would fit this attempt"
        yield from _other_hardware(job, attempt)
        yield from _smaller_input(attempt, limits["budget_ms"])
    if limits.keys() & {"size_bytes", "flash_bytes", "ram_bytes"} and outlook.hopeless:
        yield "the limit is far below what compression without training can reach: start from a smaller model"
    if limits.keys() - {"max_drop"} and job.options.precision is not None:
        yield f"without --precision {job.precision}, the cost model could choose a cheaper one"


def _what_data_buys(outlook: Outlook) -> Iterator[str]:
    sentence = "--data with a few hundred unlabeled samples would allow pruning, factorising and static INT8"
    if price := outlook.plain_prices.get(Precision.INT8):
        cost = f"{format_ms(price.ms)} (at most {format_ms(price.high_ms)}) and {format_bytes(round(price.size_bytes))}"
        sentence += f"; INT8 alone is predicted to take {cost}"
    yield sentence


def _about_the_floor(job: Job, attempt: Attempt, miss: Miss, trade_offs: Sequence[TradeOff]) -> Iterator[str]:
    yield f"--max-drop {math.ceil(miss.reached * 10) / 10:g} would accept this attempt"
    within = [each.latency_ms for each in trade_offs if each.drop <= miss.wanted]
    if job.limits.budget_ms and within:
        budget_ms = min(within) * attempt.latency.high_ms / attempt.latency.ms
        if budget_ms > job.limits.budget_ms:
            yield f"a budget of about {format_ms(budget_ms)} is predicted to keep the drop within {miss.wanted:g}"
    if job.has_data:
        yield "more samples, or --effort thorough, lower the drop and narrow its error"


def _other_hardware(job: Job, attempt: Attempt) -> Iterator[str]:
    options = job.options
    for threads in (each for each in _MORE_THREADS if each > options.threads and options.unit == "cpu"):
        if latency := _on_threads(job, attempt, threads):
            yield f"--threads {threads}: {format_ms(latency.ms)} ({latency.basis})"
    if options.unit == "cpu" and not job.device.is_host and not job.device.core:
        yield _on_gpu(job)


def _on_threads(job: Job, attempt: Attempt, threads: int) -> Latency | None:
    if job.device.is_host:
        return measure(job.backend, attempt.path, threads) if threads <= (os.cpu_count() or 1) else None
    try:
        return cost_model(job.device, job.backend, "cpu", threads).latency(attempt.kernels.kernels)
    except InputError:
        return None


def _on_gpu(job: Job) -> str:
    """The source itself, scheduled for the GPU, in the precision that the GPU computes in."""
    if all(profile.unit != "gpu" for profile in job.device.profiles):
        return f"the profile of {job.device.name} has no figures for a GPU"
    backend = backend_for(job.options.model_copy(update={"unit": "gpu", "interface": Interface()}), job.device)
    if refusals := backend.refusals(job.float_model):
        return f"--unit gpu would not take {refusals[0].node!r}: {refusals[0].reason}"
    kernels = blank_graph(job.float_model, Precision.FP16, backend).kernels
    latency = cost_model(job.device, backend, "gpu").latency(kernels)
    return f"--unit gpu: {format_ms(latency.ms)} in fp16, uncompressed ({latency.basis})"


def _smaller_input(attempt: Attempt, miss: Miss) -> Iterator[str]:
    """A convolutional network's time follows the area of its image."""
    images = [port for port in attempt.inputs if len(port.shape) == 4]
    if len(images) != 1:
        return
    height, width = sorted(images[0].shape[1:])[1:]
    side = max(math.sqrt(miss.wanted / miss.reached), 0.5)
    smaller = [int(each * side) // 8 * 8 for each in (height, width)]
    if min(smaller) >= _SMALLEST_USEFUL_SIDE:
        ms = attempt.latency.ms * math.prod(smaller) / (height * width)
        yield f"exporting the model for a {smaller[0]} x {smaller[1]} input: about {format_ms(ms)}, by area"

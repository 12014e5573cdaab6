"""The one form of cost model: the back end's amounts of work, times the device's price for each."""

from collections.abc import Iterable
from functools import cache

from ..backend import Backend
from ..errors import InputError
from ..graph.layers import LayerShape
from ..kernels.blank import blank_layer
from ..kernels.graph import Kernel
from ..precision import Precision
from .device import Device
from .latency import Basis, Latency
from .profile import Evidence, Profile

_CHANNEL_STEPS = (4, 8, 16, 32, 64)


class CostModel:
    def __init__(self, profile: Profile, backend: Backend, device_name: str) -> None:
        self.profile = profile
        self.precisions = tuple(precision for precision in Precision if precision in profile.precisions)
        self._backend, self._device_name = backend, device_name
        self._prices_ms = {
            f"{family}.{feature}": price_ns / 1e6
            for family, table in profile.prices_ns.items()
            for feature, price_ns in table.items()
        }
        self._layer_ms = cache(lambda *layer: self._price(blank_layer(*layer)))

    def kernel_ms(self, kernel: Kernel) -> float:
        """The predicted time of a kernel that is not yet scheduled. Its weights are never read."""
        if kernel.algorithm is not None and (shape := kernel.layer_shape) is not None:
            return self._layer_ms(shape, kernel.precision, kernel.algorithm)
        return self._price(kernel)

    def high_factor(self, precision: Precision) -> float:
        """The top of the interval, as a multiple of `kernel_ms`."""
        return self._evidence(precision).high

    def latency(self, kernels: Iterable[Kernel]) -> Latency:
        times: dict[Precision, float] = {}
        for kernel in kernels:
            times[kernel.precision] = times.get(kernel.precision, 0.0) + self.kernel_ms(kernel)
        parts = [(ms, self._evidence(precision)) for precision, ms in times.items()]
        used = [evidence for _, evidence in parts] or [self._evidence(Precision.FP32)]
        basis: Basis = "fitted" if all(evidence.basis == "fitted" for evidence in used) else "extrapolated"
        return Latency(
            ms=sum(times.values()),
            low_ms=sum(ms * evidence.low for ms, evidence in parts),
            high_ms=sum(ms * evidence.high for ms, evidence in parts),
            basis=basis,
            unit=self.profile.unit,
            threads=self.profile.threads,
        )

    def channel_step(self, precision: Precision) -> int:
        """The width of the staircase in output channels: the widest step whose first half costs nearly all of it."""

        def ms(channels: int) -> float:
            return self._layer_ms(LayerShape(256, 256 + channels, (28, 28)), precision, None)

        flat = [step for step in _CHANNEL_STEPS if ms(step // 2) - ms(0) > 0.75 * (ms(step) - ms(0))]
        return max(flat, default=_CHANNEL_STEPS[0])

    def assumptions(self, precisions: Iterable[Precision]) -> tuple[str, ...]:
        """What a prediction at these precisions takes on trust."""
        stated = (self._evidence(precision).assumption for precision in sorted(set(precisions)))
        return tuple(dict.fromkeys(filter(None, stated)))

    def _evidence(self, precision: Precision) -> Evidence:
        if precision not in self.profile.precisions:
            raise InputError(
                f"{self._device_name} has no latency evidence for {precision}",
                f"Choose --precision from: {', '.join(self.precisions)}",
            )
        return self.profile.precisions[precision]

    def _price(self, kernel: Kernel) -> float:
        self._evidence(kernel.precision)
        work = work_of([kernel], self._backend)
        if unpriced := sorted(work.keys() - self._prices_ms.keys()):
            raise InputError(
                f"the profile of {self._device_name} has no price for {', '.join(unpriced)}",
                "Add each under prices_ns in the device file. Write 0 for work that is free.",
            )
        return sum(amount * self._prices_ms[feature] for feature, amount in work.items())


def work_of(kernels: Iterable[Kernel], backend: Backend) -> dict[str, float]:
    """The sum of the features of all the calls that compute these kernels."""
    work: dict[str, float] = {}
    for kernel in kernels:
        for call in backend.schedule(kernel):
            for feature, amount in backend.features(call).items():
                work[feature] = work.get(feature, 0.0) + amount
    return work


def cost_model(device: Device, backend: Backend, unit: str = "cpu", threads: int = 1) -> CostModel:
    if not device.is_host:
        return CostModel(device.profile(backend.name, unit, threads), backend, device.name)
    # Timing needs the runtime and a solver, which other devices do without.
    from .host import host_profile

    return CostModel(host_profile(backend, unit, threads), backend, device.name)

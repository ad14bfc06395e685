"""How hard a GPU worked between two reads. Nothing is judged by it, so a failed call only leaves a gap."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import pynvml as nv

from ...model.pci import Link
from ...model.reading import UNSUPPORTED, Reading
from .calls import ABSENT, optional

_METRICS = (
    nv.NVML_GPM_METRIC_SM_OCCUPANCY,
    nv.NVML_GPM_METRIC_DRAM_BW_UTIL,
    nv.NVML_GPM_METRIC_PCIE_TX_PER_SEC,
    nv.NVML_GPM_METRIC_PCIE_RX_PER_SEC,
)
_SHORTEST = 0.11  # GPM needs its samples over 100 ms apart
_MIB = 1 << 20
_NARROW = 1 << 32


class GpmLoad(NamedTuple):
    sm_occupancy: Reading[int] = UNSUPPORTED
    memory_bandwidth: Reading[int] = UNSUPPORTED
    pcie: Reading[int] = UNSUPPORTED


def capacity(link: Link) -> float:
    """Bytes a second in one direction, at the speed that the link rises to under load."""
    speed = link.max_speed or link.speed
    return speed * 1e9 * link.width / 8 * (0.8 if speed < 8 else 128 / 130)


def _percent(value: float | None) -> Reading[int]:
    return round(min(value, 100)) if value is not None and value >= 0 else UNSUPPORTED


class Gpm:
    """NVML's performance monitor, from Hopper on. Unlike DCGM's profiling, it does not lock users' profilers out."""

    def __init__(self) -> None:
        self._supported: bool | None = None
        self._samples: list[Any] = []  # the older, then the newer; they last as long as the worker
        self._sampled: float | None = None
        self._load = GpmLoad()

    def read(self, handle: object, link: Reading[Link], in_use: bool) -> GpmLoad:
        if not self._is_supported(handle):
            return GpmLoad()
        now = time.monotonic()
        if not in_use:  # sampling would be most of what an idle host costs
            self._sampled = None
            return GpmLoad(0, 0, 0 if isinstance(link, Link) else UNSUPPORTED)
        if self._sampled is None or now - self._sampled >= _SHORTEST:
            try:
                self._load, self._sampled = self._measure(handle, link), now
            except nv.NVMLError:
                self._load, self._sampled = GpmLoad(), None
        return self._load

    def _is_supported(self, handle: object) -> bool:
        if self._supported is None:
            try:
                self._supported = bool(nv.nvmlGpmQueryDeviceSupport(handle).isSupportedDevice)
            except nv.NVMLError as error:
                self._supported = False if error.value in ABSENT else None
        return bool(self._supported)

    def _measure(self, handle: object, link: Reading[Link]) -> GpmLoad:
        while len(self._samples) < 2:
            self._samples.append(nv.nvmlGpmSampleAlloc())
        self._samples.reverse()
        nv.nvmlGpmSampleGet(handle, self._samples[1])
        if self._sampled is None:
            return GpmLoad()
        request = nv.c_nvmlGpmMetricsGet_t()
        request.version, request.numMetrics = nv.NVML_GPM_METRICS_GET_VERSION, len(_METRICS)
        request.sample1, request.sample2 = self._samples
        metrics = request.metrics[: len(_METRICS)]
        for metric, number in zip(metrics, _METRICS, strict=True):
            metric.metricId, metric.nvmlReturn = number, nv.NVML_ERROR_NOT_SUPPORTED
        if optional(nv.nvmlGpmMetricsGet, request) is None:
            return GpmLoad()
        occupancy, memory, sent, received = (
            None if metric.nvmlReturn or math.isnan(metric.value) else metric.value for metric in metrics
        )
        pcie = None
        if isinstance(link, Link) and sent is not None and received is not None:
            pcie = 100 * max(sent, received) * _MIB / capacity(link)
        return GpmLoad(_percent(occupancy), _percent(memory), _percent(pcie))


class PcieCounters:
    """The load from the counts of bytes sent and received, for GPUs without GPM.

    Drivers keep 32 bits of them, which a busy link goes round many times in a second. So the load is given only
    if the link cannot have gone round unseen, or once a larger count has shown that the counters are wider.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._last: tuple[float, list[int]] | None = None
        self._wrap = _NARROW

    def read(self, readings: Sequence[Reading[int]], link: Reading[Link]) -> Reading[int]:
        counts = [count for count in readings if isinstance(count, int)]
        now, last = self._clock(), self._last
        self._last = (now, counts) if len(counts) == len(readings) else None
        if any(count >= _NARROW for count in counts):
            self._wrap = 1 << 64
        if last is None or self._last is None or not isinstance(link, Link):
            return UNSUPPORTED
        most = capacity(link) * (now - last[0])
        moved = max((new - old) % self._wrap for new, old in zip(counts, last[1], strict=True))
        if not 0 < most < self._wrap or moved > 2 * most:  # more than the link can carry: the count began anew
            return UNSUPPORTED
        return _percent(100 * moved / most)

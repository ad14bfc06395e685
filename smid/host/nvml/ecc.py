"""A GPU's totals of ECC errors."""

import time
from collections.abc import Callable

import pynvml as nv

from ...model.gpu import Ecc
from ...model.reading import GAPS, UNSUPPORTED, Reading, Unsupported
from .calls import Device, derive

_KINDS = {"corrected": nv.NVML_MEMORY_ERROR_TYPE_CORRECTED, "uncorrected": nv.NVML_MEMORY_ERROR_TYPE_UNCORRECTED}
_KEPT_FOR = 300.0  # an administrator may clear the lifetime totals


class EccCounts:
    """The lifetime totals grow only with those since the last reset, and it takes a reset to turn ECC off."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._volatile: dict[str, Reading[int]] = {}
        self._kept: Ecc | None = None
        self._kept_until = 0.0

    def read(self, device: Device) -> Reading[Ecc]:
        before, self._volatile = self._volatile, _totals(device, "volatile", nv.NVML_VOLATILE_ECC)
        steady = self._volatile == before and not any(isinstance(total, GAPS) for total in before.values())
        if steady and self._kept and self._clock() < self._kept_until:
            return self._kept
        ecc = self._read_all(device)
        # Not after the first reading of a new count, which the lifetime totals may lag behind.
        self._kept, self._kept_until = ecc if steady and isinstance(ecc, Ecc) else None, self._clock() + _KEPT_FOR
        return ecc

    def _read_all(self, device: Device) -> Reading[Ecc]:
        mode = device.get(nv.nvmlDeviceGetEccMode)
        if not isinstance(mode, GAPS) and not mode[0]:
            return UNSUPPORTED
        totals = self._volatile | _totals(device, "aggregate", nv.NVML_AGGREGATE_ECC)
        # Under MIG a GPU may have only the aggregate totals.
        present = {name: total for name, total in totals.items() if not isinstance(total, Unsupported)}
        return (
            derive(lambda *counts: Ecc(**dict(zip(present, counts, strict=True))), *present.values())
            if present
            else UNSUPPORTED
        )


def _totals(device: Device, period: str, counter: int) -> dict[str, Reading[int]]:
    return {
        f"{period}_{name}": device.get(nv.nvmlDeviceGetTotalEccErrors, kind, counter) for name, kind in _KINDS.items()
    }

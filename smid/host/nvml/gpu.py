"""One GPU's readings."""

import ctypes
from collections.abc import Callable
from typing import Any

import pynvml as nv

from ...model.gpu import Gpu, GpuError, NvLink, Remap, Retired
from ...model.heat import memory_margin
from ...model.pci import SPEEDS, Link
from ...model.reading import GAPS, UNSUPPORTED, Reading, Unknown, Unsupported, value_or
from ...model.text import printable
from .calls import Device, call_directly, derive, optional
from .ecc import EccCounts
from .fabric import read_fabric
from .load import Gpm, PcieCounters
from .nvlink import LinkErrors, Links

_FIELDS = (
    (nv.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION, 0),
    (nv.NVML_FI_DEV_MEMORY_TEMP, 0),
    (nv.NVML_FI_DEV_TEMPERATURE_GPU_MAX_TLIMIT, 0),
    (nv.NVML_FI_DEV_TEMPERATURE_MEM_MAX_TLIMIT, 0),
    (nv.NVML_FI_DEV_NVLINK_LINK_COUNT, 0),
    (nv.NVML_FI_DEV_PCIE_COUNT_TX_BYTES, 0),
    (nv.NVML_FI_DEV_PCIE_COUNT_RX_BYTES, 0),
)
# Some T.Limit GPUs answer the call for an absolute threshold with an offset near 0.
_ABSOLUTE_LIMITS = range(50, 131)
_LIMIT_OFFSETS = range(-30, 31)
_MOST_INSTANCES = 64
_MOST_PIDS = 256
_SMALLEST_CONTEXT = 8 << 20  # bytes; an unused GPU shows a few mebibytes as used


class GpuReader:
    """Kept for each UUID, to remember what does not change."""

    def __init__(self, pci: str, uuid: str) -> None:
        self.pci = pci
        self._uuid = uuid
        self._constants: dict[object, Any] = {}
        self._absent: set[object] = set()
        self._links, self._link_errors = Links(), LinkErrors()
        self._ecc = EccCounts()
        self._instances: list[tuple[str, str]] = []
        self._gpm, self._pcie_counters = Gpm(), PcieCounters()

    def read(self, device: Device, index: int, inforom_corrupted: bool | None) -> Gpu:
        get = device.get
        if inforom_corrupted:
            device.errors.add(GpuError.CORRUPTED_INFOROM)
        recovery_action, memory_temperature, core_offset, memory_offset, link_count, *pcie_bytes = device.fields(
            _FIELDS
        )
        memory_temperature = memory_temperature or UNSUPPORTED  # 0 where there is no sensor
        temperature = device.first(
            lambda handle: nv.nvmlDeviceGetTemperatureV(handle, nv.NVML_TEMPERATURE_GPU),
            lambda handle: nv.nvmlDeviceGetTemperature(handle, nv.NVML_TEMPERATURE_GPU),
        )
        margins = self._margins(device, temperature, memory_temperature, core_offset, memory_offset)
        # Version 2 leaves what the driver reserves out of `used`, as nvidia-smi does.
        memory = device.first(
            lambda handle: nv.nvmlDeviceGetMemoryInfo(handle, nv.nvmlMemory_v2), nv.nvmlDeviceGetMemoryInfo
        )
        rates = get(nv.nvmlDeviceGetUtilizationRates)
        mig: Reading[bool] = derive(lambda modes: bool(modes[0]), get(nv.nvmlDeviceGetMigMode))
        links: Reading[tuple[NvLink, ...]] = mig if isinstance(mig, Unknown) else UNSUPPORTED
        if not isinstance(mig, Unknown) and mig is not True:
            links = self._links.read(device, link_count)
        instances = read_instances(device.handle) if mig is True else []
        self._instances = value_or(instances, self._instances)  # one failed call must not change the labels
        memory_used: Reading[int] = derive(lambda memory: memory.used, memory)
        utilization: Reading[int] = derive(lambda rates: rates.gpu, rates)
        processes, pcie = read_processes(device.handle, memory_used), self._pcie(device)
        pids = tuple(processes) if isinstance(processes, dict) else processes
        load = self._gpm.read(device.handle, pcie, in_use=pids != () or value_or(utilization, 0) > 0)
        pstate = get(nv.nvmlDeviceGetPerformanceState)
        return Gpu(
            pci=self.pci,
            uuid=self._uuid,
            index=index,
            name=self._text(device, nv.nvmlDeviceGetName) or "",
            serial=self._text(device, nv.nvmlDeviceGetSerial),
            vbios=self._text(device, nv.nvmlDeviceGetVbiosVersion),
            minor=value_or(self._constant(device, nv.nvmlDeviceGetMinorNumber), None),
            inforom_pending=inforom_corrupted is None,
            recovery_action=recovery_action,
            mig=mig,
            mig_profiles=tuple(profile for profile, _ in self._instances),
            mig_uuids=tuple(uuid for _, uuid in self._instances),
            pids=pids,
            process_memory=tuple(used or 0 for used in value_or(processes, {}).values()),
            persistence=derive(bool, get(nv.nvmlDeviceGetPersistenceMode)),
            pstate=UNSUPPORTED if pstate == nv.NVML_PSTATE_UNKNOWN else pstate,
            utilization=utilization,
            sm_occupancy=load.sm_occupancy,
            memory_bandwidth=load.memory_bandwidth,
            pcie_load=value_or(load.pcie, value_or(self._pcie_counters.read(pcie_bytes, pcie), UNSUPPORTED)),
            memory_utilization=derive(lambda rates: rates.memory, rates),
            memory_used=memory_used,
            memory_free=derive(lambda memory: memory.free, memory),
            memory_total=derive(lambda memory: memory.total, memory),
            power=derive(_watts, get(nv.nvmlDeviceGetPowerUsage)),
            power_limit=derive(
                _watts, device.first(nv.nvmlDeviceGetEnforcedPowerLimit, nv.nvmlDeviceGetPowerManagementLimit)
            ),
            fan=self._unless_absent(device, nv.nvmlDeviceGetFanSpeed),
            sm_clock=get(nv.nvmlDeviceGetClockInfo, nv.NVML_CLOCK_SM),
            sm_clock_max=self._constant(device, nv.nvmlDeviceGetMaxClockInfo, nv.NVML_CLOCK_SM),
            memory_clock=get(nv.nvmlDeviceGetClockInfo, nv.NVML_CLOCK_MEM),
            clock_events=device.first(
                nv.nvmlDeviceGetCurrentClocksEventReasons, nv.nvmlDeviceGetCurrentClocksThrottleReasons
            ),
            temperature=temperature,
            temperature_margin=margins[0],
            memory_temperature=memory_temperature,
            memory_temperature_margin=margins[1],
            ecc=self._ecc.read(device),
            remap=derive(_remap, get(nv.nvmlDeviceGetRemappedRows)),
            retired=_retired(device, self._unless_absent(device, nv.nvmlDeviceGetRetiredPagesPendingStatus)),
            sram_threshold_exceeded=get(_sram_threshold_exceeded),
            unrepairable_memory=get(_unrepairable_memory),
            repair_pending=derive(any, get(nv.nvmlDeviceGetRepairStatus)),
            nvlinks=links,
            nvlink_errors=derive(lambda links: self._link_errors.read(device, links), links),
            fabric=read_fabric(device),
            pcie=pcie,
            pcie_replays=get(nv.nvmlDeviceGetPcieReplayCounter),
            errors=tuple(sorted(device.errors)),  # last: any call above may add one
        )

    def _constant(self, device: Device, function: Callable[..., Any], *args: int) -> Any:
        key = (function, args)
        if key not in self._constants or isinstance(self._constants[key], Unknown):
            self._constants[key] = device.get(function, *args, probing=True)
        return self._constants[key]

    def _unless_absent(self, device: Device, function: Callable[..., Any]) -> Any:
        """What a GPU lacks, such as a fan, is asked for only once."""
        if function in self._absent:
            return UNSUPPORTED
        if (reading := device.get(function)) is UNSUPPORTED:
            self._absent.add(function)
        return reading

    def _pcie(self, device: Device) -> Reading[Link]:
        def link(generation: int, width: int) -> Reading[Link]:
            if generation not in SPEEDS or not width:  # a GPU joined to its CPU by other means
                return UNSUPPORTED
            return Link(
                speed=SPEEDS[generation],
                width=width,
                max_speed=SPEEDS.get(value_or(self._constant(device, nv.nvmlDeviceGetMaxPcieLinkGeneration), 0)),
                max_width=value_or(self._constant(device, nv.nvmlDeviceGetMaxPcieLinkWidth), None),
            )

        get = device.get
        return derive(link, get(nv.nvmlDeviceGetCurrPcieLinkGeneration), get(nv.nvmlDeviceGetCurrPcieLinkWidth))

    def _text(self, device: Device, function: Callable[..., Any]) -> str | None:
        return printable(value_or(self._constant(device, function), "")) or None

    def _margins(
        self,
        device: Device,
        core: Reading[int],
        memory: Reading[int],
        core_offset: Reading[int],
        memory_offset: Reading[int],
    ) -> tuple[Reading[int], Reading[int]]:
        """Degrees left. Older GPUs state each maximum; T.Limit GPUs count down, and state each on that scale."""
        counts_down = any(
            isinstance(offset, int) and offset in _LIMIT_OFFSETS for offset in (core_offset, memory_offset)
        )
        t_limit = device.get(nv.nvmlDeviceGetMarginTemperature) if counts_down else UNSUPPORTED

        def distance(offset: Reading[int]) -> Reading[int]:
            if isinstance(offset, int) and offset not in _LIMIT_OFFSETS:
                return UNSUPPORTED
            return derive(lambda t_limit, offset: t_limit - offset, t_limit, offset)

        of_core = _best(distance(core_offset), self._below(device, nv.NVML_TEMPERATURE_THRESHOLD_GPU_MAX, core))
        of_memory = _best(
            self._below(device, nv.NVML_TEMPERATURE_THRESHOLD_MEM_MAX, memory),
            derive(memory_margin, distance(memory_offset), core, memory),
        )
        return of_core, UNSUPPORTED if memory is UNSUPPORTED else of_memory

    def _below(self, device: Device, threshold: int, temperature: Reading[int]) -> Reading[int]:
        limit = self._constant(device, nv.nvmlDeviceGetTemperatureThreshold, threshold)
        if not isinstance(limit, Unknown) and value_or(limit, 0) not in _ABSOLUTE_LIMITS:
            return UNSUPPORTED
        return derive(lambda limit, temperature: limit - temperature, limit, temperature)


def _best(*readings: Reading[int]) -> Reading[int]:
    """The first value. Without one, unknown outweighs unsupported."""
    return min(readings, key=lambda reading: (isinstance(reading, GAPS), isinstance(reading, Unsupported)))


def _watts(milliwatts: int) -> float:
    return milliwatts / 1000


def _remap(rows: tuple[int, int, int, int]) -> Remap:
    return Remap(correctable=rows[0], uncorrectable=rows[1], pending=bool(rows[2]), failed=bool(rows[3]))


def _retired(device: Device, pending: Reading[int]) -> Reading[Retired]:
    if isinstance(pending, GAPS):
        return pending

    def count(cause: int) -> object:
        pages = device.first(
            lambda handle: len(nv.nvmlDeviceGetRetiredPages(handle, cause)),
            lambda handle: len(nv.nvmlDeviceGetRetiredPages_v2(handle, cause)),
        )
        return 0 if isinstance(pages, Unsupported) else pages

    return derive(
        lambda single, double: Retired(single_bit=single, double_bit=double, pending=bool(pending)),
        count(nv.NVML_PAGE_RETIREMENT_CAUSE_MULTIPLE_SINGLE_BIT_ECC_ERRORS),
        count(nv.NVML_PAGE_RETIREMENT_CAUSE_DOUBLE_BIT_ECC_ERROR),
    )


def _sram_threshold_exceeded(handle: object) -> bool:
    status = nv.c_nvmlEccSramErrorStatus_v1_t()
    nv.nvmlDeviceGetSramEccErrorStatus(handle, ctypes.byref(status))
    return bool(status.bThresholdExceeded)


def _unrepairable_memory(handle: object) -> bool:
    # The binding's struct starts with a version that the C struct lacks, so its wrapper always gives 0.
    flag = ctypes.c_uint()
    call_directly("nvmlDeviceGetUnrepairableMemoryFlag_v1", handle, ctypes.byref(flag))
    return bool(flag.value)


def read_instances(handle: object) -> Reading[list[tuple[str, str]]]:
    """The profile and UUID of each MIG instance."""
    instances = []
    try:
        for index in range(min(nv.nvmlDeviceGetMaxMigDeviceCount(handle), _MOST_INSTANCES)):
            try:
                instance = nv.nvmlDeviceGetMigDeviceHandleByIndex(handle, index)
            except nv.NVMLError_NotFound:
                continue
            profile = nv.nvmlDeviceGetName(instance).partition(" MIG ")[2]  # NVIDIA H100 80GB HBM3 MIG 3g.40gb
            instances.append((printable(profile), printable(nv.nvmlDeviceGetUUID(instance))))
    except (nv.NVMLError, UnicodeDecodeError):
        return UNSUPPORTED
    return instances


def read_processes(handle: object, memory_used: Reading[int]) -> Reading[dict[int, int | None]]:
    """The bytes that each pid uses, where the driver tells."""
    # By their versioned names: the plain ones raise an error of another class on an old driver.
    processes = optional(nv.nvmlDeviceGetComputeRunningProcesses_v3, handle)
    if processes is None:
        return UNSUPPORTED
    if not isinstance(memory_used, int) or memory_used >= _SMALLEST_CONTEXT:
        processes += optional(nv.nvmlDeviceGetGraphicsRunningProcesses_v3, handle) or []
    used = {process.pid: process.usedGpuMemory for process in processes}
    return {pid: used[pid] for pid in sorted(used)[:_MOST_PIDS]}

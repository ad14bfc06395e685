"""A GPU's registration with the NVSwitch fabric."""

from ctypes import byref
from typing import Any
from uuid import UUID

import pynvml as nv

from ...model.gpu import Fabric, FabricState
from ...model.reading import UNSUPPORTED, Reading
from .calls import ABSENT, Device, derive, describe

_STATES = {1: FabricState.NOT_STARTED, 2: FabricState.IN_PROGRESS, 3: FabricState.COMPLETED}
_UNHEALTHY, _LIMITED = 2, 3  # the health summary
# The mask is not 0 when healthy: each two-bit flag is 0 unsupported, 1 true or 2 false.
_FAULT_FLAGS = {4: "unhealthy route"}
_LIMIT_FLAGS = {0: "degraded bandwidth", 2: "route recovery in progress", 6: "access timeout recovery in progress"}
_MISCONFIGURATIONS = {
    2: "wrong system GUID",
    3: "wrong chassis serial number",
    4: "no partition",
    5: "too few NVLinks",
    6: "incompatible GPU firmware",
    7: "invalid location",
    8: "invalid GPU state",
    9: "fabric out of sync",
}


def read_fabric(device: Device) -> Reading[Fabric]:
    info = device.first(
        lambda handle: _fill(nv.nvmlDeviceGetGpuFabricInfoV, handle, nv.c_nvmlGpuFabricInfo_v3_t()),
        lambda handle: _fill(nv.nvmlDeviceGetGpuFabricInfoV, handle, nv.c_nvmlGpuFabricInfo_v2_t()),
        lambda handle: _fill(nv.nvmlDeviceGetGpuFabricInfo, handle, nv.c_nvmlGpuFabricInfo_t()),
    )
    return derive(_fabric, info)


def _fill(function: Any, handle: object, info: Any) -> Any:
    function(handle, byref(info))
    return info


def _fabric(info: Any) -> Reading[Fabric]:
    state = _STATES.get(info.state)
    if state is not FabricState.COMPLETED:
        return Fabric(state=state) if state else UNSUPPORTED
    if info.status in ABSENT:
        return UNSUPPORTED
    if info.status:
        return Fabric(state=state, error=describe(info.status))

    mask, summary = getattr(info, "healthMask", 0), getattr(info, "healthSummary", 0)
    faults, limits = _flags(mask, _FAULT_FLAGS), _flags(mask, _LIMIT_FLAGS)
    if (misconfiguration := mask >> 8 & 0xF) > 1:
        faults.append(f"misconfigured: {_MISCONFIGURATIONS.get(misconfiguration, misconfiguration)}")
    if summary == _UNHEALTHY:
        faults.append("unhealthy")
    elif summary == _LIMITED:
        limits.append("limited capacity")
    cluster = bytes(info.clusterUuid)
    return Fabric(
        state=state,
        cluster_uuid=str(UUID(bytes=cluster)) if any(cluster) else None,
        clique=info.cliqueId,
        faults=tuple(faults),
        limits=tuple(limits),
    )


def _flags(mask: int, names: dict[int, str]) -> list[str]:
    return [name for shift, name in names.items() if mask >> shift & 3 == 1]

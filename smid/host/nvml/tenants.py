"""What a GPU is divided into, and who runs on it."""

import pynvml as nv

from ...model.reading import UNSUPPORTED, Reading
from ...model.text import printable
from .calls import optional

_MOST_INSTANCES = 64
_MOST_PIDS = 256
_SMALLEST_CONTEXT = 8 << 20  # bytes; an unused GPU shows a few mebibytes as used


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


def read_pids(handle: object, memory_used: Reading[int]) -> Reading[tuple[int, ...]]:
    # By their versioned names: the plain ones raise an error of another class on an old driver.
    processes = optional(nv.nvmlDeviceGetComputeRunningProcesses_v3, handle)
    if processes is None:
        return UNSUPPORTED
    if not isinstance(memory_used, int) or memory_used >= _SMALLEST_CONTEXT:
        processes += optional(nv.nvmlDeviceGetGraphicsRunningProcesses_v3, handle) or []
    return tuple(sorted({process.pid for process in processes})[:_MOST_PIDS])

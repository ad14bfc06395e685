"""Making the clients of a device let go of it. Each is remembered first, and comes back in the reverse order."""

from collections.abc import Collection

from smid.host.processes.holders import FABRIC_MANAGER, GPU_FILES, NVIDIA_FILES, PERSISTENCED, Holder, holders
from smid.model.reading import value_or
from smid.model.repair import Undo
from smid.model.text import listed
from smid.repair.remediation import Failed, Job, Wait

from .client_pods import stop_pods
from .commands import ask, change, is_active, linger
from .in_the_way import need_movable, need_no_holder
from .reach import stops_all_gpu_work
from .smi import nvidia_smi

__all__ = ["active", "free_gpus", "need_freeable", "need_no_holder", "stop"]

# They depend on each other, so one that is left running would start another again, or be stopped with it for good.
_MONITOR_UNITS = (
    "nvsm.service",
    "nvsm-core.service",
    "nvidia-dcgm-exporter.service",
    "dcgm-exporter.service",
    "nvidia-dcgm.service",
    "dcgm.service",
    "cuda-dcgm.service",  # as Base Command Manager names it
    "nv-hostengine.service",
)
# In the order of stopping.
_CLIENT_UNITS = (
    *_MONITOR_UNITS,
    "nvidia-mps.service",
    "nvidia-imex.service",
    "nvidia-gridd.service",
    "nvidia-topologyd.service",
    "nvidia-powerd.service",
)
_FABRIC_MANAGER_UNIT = "nvidia-fabricmanager.service"
_PERSISTENCED_UNIT = "nvidia-persistenced.service"
_LETTING_GO = 2  # seconds, for nvidia-persistenced


def need_freeable(job: Job, only: Collection[str] = ()) -> None:
    """Find out, before any work is lost, whether `free_gpus` would fail."""
    units = {f"unit {unit}" for unit in (*_CLIENT_UNITS, _FABRIC_MANAGER_UNIT, _PERSISTENCED_UNIT)}

    def lets_go(holder: Holder) -> bool:
        return holder.owner in units or (bool(only) and holder.name in (FABRIC_MANAGER, PERSISTENCED))

    need_movable(job, _files(job, only), lets_go)


def free_gpus(job: Job, only: Collection[str] = ()) -> None:
    """Free the GPUs with these UUIDs, and leave all else running. With none named, free the whole driver."""
    job.sleep()
    if only and stops_all_gpu_work(job, [gpu.id for gpu in job.snapshot.gpus if gpu.uuid in only]):
        _need_no_gpu_work(job)
    if not job.close_nvml():
        raise Failed("smid's own NVML process is stuck in the driver")
    files = _files(job, only)
    stop_pods(job, holders(job.root, files), every_client=not only)
    _end_persistence(job, only)
    # An A100 behind NVSwitches can be reset alone only while Fabric Manager runs.
    units = _holding(job, files) if only else [*_CLIENT_UNITS, _FABRIC_MANAGER_UNIT, _PERSISTENCED_UNIT]
    units = active(job, *units)
    if _PERSISTENCED_UNIT in units:
        _keep_other_modes(job, only)
    stop(job, units)
    need_no_holder(job, files, but=FABRIC_MANAGER if only else None)


def active(job: Job, *units: str) -> list[str]:
    return [unit for unit in units if is_active(job, unit)] if job.root.find("systemctl") else []


def stop(job: Job, units: list[str]) -> None:
    for unit in units:
        job.remember(Undo(f"start {unit}", ("systemctl", "start", unit)))
        change(job, "systemctl", "stop", unit)


def _files(job: Job, only: Collection[str]) -> str:
    minors = {gpu.uuid: gpu.minor for gpu in job.snapshot.gpus}
    if any(minors.get(uuid) is None for uuid in only):
        return GPU_FILES
    return "|".join(f"nvidia{minors[uuid]}" for uuid in only) or NVIDIA_FILES


def _need_no_gpu_work(job: Job) -> None:
    """MPS or IMEX may have started since the drain."""
    if busy := [work.name for work in job.cluster.workloads() if work.uses_gpu and not work.leaving]:
        raise Wait(f"it would break {listed(busy)}")


def _holding(job: Job, files: str) -> list[str]:
    """The units that hold these files, in the order of stopping."""
    linger(job, lambda: [each for each in holders(job.root, files) if each.name == PERSISTENCED], _LETTING_GO)
    units = {holder.owner.removeprefix("unit ") for holder in holders(job.root, files)}
    if units.intersection(_MONITOR_UNITS):
        units.update(_MONITOR_UNITS)
    return [unit for unit in (*_CLIENT_UNITS, _PERSISTENCED_UNIT) if unit in units]


def _end_persistence(job: Job, only: Collection[str]) -> None:
    smi = nvidia_smi(job)
    for gpu in job.snapshot.gpus:
        if smi and gpu.persistence is True and (gpu.uuid in only or not only):
            job.remember(Undo(f"restore the persistence mode of {gpu.pci}", (*smi, "-i", gpu.uuid, "-pm", "1")))
            # A broken GPU may not answer. If the mode then is in the way, the reset or the unload says so.
            ask(job, *smi, "-i", gpu.uuid, "-pm", "0")


def _keep_other_modes(job: Job, only: Collection[str]) -> None:
    """Restarting nvidia-persistenced sets the mode of every GPU to its own default."""
    smi = nvidia_smi(job)
    for gpu in job.snapshot.gpus:
        was = value_or(gpu.persistence, None)
        if smi and was is not None and not (was and (gpu.uuid in only or not only)):
            restore = (*smi, "-i", gpu.uuid, "-pm", "1" if was else "0")
            job.remember(Undo(f"restore the persistence mode of {gpu.pci}", restore))

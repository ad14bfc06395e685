"""Making the clients of a device let go of it. Each is remembered first, and comes back in the reverse order."""

import time
from collections.abc import Callable, Sequence

from smid.cluster.base import PAUSED_BY_SMID
from smid.host.processes.holders import FABRIC_MANAGER, holders
from smid.model.reading import value_or
from smid.model.repair import Undo
from smid.model.text import listed
from smid.repair.remediation import Failed, Job, Refused

from .commands import ask, change, is_active
from .modules import DRIVER_ROOT, gpu_operator_owns_driver

_PODS_TIMEOUT = 300
_EXIT_TIMEOUT = 3  # for a process that is on its way out

# In the order of stopping.
_CLIENT_UNITS = (
    "nvsm.service",
    "nvidia-dcgm-exporter.service",
    "dcgm-exporter.service",
    "nvidia-dcgm.service",
    "dcgm.service",
    "cuda-dcgm.service",  # as Base Command Manager names it
    "nv-hostengine.service",
    "nvidia-mps.service",
    "nvidia-imex.service",
    "nvidia-gridd.service",
    "nvidia-topologyd.service",
    "nvidia-powerd.service",
)
_FABRIC_MANAGER_UNIT = "nvidia-fabricmanager.service"
_PERSISTENCED_UNIT = "nvidia-persistenced.service"


def nvidia_smi(job: Job) -> tuple[str, ...] | None:
    """The command that matches the loaded driver."""
    if gpu_operator_owns_driver(job) and (job.root / f"{DRIVER_ROOT}/usr/bin/nvidia-smi").exists():
        return ("chroot", DRIVER_ROOT, "nvidia-smi")
    return ("nvidia-smi",) if job.root.find("nvidia-smi") else None


def free_gpus(job: Job, files: str, *, only: str | None = None) -> None:
    """Free the device files that match: of the GPU with the UUID `only`, for a reset, or else of the whole driver."""
    job.sleep()
    if not job.close_nvml():
        raise Failed("smid's own NVML process is stuck in the driver")
    _pause_pods(job)
    # An A100 behind NVSwitches can be reset alone only while Fabric Manager runs.
    fabric = () if only else (_FABRIC_MANAGER_UNIT,)
    units = active(job, *_CLIENT_UNITS, *fabric, _PERSISTENCED_UNIT)
    _end_persistence(job, only, daemon=_PERSISTENCED_UNIT in units)
    stop(job, units)
    need_no_holder(job, files, but=FABRIC_MANAGER if only else None)


def active(job: Job, *units: str) -> list[str]:
    return [unit for unit in units if is_active(job, unit)] if job.root.find("systemctl") else []


def stop(job: Job, units: list[str]) -> None:
    for unit in units:
        job.remember(Undo(f"start {unit}", ("systemctl", "start", unit)))
        change(job, "systemctl", "stop", unit)


def need_no_holder(job: Job, files: str, but: str | None = None) -> None:
    left = _linger(job, lambda: [each for each in holders(job.root, files) if each.name != but], _EXIT_TIMEOUT)
    if left:
        raise Refused(f"the device is held by {listed(left)}")


def _pause_pods(job: Job) -> None:
    if (clients := job.cluster.clients) and (labels := clients.labels()):
        job.sleep()
        job.remember(Undo("bring back the GPU Operator's pods", labels=labels))
        job.cluster.set_labels(dict.fromkeys(labels, PAUSED_BY_SMID))
        if pods := _linger(job, clients.pods, _PODS_TIMEOUT):
            raise Failed(f"the GPU Operator's pods did not stop: {listed(pods)}")


def _end_persistence(job: Job, only: str | None, *, daemon: bool) -> None:
    if (smi := nvidia_smi(job)) is None:
        return
    for gpu in job.snapshot.gpus:
        was = value_or(gpu.persistence, None)
        in_the_way = was and only in (None, gpu.uuid)
        # Restarting the daemon sets the mode of every GPU to its own default.
        if in_the_way or (daemon and was is not None):
            restore = (*smi, "-i", gpu.uuid, "-pm", "1" if was else "0")
            job.remember(Undo(f"restore the persistence mode of {gpu.pci}", restore))
        if in_the_way:
            # A broken GPU may not answer. If the mode then is in the way, the reset or the unload says so.
            ask(job, *smi, "-i", gpu.uuid, "-pm", "0")


def _linger(job: Job, look: Callable[[], Sequence[object]], seconds: float) -> Sequence[object]:
    """What is still there when the time is up."""
    end, pause = time.monotonic() + seconds, 0.25
    while (left := look()) and time.monotonic() < end:
        job.sleep(pause)
        pause = min(pause * 1.5, 5)
    return left

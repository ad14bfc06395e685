"""Unload the NVIDIA modules, and load the same ones again."""

from smid.model.findings import Action
from smid.model.repair import Reach
from smid.repair.remediation import Job, Remediation, Skipped

from .bug_report import TIME_LIMIT, after_bug_report
from .bus import need_on_bus
from .clients import free_gpus, need_freeable
from .mig import lay_out, layouts
from .modules import NVIDIA, need_hosts_own, need_reloadable, need_unused, reload, stack

# These may look up the driver's symbols at run time, which proc/modules does not show.
_RIDERS = ("nvidia_fs", "nvidia_vgpu_vfio", "gdrdrv")


def preflight(job: Job) -> None:
    if job.target.kind == "module" and not job.target.subject.startswith(NVIDIA):
        raise Skipped(f"{job.target.subject} is no NVIDIA module")
    need_hosts_own(job, "nvidia")
    need_on_bus(job, every_gpu=True)
    need_reloadable(job, stack(job, "nvidia", _RIDERS))
    need_freeable(job)


def reload_nvidia(job: Job) -> str:
    mig = layouts(job)
    free_gpus(job)
    modules = stack(job, "nvidia", _RIDERS)
    # Riders, and nvidia_drm for each GPU that it drives, hold references to nvidia that go when they do.
    explained = any(module.name in (*_RIDERS, "nvidia_drm") for module in modules)
    need_unused(modules[:-1] if explained else modules)
    return ", and put back ".join(filter(None, (reload(job, modules), lay_out(job, mig))))


REMEDIATION = Remediation(
    "reload-nvidia",
    after_bug_report(reload_nvidia),
    deadline=1200 + TIME_LIMIT,
    action=Action.RELOAD_MODULE,
    kinds=("gpu", "nvswitch", "module"),
    disruptive=True,
    preflight=preflight,
    resets="gpus",
    reach=Reach.GPUS,
)

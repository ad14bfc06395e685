"""Reset one GPU. It is named by its UUID alone: indexes shift when a GPU is lost."""

import re

from smid.model.findings import Action
from smid.model.gpu import BUS_RESET, Gpu, Retired
from smid.model.reading import value_or
from smid.model.repair import Reach
from smid.repair.remediation import Job, Remediation, Skipped

from .bug_report import TIME_LIMIT, after_bug_report
from .bus import need_on_bus
from .clients import free_gpus, need_freeable
from .commands import change
from .drm import need_drm_removable, remove_drm
from .mig import lay_out, layouts
from .smi import need_smi


def preflight(job: Job) -> None:
    need_on_bus(job, every_gpu=False)
    if any(each.passed_through for each in value_or(job.snapshot.pci, ()) if each.address == job.target.subject):
        raise Skipped("the GPU is given to a virtual machine")
    if any(_is_tied_to_peers(gpu) for gpu in job.snapshot.gpus if gpu.pci == job.target.subject):
        raise Skipped("before Ampere, a GPU with NVLinks cannot be reset alone")
    uuid = _uuid(job)
    need_smi(job)
    need_drm_removable(job)
    need_freeable(job, [uuid])


def _is_tied_to_peers(gpu: Gpu) -> bool:
    retires_pages = isinstance(gpu.retired, Retired)  # Ampere replaced that with row remapping
    return retires_pages and any(link.up for link in value_or(gpu.nvlinks, ()))


def reset(job: Job) -> str:
    uuid = _uuid(job)
    gpu = next((gpu for gpu in job.snapshot.gpus if gpu.uuid == uuid), None)
    mig = layouts(job, [uuid])
    free_gpus(job, [uuid])
    remove_drm(job)
    how = ("-r", "bus") if gpu and gpu.recovery_action == BUS_RESET else ("--gpu-reset",)
    change(job, *need_smi(job), *how, "-i", uuid, timeout=300)
    return ", and put back ".join(filter(None, (f"reset {uuid}", lay_out(job, mig))))


def _uuid(job: Job) -> str:
    present = next((gpu.uuid for gpu in job.snapshot.gpus if gpu.pci == job.target.subject), None)
    uuid = job.target.uuid or present
    # nvidia-smi would take anything else for an index, or for a list.
    if uuid is None or not re.fullmatch(r"GPU-[\w-]+", uuid):
        raise Skipped("the GPU's UUID is not known")
    if present not in (None, uuid):
        raise Skipped(f"another GPU is now at {job.target.subject}")
    return uuid


REMEDIATION = Remediation(
    "reset-gpu",
    after_bug_report(reset),
    deadline=1200 + TIME_LIMIT,
    action=Action.RESET_GPU,
    kinds=("gpu",),
    disruptive=True,
    preflight=preflight,
    resets="target",
    reach=Reach.PARTS,
)

"""Make the MIG instances again that a repair has removed, as a reboot does."""

from smid.model.findings import Action
from smid.model.repair import Reach
from smid.repair.remediation import Failed, Job, Refused, Remediation, Skipped

from .clients import free_gpus, need_freeable
from .mig import lay_out, layouts
from .smi import nvidia_smi


def preflight(job: Job) -> None:
    if not (lost := _lost(job)):
        raise Skipped("no GPU has lost its MIG layout")
    # Here and below it is refused, or the ladder would climb to remedies that only remove layouts.
    if nvidia_smi(job) is None:
        raise Refused("nvidia-smi is not installed on the host")
    try:
        need_freeable(job, lost)
    except Skipped as error:
        raise Refused(str(error)) from error


def restore(job: Job) -> str:
    lost = _lost(job)
    try:
        free_gpus(job, lost)
    except (Skipped, Failed) as error:
        raise Refused(str(error)) from error
    return f"put back {lay_out(job, layouts(job, lost))}"


def _lost(job: Job) -> list[str]:
    """All at once, since each GPU by itself would use up the attempts."""
    bare = (gpu for gpu in job.snapshot.gpus if isinstance(gpu.mig, bool) and not gpu.mig_profiles)
    return [] if job.snapshot.dra else [gpu.uuid for gpu in bare if job.mig.get(gpu.id)]


REMEDIATION = Remediation(
    "restore-mig",
    restore,
    deadline=900,
    action=Action.RESTART_SERVICE,  # the rung below a reset, which no other fault of a GPU asks for
    kinds=("gpu",),
    disruptive=True,
    preflight=preflight,
    reach=Reach.PARTS,
)

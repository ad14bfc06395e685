"""Holders of a device that smid cannot move. The ladder climbs past them, unless that would lose someone's work."""

from collections.abc import Callable, Mapping, Sequence

from smid.host.processes.holders import DAEMONS, Holder, gpu_users, holders
from smid.model.text import listed
from smid.repair.remediation import Job, Refused, Skipped, Stop, Wait

from .client_pods import obstacles
from .commands import linger

_EXIT_TIMEOUT = 3  # for a process that is on its way out


def need_movable(job: Job, files: str, lets_go: Callable[[Holder], bool]) -> None:
    """Every holder must be one that `lets_go`, a pod that smid can stop, or work that the coming drain will end."""
    pods = obstacles(job) if any(each.owner.startswith("pod ") for each in holders(job.root, files)) else {}

    def moves(holder: Holder) -> bool:
        if holder.smids or lets_go(holder):
            return True
        if holder.owner in pods:
            return not pods[holder.owner]
        # With no scheduler, the drain waits for every user of a GPU. Only root can tell what a process holds.
        drained = _is_scheduled(job, holder) if _has_scheduler(job) else holder.name not in DAEMONS
        return job.step.preflight and (drained or not holder.files)

    if left := linger(job, lambda: [each for each in holders(job.root, files) if not moves(each)], _EXIT_TIMEOUT):
        if job.step.preflight and (users := _unscheduled(job, gpu_users(job.root))):
            raise Wait(f"the GPUs are in use by {listed(users)}")
        raise _verdict(job, left, pods)


def need_no_holder(job: Job, files: str, but: str | None = None) -> None:
    if left := linger(job, lambda: [each for each in holders(job.root, files) if each.name != but], _EXIT_TIMEOUT):
        raise _verdict(job, left, {})


def _verdict(job: Job, left: Sequence[Holder], pods: Mapping[str, str]) -> Stop:
    held = f"the device is held by {listed(left)}"
    if _unscheduled(job, left):
        return Refused(held)
    if users := _unscheduled(job, gpu_users(job.root)):
        return Refused(f"{held}, and a reboot would end {listed(users)}")
    why = listed(dict.fromkeys(filter(None, (pods.get(holder.owner) for holder in left))))
    return Skipped(f"{held}: {why}" if why else held)


def _unscheduled(job: Job, found: Sequence[Holder]) -> list[Holder]:
    """Those that may be someone's work, and that no drain before a reboot would see."""
    return [each for each in found if not (each.smids or each.name in DAEMONS or _is_scheduled(job, each))]


def _has_scheduler(job: Job) -> bool:
    return bool(job.settings.kubernetes or job.settings.slurm)


def _is_scheduled(job: Job, holder: Holder) -> bool:
    return _has_scheduler(job) and holder.owner.startswith("pod " if job.settings.kubernetes else "job ")

"""Waits for the work in a repair's way to go, asking it to where the scheduler can. Nothing is forced."""

import time
from collections.abc import Callable

from smid.cluster.base import ClusterError, Workload
from smid.host.processes.holders import gpu_users
from smid.model.repair import Isolation, Reach
from smid.model.text import listed, span
from smid.repair.remediation import Job, Refused, Remediation, Skipped, Wait
from smid.support.backoff import Backoff

from .reach import in_reach, reach_of

_OUTAGE = 60  # the scheduler may be away for this long before the drain gives way


def drain(job: Job) -> str:
    repair = job.settings.repair

    def blocks(work: Workload) -> bool:
        # A pod that is stuck on a dead GPU goes only with the reboot.
        return not (work.leaving and job.step.past_stuck)

    if reach_of(job) is not job.step.reach:
        keep_all_work_off(job)
    if repair.job_grace:
        # Evicting one rank ends a whole training job.
        _wait_for(job, lambda work: work.uses_gpu and not work.leaving, repair.job_grace, evicts=False)
    if left := _wait_for(job, blocks, repair.drain_timeout, evicts=True):
        why = f"the node is not drained after {span(repair.drain_timeout)}: {listed(map(_why, left))}"
        if all(work.leaving for work in left):
            raise Skipped(why)
        # Where smid evicts nothing, jobs end in their own time, and it holds no slot meanwhile.
        raise Refused(why) if job.settings.kubernetes else Wait(why)
    if job.settings.slurm:  # where "drained" is said of the cordon
        return "no job is left in the way"
    whom = {Reach.PARTS: f"the users of {listed(job.step.parts)}", Reach.GPUS: "the node's GPUs"}
    return f"drained {whom.get(reach_of(job), 'the node')}"


def keep_all_work_off(job: Job) -> None:
    """Where the scheduler can withdraw one GPU, the rest of the node is still in service."""
    job.cluster.cordon(job.target.summary, Isolation(amends=True))


def _wait_for(job: Job, counts: Callable[[Workload], bool], seconds: float, *, evicts: bool) -> list[Workload]:
    """What is left when the time is up."""
    answered = time.monotonic()
    end, backoff = answered + seconds, Backoff(0.25, 30, factor=1.5)
    while True:
        job.sleep()
        try:
            left = list(filter(counts, filter(in_reach(job), job.cluster.workloads())))
            left = evict(job, left) if evicts and left else left
        except ClusterError:
            if time.monotonic() >= min(end, answered + _OUTAGE):
                raise
        else:
            answered = time.monotonic()
            if not left or answered >= end:
                return left
        job.sleep(max(0, min(backoff.take(), end - time.monotonic())))


def evict(job: Job, work: list[Workload]) -> list[Workload]:
    job.sleep()
    answers = job.cluster.evict(work, job.target.summary)
    if names := [now.name for before, now in zip(work, answers, strict=True) if now.stopping and not before.stopping]:
        job.evicted(names)
    return answers


def _why(work: Workload) -> str:
    return f"{work.name} ({work.obstacle or ('evicted, but stuck' if work.leaving else 'still stopping')})"


DRAIN = Remediation("drain", drain, deadline=120)


def idle(job: Job) -> str:
    if busy := [work.name for work in job.cluster.workloads()] or [str(user) for user in gpu_users(job.root)]:
        raise Wait(f"the node is in use by {listed(busy)}")
    return "found the node idle"


IDLE = Remediation("idle", idle)

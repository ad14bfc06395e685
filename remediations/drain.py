"""Waits for the node's work to go, asking it to where the scheduler can. Nothing is forced."""

import time
from collections.abc import Callable

from smid.cluster.base import ClusterError, Workload
from smid.host.processes.holders import gpu_users
from smid.model.text import listed, span
from smid.repair.remediation import Job, Refused, Remediation, Wait
from smid.support.backoff import Backoff

_OUTAGE = 60  # the scheduler may be away for this long before the drain gives way


def drain(job: Job) -> str:
    repair = job.settings.repair

    def blocks(work: Workload) -> bool:
        # A pod that is stuck on a dead GPU goes only with the reboot.
        return not (work.leaving and job.target.kind == "host")

    if repair.job_grace:
        # Evicting one rank ends a whole training job.
        _wait_for(job, lambda work: work.uses_gpu and not work.leaving, repair.job_grace, evict=False)
    if left := _wait_for(job, blocks, repair.drain_timeout, evict=True):
        raise Refused(f"the node is not drained after {span(repair.drain_timeout)}: {listed(map(_why, left))}")
    return "drained the node"


def _wait_for(job: Job, counts: Callable[[Workload], bool], seconds: float, *, evict: bool) -> list[Workload]:
    """What is left when the time is up."""
    answered = time.monotonic()
    end, backoff = answered + seconds, Backoff(0.25, 30, factor=1.5)
    while True:
        job.sleep()
        try:
            left = [work for work in job.cluster.workloads(evict) if counts(work)]
        except ClusterError:
            if time.monotonic() >= min(end, answered + _OUTAGE):
                raise
        else:
            answered = time.monotonic()
            if not left or answered >= end:
                return left
        job.sleep(max(0, min(backoff.take(), end - time.monotonic())))


def _why(work: Workload) -> str:
    return f"{work.name} ({work.obstacle or ('evicted, but stuck' if work.leaving else 'still stopping')})"


DRAIN = Remediation("drain", drain, deadline=120)


def idle(job: Job) -> str:
    if busy := [work.name for work in job.cluster.workloads()] or [str(user) for user in gpu_users(job.root)]:
        raise Wait(f"the node is in use by {listed(busy)}")
    return "found the node idle"


IDLE = Remediation("idle", idle)

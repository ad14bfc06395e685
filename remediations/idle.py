"""Go on only if the node has nothing to lose."""

from smid.host.processes.holders import gpu_users
from smid.model.text import listed
from smid.repair.remediation import Job, Remediation, Wait


def idle(job: Job) -> str:
    if busy := [work.name for work in job.cluster.workloads()] or [str(user) for user in gpu_users(job.root)]:
        raise Wait(f"the node is in use by {listed(busy)}")
    return "found the node idle"


REMEDIATION = Remediation("idle", idle)

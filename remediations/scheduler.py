"""The steps that are one request to the scheduler."""

from smid.repair.remediation import Job, Remediation


def cordon(job: Job) -> str:
    job.cluster.cordon(job.target.summary)
    return "took the node out of service"


def release(job: Job) -> str:
    job.cluster.release()
    return "removed smid's cordon and marks"


def hand_over(job: Job) -> str:
    job.cluster.hand_over()
    return "left the node to a person"


def take_slot(job: Job) -> str:
    job.cluster.take_repair_slot()
    return "took a repair slot"


def give_slot(job: Job) -> str:
    job.cluster.give_repair_slot()
    return "gave back the repair slot"


CORDON = Remediation("cordon", cordon, deadline=120)
RELEASE = Remediation("release", release, deadline=120)
HAND_OVER = Remediation("hand-over", hand_over, deadline=120)
TAKE_SLOT = Remediation("take-slot", take_slot, deadline=120)
GIVE_SLOT = Remediation("give-slot", give_slot, deadline=120)

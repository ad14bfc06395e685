"""The steps that are one request to the scheduler."""

from smid.repair.remediation import Job, Remediation


def cordon(job: Job) -> str:
    target, why = job.target, job.target.summary
    if job.settings.slurm and target.incident:  # Slurm has only the reason to say it in, and cuts that short
        why = why.replace(": ", f": incident {target.incident}, ", 1)
    job.cluster.cordon(why, job.step.isolation)
    return "took the node out of service"


def release(job: Job) -> str:
    job.cluster.release()
    return "removed smid's marks"


def uncordon(job: Job) -> str:
    job.cluster.uncordon()
    return "lifted smid's cordon"


def take_slot(job: Job) -> str:
    job.cluster.take_repair_slot(counted=job.step.test is None)
    return "took a repair slot"


def give_slot(job: Job) -> str:
    job.cluster.give_repair_slot()
    return "gave back the repair slot"


CORDON = Remediation("cordon", cordon, deadline=120)
RELEASE = Remediation("release", release, deadline=120)
UNCORDON = Remediation("uncordon", uncordon, deadline=120)
TAKE_SLOT = Remediation("take-slot", take_slot, deadline=120)
GIVE_SLOT = Remediation("give-slot", give_slot, deadline=120)

"""Reboot the host, through its init system."""

from smid.host.processes.holders import virtual_machines
from smid.model.findings import Action
from smid.model.text import listed
from smid.repair.remediation import Job, Refused, Remediation

from .bug_report import TIME_LIMIT, after_bug_report
from .commands import change, need


def preflight(job: Job) -> None:
    need(job, "systemctl")
    if machines := virtual_machines(job.root):
        raise Refused(f"a virtual machine may hold a GPU: {listed(machines)}")


def reboot(job: Job) -> str:
    change(job, "systemctl", "reboot")
    return "asked the host to reboot"


REMEDIATION = Remediation(
    "reboot",
    after_bug_report(reboot),
    deadline=180 + TIME_LIMIT,
    action=Action.REBOOT,
    disruptive=True,
    preflight=preflight,
    resets="host",
    allowed=lambda settings: settings.repair.allow_reboot,
    setting="repair.allow_reboot",
)

"""The site's own last resort, such as replacing a cloud instance."""

from smid.model.findings import Action
from smid.repair.remediation import Job, Remediation, Skipped

from .commands import run_site

_TIMEOUT = 1800


def site_command(job: Job) -> str:
    command, target = job.settings.repair.command, job.target
    if command is None:
        raise Skipped("repair.command is not set")
    run_site(
        job,
        command,
        _TIMEOUT,
        SMID_NODE=job.settings.node_name,
        SMID_INCIDENT=target.incident,
        SMID_REASON=target.reason,
        SMID_SUBJECT=target.subject,
        SMID_UUID=target.uuid or "",
    )
    return "ran the site's command"


REMEDIATION = Remediation(
    "site-command",
    site_command,
    deadline=_TIMEOUT + 60,
    action=Action.INSPECT,
    disruptive=True,
    allowed=lambda settings: settings.repair.command is not None,
)

"""Runs the site's own commands: its repair, as the last rung of every ladder, and its test of a repair."""

from smid.model.findings import Action
from smid.repair.remediation import Job, Refused, Remediation, Skipped
from smid.support.commands import missing_file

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


COMMAND = Remediation(
    "site-command",
    site_command,
    deadline=_TIMEOUT + 60,
    action=Action.INSPECT,
    disruptive=True,
    allowed=lambda settings: settings.repair.command is not None,
)


def site_test(job: Job) -> str:
    repair = job.settings.repair
    if repair.test is None:
        raise Skipped("repair.test is not set")
    if file := missing_file(repair.test):
        raise Refused(f"{file} is missing, or may not be run")
    run_site(job, repair.test, repair.test_timeout)
    return "passed the site's test"


TEST = Remediation("site-test", site_test)

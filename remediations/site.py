"""Runs the site's own commands: its repair, as the last rung of every ladder, and its test of a repair."""

from smid.host.processes.holders import gpu_users
from smid.model.findings import Action
from smid.model.text import listed
from smid.repair.remediation import Job, Refused, Remediation, Skipped
from smid.support.commands import missing_file

from .bug_report import TIME_LIMIT, after_bug_report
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
    after_bug_report(site_command),  # it may well cut the power
    deadline=_TIMEOUT + 60 + TIME_LIMIT,
    action=Action.INSPECT,
    disruptive=True,
    allowed=lambda settings: settings.repair.command is not None,
    setting="repair.command",
)


def site_test(job: Job) -> str:
    repair = job.settings.repair
    if repair.test is None:
        raise Skipped("repair.test is not set")
    if file := missing_file(repair.test):
        raise Refused(f"{file} is missing, or may not be run")
    # Kubernetes always has pods that need no GPU. Elsewhere, smid cannot be sure of what a job needs.
    jobs = [work.name for work in job.cluster.workloads() if work.uses_gpu or not job.settings.kubernetes]
    if jobs := jobs or [str(user) for user in gpu_users(job.root)]:
        raise Skipped(f"it would run beside {listed(jobs)}")
    run_site(job, repair.test, repair.test_timeout)
    return "passed the site's test"


TEST = Remediation("site-test", site_test)

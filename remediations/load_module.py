"""Load a module that is missing. The node is not drained for it."""

import re

from smid.model.findings import Action
from smid.model.text import printable
from smid.repair.remediation import Job, Remediation, Skipped

from .commands import change, need
from .modules import loaded, need_hosts_own


def preflight(job: Job) -> None:
    name = job.target.subject.replace("-", "_")
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_]{0,63}", name):
        raise Skipped(f'"{printable(job.target.subject, 64)}" is no name of a module')
    need_hosts_own(job, name)
    need(job, "modprobe")
    if name in loaded(job) or (job.root / f"sys/module/{name}/initstate").exists():
        raise Skipped(f"{name} is already loaded")


def load(job: Job) -> str:
    change(job, "modprobe", job.target.subject)
    return f"loaded {job.target.subject}"


REMEDIATION = Remediation(
    "load-module", load, deadline=120, action=Action.RELOAD_MODULE, kinds=("module",), preflight=preflight
)

"""The Slurm jobs on this node and their GPUs, without a question to the controller."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from ...model.snapshot import Tenant
from ...model.text import printable
from .. import sysfs
from ..root import Root
from .proc import Proc, job_in

_STEP_TITLE = re.compile(r"slurmstepd: \[(\d{1,10})\.")
_NUMBER = re.compile(r"(?:^|\0)SLURM_JOB_ID=(\d{1,10})(?=\0|$)")
# Slurm's device filter is an eBPF program, which cannot be read back. The environment that it gives a job can.
_GPUS = re.compile(r"(?:^|\0)SLURM_(?:JOB|STEP)_GPUS=(\d{1,4}(?:,\d{1,4})*)(?=\0|$)")
_TENANT = re.compile(r"(?:^|\0)SLURM_JOB_(USER|ACCOUNT|PARTITION)=([^\0]{1,64})(?=\0|$)")
_TASKS = ("step_*/user/*/cgroup.procs", "step_*/cgroup.procs")
_PROCESSES_TRIED = 8


@dataclass(frozen=True)
class _Job:
    number: str | None
    gpus: set[int]
    tenant: Tenant | None = None


class Jobs:
    def __init__(self, root: Root) -> None:
        self._root, self._proc = root, Proc(root)
        self._known: dict[str, _Job] = {}

    def allocations(self) -> dict[str, set[int]]:
        """GPU indexes by job, named as by `job_in`. A job that has started no step here is not seen."""
        known = {}
        for folder in self._cgroups():
            if name := job_in(f"{folder.parent.name}/{folder.name}"):
                before = self._known.get(name, _Job(name if name.isdecimal() else None, set()))
                known[name] = _Job(
                    before.number or self._number(folder),
                    before.gpus or self._gpus(folder),
                    before.tenant or self._tenant(folder),
                )
        self._known = known
        return {name: job.gpus for name, job in known.items()}

    def number(self, name: str) -> str:
        """The id by which people know a job of the last `allocations`. Where that is not to be had, its SLUID."""
        job = self._known.get(name)
        return (job and job.number) or name

    def tenant(self, name: str) -> Tenant:
        job = self._known.get(name)
        return (job and job.tenant) or Tenant()

    def _cgroups(self) -> list[Path]:
        top = f"{self._root.path}/sys/fs/cgroup"
        parents = [f"{top}/system.slice/slurmstepd.scope"]
        parents += [f"{top}/freezer/slurm/{user}" for user in sysfs.names(f"{top}/freezer/slurm")]  # version 1
        return [Path(parent, name) for parent in parents for name in sysfs.names(parent) if "." not in name]

    def _number(self, folder: Path) -> str | None:
        """A job's number. Slurm's own process is asked first, since a job can change its environment."""
        titles = map(_STEP_TITLE.match, self._texts(folder, ("step_*/slurm/cgroup.procs",), "cmdline"))
        variables = map(_NUMBER.search, self._texts(folder, _TASKS, "environ"))
        return next((found[1] for found in chain(titles, variables) if found), None)

    def _gpus(self, folder: Path) -> set[int]:
        lists = (found for text in self._texts(folder, _TASKS, "environ") for found in _GPUS.findall(text))
        return {int(index) for found in lists for index in found.split(",")}

    def _tenant(self, folder: Path) -> Tenant | None:
        """As the job's environment has it. A job could change that, so it serves reports and no decision."""
        for text in self._texts(folder, _TASKS, "environ"):
            if found := {name: printable(value) for name, value in _TENANT.findall(text)}:
                owner = f"user {found['USER']}" if "USER" in found else ""
                return Tenant(owner=owner, queue=found.get("PARTITION", ""), account=found.get("ACCOUNT", ""))
        return None

    def _texts(self, folder: Path, patterns: tuple[str, ...], file: str) -> Iterator[str]:
        """One file under proc/ of the first few processes in each of these cgroups."""
        for pattern in patterns:
            for members in folder.glob(pattern):
                for pid in sysfs.peek(str(members)).split()[:_PROCESSES_TRIED]:
                    yield self._proc.text(pid, file)

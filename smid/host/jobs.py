"""The Slurm jobs on this node and their GPUs, without a question to the controller."""

import re
from pathlib import Path

from . import sysfs
from .root import Root

# Slurm's device filter is an eBPF program, which cannot be read back. The environment that it gives a job can.
_GPUS = re.compile(r"(?:^|\0)SLURM_(?:JOB|STEP)_GPUS=(\d{1,4}(?:,\d{1,4})*)(?=\0|$)")
_PROCESSES_TRIED = 8


class Jobs:
    def __init__(self, root: Root) -> None:
        self._root = root
        self._known: dict[str, set[int]] = {}

    def allocations(self) -> dict[str, set[int]]:
        """GPU indexes by job id. A job that has started no step here is not seen."""
        known = {}
        for folder in self._cgroups():
            job = folder.name.removeprefix("job_")
            if job.isdecimal():
                known[job] = self._known.get(job) or self._gpus(folder)
        self._known = known
        return known

    def _cgroups(self) -> list[Path]:
        top = f"{self._root.path}/sys/fs/cgroup"
        parents = [f"{top}/system.slice/slurmstepd.scope"]
        parents += [f"{top}/freezer/slurm/{user}" for user in sysfs.names(f"{top}/freezer/slurm")]  # version 1
        return [Path(parent, name) for parent in parents for name in sysfs.names(parent) if name.startswith("job_")]

    def _gpus(self, folder: Path) -> set[int]:
        gpus: set[int] = set()
        for pattern in ("step_*/user/*/cgroup.procs", "step_*/cgroup.procs"):
            for members in folder.glob(pattern):
                for pid in sysfs.peek(str(members)).split()[:_PROCESSES_TRIED]:
                    for found in _GPUS.findall(sysfs.peek(f"{self._root.path}/proc/{pid}/environ")):
                        gpus.update(map(int, found.split(",")))
        return gpus

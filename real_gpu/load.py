"""Which GPUs may be put under load, and the processes that do it."""

import os
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from smid.model.findings import Verdict
from smid.model.gpu import Gpu
from smid.model.reading import Unknown, value_or
from smid.model.snapshot import Snapshot
from smid.model.status import Status
from smid.model.text import printable

from .spin import RUNNING

LIMIT = 120  # seconds after which a load ends by itself
_UNUSED_MEMORY = 64 << 20  # an unused GPU shows a few mebibytes


def objection(gpu: Gpu, snapshot: Snapshot, status: Status) -> str:
    """Why this GPU must be left alone, if it must."""
    own_job = f"job {os.environ.get('SLURM_JOB_ID')}"
    holders = {use.holder for use in value_or(snapshot.uses, ()) if use.gpu == gpu.id} - {own_job}
    # NVML does not list the processes of other containers, but their work shows.
    worked_on = value_or(gpu.utilization, 0) > 0 or value_or(gpu.memory_used, 0) > _UNUSED_MEMORY
    objections = (
        (value_or(gpu.pids, ()) or worked_on, "other processes use it"),
        (holders, "it is allocated to a pod or a job"),
        (not isinstance(gpu.pids, tuple) or isinstance(snapshot.uses, Unknown), "smid cannot tell who uses it"),
        (gpu.mig is True, "it is divided by MIG"),
        (status.verdict is Verdict.FAULTY, "the host is faulty"),
        (any(incident.pci == gpu.pci for incident in status.incidents), "it has an open incident"),
    )
    return next((why for holds, why in objections if holds), "")


class Load:
    """One process for each GPU, so that a GPU that fails stops no other."""

    def __init__(self) -> None:
        self._processes: dict[str, subprocess.Popen[str]] = {}
        self._failures: dict[str, str] = {}

    def start(self, addresses: Iterable[str]) -> None:
        """Returns once each GPU works, or has failed to."""
        for pci in addresses:
            self._processes[pci] = subprocess.Popen(
                [sys.executable, "-m", f"{__package__}.spin", pci, str(LIMIT)],
                cwd=Path(__file__).parents[1],
                env={**os.environ, "CUDA_CACHE_DISABLE": "1"},  # or the driver keeps the kernel in the home folder
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                errors="replace",
            )
        for pci, process in self._processes.items():
            if (said := _next_line(process)) != RUNNING:
                self._failures[pci] = said or "it ended before it began to work"

    def failures(self) -> dict[str, str]:
        """Why each GPU that is not under load now is not."""
        for pci, process in self._processes.items():
            if pci not in self._failures and process.poll() is not None:
                self._failures[pci] = _next_line(process) or "it ended before the readings did"
        return dict(self._failures)

    def stop(self) -> None:
        """Each process ends after its present kernel."""
        for process in self._processes.values():
            assert process.stdin
            process.stdin.close()
        for process in self._processes.values():
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)
            process.kill()


@contextmanager
def under_load(addresses: Iterable[str]) -> Iterator[Load]:
    load = Load()
    try:
        load.start(addresses)
        yield load
    finally:
        load.stop()


def _next_line(process: "subprocess.Popen[str]") -> str:
    assert process.stdout
    return printable(process.stdout.readline().strip(), 200)

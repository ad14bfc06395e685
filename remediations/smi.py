"""Finds the nvidia-smi that matches the loaded driver."""

from smid.repair.driver import driver_program
from smid.repair.remediation import Job, Skipped


def nvidia_smi(job: Job) -> tuple[str, ...] | None:
    return driver_program(job, "nvidia-smi")


def need_smi(job: Job) -> tuple[str, ...]:
    if (smi := nvidia_smi(job)) is None:
        raise Skipped("nvidia-smi is not installed on the host")
    return smi

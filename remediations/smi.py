"""Finds the programs that match the loaded driver."""

from smid.repair.remediation import Job, Skipped

from .modules import DRIVER_ROOT, gpu_operator_owns_driver

_GKE = "/home/kubernetes/bin/nvidia/bin"


def driver_program(job: Job, name: str) -> tuple[str, ...] | None:
    if gpu_operator_owns_driver(job) and (job.root / f"{DRIVER_ROOT}/usr/bin/{name}").exists():
        return ("chroot", DRIVER_ROOT, name)
    return next(((program,) for program in (name, f"{_GKE}/{name}") if job.root.find(program)), None)


def nvidia_smi(job: Job) -> tuple[str, ...] | None:
    return driver_program(job, "nvidia-smi")


def need_smi(job: Job) -> tuple[str, ...]:
    if (smi := nvidia_smi(job)) is None:
        raise Skipped("nvidia-smi is not installed on the host")
    return smi

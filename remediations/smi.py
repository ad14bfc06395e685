"""Finds the nvidia-smi that matches the loaded driver."""

from smid.repair.remediation import Job, Skipped

from .modules import DRIVER_ROOT, gpu_operator_owns_driver

_ON_HOST = ("nvidia-smi", "/home/kubernetes/bin/nvidia/bin/nvidia-smi")  # the second is GKE's


def nvidia_smi(job: Job) -> tuple[str, ...] | None:
    if gpu_operator_owns_driver(job) and (job.root / f"{DRIVER_ROOT}/usr/bin/nvidia-smi").exists():
        return ("chroot", DRIVER_ROOT, "nvidia-smi")
    return next(((program,) for program in _ON_HOST if job.root.find(program)), None)


def need_smi(job: Job) -> tuple[str, ...]:
    if (smi := nvidia_smi(job)) is None:
        raise Skipped("nvidia-smi is not installed on the host")
    return smi

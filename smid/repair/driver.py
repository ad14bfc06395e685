"""Who owns NVIDIA's driver, and where the programs are that match it."""

from ..host.nvml.driver import operator_libraries
from ..model.gpu import Nvidia
from .remediation import Job

DRIVER_ROOT = "/run/nvidia/driver"
BUG_REPORT = "nvidia-bug-report.sh"
_GKE = "/home/kubernetes/bin/nvidia/bin"


def gpu_operator_owns_driver(job: Job) -> bool:
    nvidia = job.snapshot.nvidia
    return (isinstance(nvidia, Nvidia) and nvidia.containerized) or bool(operator_libraries(job.root))


def driver_program(job: Job, name: str) -> tuple[str, ...] | None:
    if gpu_operator_owns_driver(job) and (job.root / f"{DRIVER_ROOT}/usr/bin/{name}").exists():
        return ("chroot", DRIVER_ROOT, name)
    return next(((program,) for program in (name, f"{_GKE}/{name}") if job.root.find(program)), None)

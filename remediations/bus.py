"""A GPU that has fallen off the bus comes back only with a reboot, and touching its driver may hang the host."""

from smid.model.gpu import Nvidia
from smid.model.reading import value_or
from smid.repair.remediation import Job, Skipped

_OFF_THE_BUS = ("xid-79", "nvrm-fell-off-bus", "gpu-lost")


def need_on_bus(job: Job, *, every_gpu: bool) -> None:
    target, nvidia = job.target, job.snapshot.nvidia
    lost = [gpu.pci for gpu in nvidia.unread if gpu.lost] if isinstance(nvidia, Nvidia) else []
    devices = value_or(job.snapshot.pci, None)
    gone = target.kind == "gpu" and devices is not None and all(each.address != target.subject for each in devices)
    if gone or target.subject in lost or (every_gpu and lost) or target.reason in _OFF_THE_BUS:
        raise Skipped("a GPU is off the bus, which only a reboot can mend")

"""nvidia_drm keeps every GPU open from within the kernel, so a reset fails while it is loaded."""

from smid.host import sysfs
from smid.host.modules import read_modules
from smid.model.reading import value_or
from smid.model.repair import Undo
from smid.model.snapshot import Module
from smid.repair.driver import DRIVER_ROOT, gpu_operator_owns_driver
from smid.repair.remediation import Job, Skipped

from .commands import ask, change, need

_NAME = "nvidia_drm"


def need_drm_removable(job: Job) -> None:
    if (module := _in_the_way(job)) is None:
        return
    if module.references:
        raise Skipped(f"{_NAME} holds the GPU, and is in use")
    need(job, "rmmod")
    if ask(job, *_modprobe(job), "--show-depends", _NAME).status != 0:
        raise Skipped(f"{_NAME} holds the GPU, and could not be loaded again: modprobe does not find it")


def remove_drm(job: Job) -> None:
    if _in_the_way(job):
        job.remember(Undo(f"load {_NAME}", (*_modprobe(job), _NAME)))
        change(job, "rmmod", _NAME)  # `modprobe -r` would take the driver with it, if nothing else used that


def _in_the_way(job: Job) -> Module | None:
    """Without mode setting it opens no GPU."""
    if sysfs.peek(str(job.root / f"sys/module/{_NAME}/parameters/modeset")).strip() == "N":
        return None
    return next((module for module in value_or(read_modules(job.root), ()) if module.name == _NAME), None)


def _modprobe(job: Job) -> tuple[str, ...]:
    return ("chroot", DRIVER_ROOT, "modprobe") if gpu_operator_owns_driver(job) else ("modprobe",)

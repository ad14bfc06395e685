"""`smid doctor`: whether smid can read this host, test it, and remember it."""

import os
from pathlib import Path

from ..diagnostics import library
from ..diagnostics.messages import TroubleError
from ..host.root import Root
from ..model.findings import Verdict
from ..model.gpu import DriverState, Nvidia
from ..model.pci import Kind
from ..model.reading import Unknown
from ..model.settings import HostSettings
from ..model.text import counted, listed
from ..support.child import ChildError, call_in_child
from .doctor_case import Case, Grade, Item

_CUDA_TIMEOUT = 10
_STUCK = "The driver is stuck. `dmesg` may say why; a reboot mends it."
_NVML_MENDS = {
    DriverState.NO_LIBRARY: "Install the driver's libraries. In a pod, mount the host's root, as the chart does.",
    DriverState.NOT_LOADED: "Run `modprobe nvidia`, or install the driver for this kernel.",
    DriverState.MISMATCH: "The driver was upgraded while it was loaded. Reload it, or reboot.",
    DriverState.DENIED: "Run smid as root and, in a pod, privileged.",
    DriverState.TIMEOUT: _STUCK,
    DriverState.CRASHED: _STUCK,
    DriverState.FAILED: "See whether `nvidia-smi` works, and what `dmesg` says.",
}


def has_gpus(case: Case) -> bool:
    """For the host to use, and not only for its virtual machines."""
    return bool(case.snapshot.gpus) or any(not gpu.passed_through for gpu in case.snapshot.on_bus(Kind.GPU))


def nvml(case: Case) -> list[Item]:
    nvidia = case.snapshot.nvidia
    if isinstance(nvidia, Unknown):
        return [Item("NVML", Grade.UNKNOWN, nvidia.cause, _STUCK)]
    if not (isinstance(nvidia, Nvidia) and has_gpus(case)):
        return [Item("NVML", Grade.NOTE, "not needed: this host has no NVIDIA GPU")]
    if nvidia.state is DriverState.CLOSED:
        return [Item("NVML", Grade.NOTE, f"{nvidia.detail}: {case.status.maintenance or 'for a repair'}")]
    if nvidia.state is DriverState.DENIED and not case.has_daemon:
        return [case.trouble("NVML", nvidia.detail, _NVML_MENDS[nvidia.state])]
    if nvidia.state is not DriverState.OK:
        return [Item("NVML", Grade.FAILING, nvidia.detail, _NVML_MENDS[nvidia.state])]
    seen = f"reads {counted(len(nvidia.gpus), 'GPU')}, with driver {nvidia.driver_version}"
    if nvidia.confined:
        return [Item("NVML", Grade.WARNING, f"{seen}, and may not open the others", "Run smid outside any job.")]
    if nvidia.unread:
        return [Item("NVML", Grade.WARNING, f"{seen}, and cannot read {len(nvidia.unread)}", "`smid` says why.")]
    return [Item("NVML", Grade.OK, seen)]


def cuda(case: Case) -> list[Item]:
    """It only loads the library. Starting CUDA would open every GPU, and might load a module."""
    if not has_gpus(case):
        return []
    try:
        problem = call_in_child(load_cuda, case.settings.host, str, _CUDA_TIMEOUT)
    except ChildError as error:
        problem = f"{library.LIBRARY} could not be loaded: {error}"
    if not problem:
        return [Item("CUDA", Grade.OK, f"{library.LIBRARY} loads; `smid test` tries it on the GPUs")]
    grade = Grade.WARNING if case.settings.test.automatic else Grade.NOTE
    mend = "Install the driver's compute libraries; the CUDA toolkit is not needed."
    return [Item("CUDA", grade, f"{problem}, so no GPU can be tested", mend)]


def load_cuda(question: HostSettings) -> str:
    try:
        library.load(Root(question.root))
    except TroubleError as error:
        return str(error)
    return ""


def kernel_log(case: Case) -> list[Item]:
    reading, name = case.snapshot.kernel_log, "kernel log"
    if reading is True:
        return [Item(name, Grade.OK, "the daemon follows it" if case.has_daemon else "it can be read")]
    detail = reading.cause if isinstance(reading, Unknown) else f"{case.settings.host.root / 'dev/kmsg'} is missing"
    detail, mend = f"{detail}, so no Xid is seen", "Run smid as root and, in a pod, privileged, with the host's /dev."
    return [Item(name, Grade.FAILING, detail, mend) if case.has_daemon else case.trouble(name, detail, mend)]


def checks(case: Case) -> list[Item]:
    """Those that cannot look, but for the causes that have their own items."""
    nvidia, log = case.snapshot.nvidia, case.snapshot.kernel_log
    told = [nvidia.detail if isinstance(nvidia, Nvidia) else "", log.cause if isinstance(log, Unknown) else ""]
    unknown = [check for check in case.status.checks if check.status is Verdict.UNKNOWN]
    causes: dict[str, list[str]] = {}
    for check in unknown:
        if not any(cause and cause in check.detail for cause in told):
            causes.setdefault(check.detail, []).append(check.name)
    if not unknown:
        return [Item("checks", Grade.OK, "all can look")]
    grade = Grade.NOTE if case.status.maintenance else Grade.WARNING
    mend = "" if case.status.maintenance else "Mend that, or set `enabled = false` in the check's table of settings."
    return [Item("checks", grade, f"{listed(names)}: {cause}", mend) for cause, names in causes.items()]


def store(case: Case, unreadable: str) -> list[Item]:
    folder = case.settings.state_dir
    mend = f"Make room on the disk of {folder}, or make it writable. Until then smid starts no repair."
    if problem := case.status.problems.get("store"):
        return [Item("store", Grade.FAILING, problem, mend)]
    if case.has_daemon:
        return [Item("store", Grade.OK, f"in {folder}")]
    if unreadable:
        return [case.trouble("store", unreadable, "Start the daemon, which sets a damaged store aside.")]
    if not can_write(folder):
        return [case.trouble("store", f"{folder} cannot be written", mend)]
    return [Item("store", Grade.OK, f"{folder} can be written")]


def can_write(folder: Path) -> bool:
    """The folder, or the nearest one above it, in which it would be made."""
    path = folder.absolute()
    nearest = next(each for each in (path, *path.parents) if os.path.lexists(each))
    return nearest.is_dir() and os.access(nearest, os.W_OK) and os.statvfs(nearest).f_bfree > 0

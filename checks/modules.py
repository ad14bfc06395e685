"""Kernel modules that this hardware needs or has had, and a driver that does not match its library."""

from collections.abc import Iterator

from smid.health.check import Check, rule
from smid.health.seen import Seen
from smid.model.findings import Action, Finding, Reason, Severity
from smid.model.gpu import DriverState, Nvidia
from smid.model.pci import Kind

from .expected import driver_version

# Without a core module the hardware does nothing. The others are often loaded on first use.
_GPU_CORE, _GPU_EXTRA = ("nvidia",), ("nvidia_uvm", "nvidia_peermem", "nv_peer_mem", "nvidia_fs", "gdrdrv")
_RDMA_CORE, _RDMA_EXTRA = ("mlx5_core", "mlx4_core", "ib_core", "mlx5_ib", "mlx4_ib"), ("ib_uverbs", "rdma_ucm")
_LOAD = "Load it with modprobe. After a kernel upgrade, check that DKMS built it for this kernel."

DRIVER_MISSING = Reason(
    "nvidia-module-missing",
    Severity.FAULTY,
    Action.RELOAD_MODULE,
    "The nvidia module was loaded before, and is not now.",
    _LOAD,
    after=20,
    boot_grace=True,
    effect="driver-down",
)
RDMA_MISSING = Reason(
    "rdma-module-missing",
    Severity.FAULTY,
    Action.RELOAD_MODULE,
    "A module that the RDMA ports need was loaded before, and is not now.",
    _LOAD,
    after=20,
    boot_grace=True,
    effect="rdma-down",
    symptom_of=("rdma-down",),
)
EXTRA_MISSING = Reason(
    "module-missing",
    Severity.DEGRADED,
    Action.RELOAD_MODULE,
    "A module that was loaded before, or that the settings expect, is not loaded.",
    f"{_LOAD} If it is no longer wanted: smid baseline accept.",
    after=20,
    boot_grace=True,
    symptom_of=("driver-down", "rdma-down"),
)
NEVER_LOADED = Reason(
    "driver-not-loaded",
    Severity.DEGRADED,
    Action.NONE,
    "The hardware is there, but its driver has never been seen loaded.",
    "Install the driver. smid takes no action for a driver that has never worked here.",
    after=20,
    boot_grace=True,
)
MISMATCH = Reason(
    "driver-mismatch",
    Severity.DEGRADED,
    Action.RELOAD_MODULE,
    "The NVIDIA library and the loaded module are of different versions.",
    "Running jobs carry on, but new ones cannot start. Reload the modules or reboot when the node is idle.",
)


def _wanted(seen: Seen) -> Iterator[tuple[str, Reason | None]]:
    """Each module worth a look, with what its absence would mean."""
    snapshot, had = seen.snapshot, seen.baseline.modules
    nics = [device for device in snapshot.on_bus(Kind.NIC) if not device.passed_through]
    passed = {device.id for device in snapshot.on_bus(Kind.NIC) if device.passed_through}
    ports = any(
        part.ports and not part.management and part.id not in passed for part in seen.baseline.of_kind(Kind.NIC)
    )
    for name in had.intersection(_GPU_CORE + _GPU_EXTRA):
        yield name, (DRIVER_MISSING if name in _GPU_CORE else EXTRA_MISSING) if seen.drives_gpus else None
    for name in had.intersection(_RDMA_CORE + _RDMA_EXTRA):
        yield name, (RDMA_MISSING if name in _RDMA_CORE else EXTRA_MISSING) if ports else None
    yield from (
        (name.replace("-", "_"), EXTRA_MISSING)
        for name in seen.expected.modules
        if name not in had or name not in _GPU_CORE + _RDMA_CORE
    )
    if "nvidia" not in had and seen.drives_gpus:
        yield "nvidia", None if snapshot.gpus else NEVER_LOADED
    if nics and not had.intersection(_RDMA_CORE):
        driven = any(device.driver for device in nics) or any(part.name for part in seen.baseline.of_kind(Kind.NIC))
        yield "mlx5_core", None if driven else NEVER_LOADED


@rule(DRIVER_MISSING, RDMA_MISSING, EXTRA_MISSING, NEVER_LOADED)
def loaded(seen: Seen) -> Iterator[Finding]:
    if (modules := seen.need(seen.snapshot.modules)) is None:
        return
    present = {module.name for module in modules}
    seen.judgement.judged |= present
    seen.exhaustive = True
    order = (*_GPU_CORE, *_RDMA_CORE)  # in which they must be loaded
    for name, reason in sorted(dict(_wanted(seen)).items(), key=lambda wanted: (*order, wanted[0]).index(wanted[0])):
        seen.judge(True, name)
        if reason and name not in present:
            yield reason.on(name)


@rule(MISMATCH)
def versions(seen: Seen) -> Iterator[Finding]:
    nvidia = seen.snapshot.nvidia
    if isinstance(nvidia, Nvidia) and nvidia.state is DriverState.MISMATCH:
        library, module = nvidia.library_version or "unknown", nvidia.driver_version or "unknown"
        yield MISMATCH.on("nvidia", f"library {library}, module {module}")
    elif isinstance(nvidia, Nvidia) and nvidia.state is DriverState.OK and seen.snapshot.machine.boot_id:
        seen.judge(nvidia, "nvidia")


CHECK = Check("modules", "host", rules=(loaded, versions, driver_version))

"""What a snapshot shows of a reset: that one has happened, and that the device answers again."""

from ..model.baseline import Baseline
from ..model.gpu import RESET_ACTIONS, Ecc, Gpu, GpuError, Remap
from ..model.pci import Kind
from ..model.reading import Unknown, value_or
from ..model.snapshot import Snapshot


def reset_counters(gpu: Gpu) -> dict[str, int]:
    """Readings that only a reset lowers. NVML has no other way to tell that someone did one."""
    marks = {}
    if isinstance(gpu.ecc, Ecc):
        marks["corrected"], marks["uncorrected"] = gpu.ecc.volatile_corrected, gpu.ecc.volatile_uncorrected
    if isinstance(gpu.remap, Remap):
        marks["remap"] = int(gpu.remap.pending)
    if gpu.recovery_action in (0, *RESET_ACTIONS):  # any other action may be a step up, to a reboot
        marks["recovery"] = int(gpu.recovery_action != 0)
    return marks


def answers(subject: str, snapshot: Snapshot, baseline: Baseline) -> bool:
    """Whether the subject is there and responds, or is nothing that this host is known to have."""
    if isinstance(snapshot.pci, Unknown):
        return False
    part = baseline.parts.get(subject)
    device = next((device for device in value_or(snapshot.pci, ()) if device.id == subject), None)
    if part is None or (device and device.passed_through):
        return True
    if part.kind is Kind.GPU:
        return any(gpu.id == subject and GpuError.RESET_REQUIRED not in gpu.errors for gpu in snapshot.gpus)
    if part.kind is Kind.NPU:
        return any(npu.id == subject for npu in value_or(snapshot.npus, ()))
    if part.ports:
        return any(nic.id == subject for nic in value_or(snapshot.nics, ()))
    return device is not None

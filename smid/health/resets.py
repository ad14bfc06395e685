"""Ends latched faults: notices a reset or a reboot, and that the device answers again."""

from ..model.baseline import Baseline
from ..model.clock import Now
from ..model.findings import Clears, Recovery
from ..model.gpu import DRIVER, RESET_ACTIONS, Ecc, Gpu, GpuError, Remap
from ..model.incident import Signal
from ..model.pci import Kind
from ..model.reading import Unknown, value_or
from ..model.snapshot import Snapshot
from ..model.state import State
from ..model.text import span
from .incidents import Incidents


def recover(recovery: Recovery, incidents: Incidents, state: State, now: Now) -> None:
    """Mark the signals that a reset should have cured, and remove those that the driver takes back."""
    gpus = {part.id for part in state.baseline.of_kind(Kind.GPU)}
    behind_the_driver = {DRIVER, *gpus, *(part.id for part in state.baseline.of_kind(Kind.NVSWITCH))}
    subjects = {recovery.subject} if recovery.subject else behind_the_driver
    for incident, signal in incidents.signals():
        if signal.subject in subjects and signal.reason.name in recovery.withdraws:
            incidents.remove(incident, signal, "the driver took it back", now)
        elif signal.subject in subjects and recovery.reset:
            incident.reset_counters = {}  # or the next snapshot would show this reset again, and excuse a relapse
            # What the driver or a switch said of this GPU's failure goes with it. Another GPU needs its own reset.
            symptoms = [other for other in incident.signals if other.subject not in gpus and incident.explains(other)]
            for cured in (signal, *symptoms):
                if cured.reason.clears in (Clears.RESET, Clears.QUIET):
                    cured.recovered = "the device was reset"
    for subject in subjects if recovery.reset else ():
        state.boot(now.boot).forget(subject)


def notice_resets(snapshot: Snapshot, incidents: Incidents, state: State, now: Now) -> None:
    """Find the resets that someone else has done."""
    gpus = {gpu.id: gpu for gpu in snapshot.gpus}
    for incident in incidents.open:
        if gpu := gpus.get(incident.lead.subject):
            # A boot lowers them too, and a fault may have come again since.
            counters = {f"{now.boot} {gpu.id} {name}": value for name, value in _reset_counters(gpu).items()}
            if any(value < incident.reset_counters.get(name, 0) for name, value in counters.items()):
                recover(Recovery(gpu.id, reset=True), incidents, state, now)
            earlier = {name: value for name, value in incident.reset_counters.items() if name.startswith(now.boot)}
            incident.reset_counters = earlier | counters


def why_over(signal: Signal, snapshot: Snapshot, baseline: Baseline, now: Now) -> str:
    """Why a latched signal is over, if it is."""
    clears = signal.reason.clears
    if clears is Clears.PERSON or isinstance(snapshot.kernel_log, Unknown):
        return ""
    why = "the host has rebooted" if signal.boot != now.boot else signal.recovered
    if not why and clears is Clears.QUIET and now.clock - signal.last >= signal.reason.steady:
        why = f"it has not come again for {span(signal.reason.steady)}"
    return why if why and _answers(signal.subject, snapshot, baseline) else ""


def _reset_counters(gpu: Gpu) -> dict[str, int]:
    """Readings that only a reset lowers. NVML has no other way to tell that someone did one."""
    marks = {}
    if isinstance(gpu.ecc, Ecc):
        marks["corrected"], marks["uncorrected"] = gpu.ecc.volatile_corrected, gpu.ecc.volatile_uncorrected
    if isinstance(gpu.remap, Remap):
        marks["remap"] = int(gpu.remap.pending)
    if gpu.recovery_action in (0, *RESET_ACTIONS):  # any other action may be a step up, to a reboot
        marks["recovery"] = int(gpu.recovery_action != 0)
    return marks


def _answers(subject: str, snapshot: Snapshot, baseline: Baseline) -> bool:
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

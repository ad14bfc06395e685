"""What each workload has held and what it has used, as events from which waste is summed."""

from collections import Counter
from dataclasses import dataclass, field

from ..model.event import Event
from ..model.event_types import EventType
from ..model.gpu import Gpu
from ..model.reading import value_or
from ..model.snapshot import Npu, Sharing, Snapshot, Use
from ..model.text import counted, span

_IDLE = 1  # percent
_REPORT_EVERY = 6 * 3600  # and so the most that a crash loses
_SHORTEST = 60  # seconds; a briefer hold is worth no event
_LONGEST_STEP = 600  # between two readings; what happened in a longer gap is not known


def is_idle(device: Gpu | Npu, processes: int) -> bool:
    """Under MIG there is no utilisation, and only an allocation without a process is known to be idle."""
    return value_or(device.utilization, 100 * processes) <= _IDLE


@dataclass
class _Account:
    since: float
    gpus: set[str] = field(default_factory=set)
    gpu_seconds: float = 0
    idle_gpu_seconds: float = 0
    peak_memory: int = 0  # bytes, on any one GPU
    peak_busy: int | None = None
    model: str = ""
    gpu_memory: int = 0
    sharing: str = ""


class Accounts:
    def __init__(self) -> None:
        self._open: dict[str, _Account] = {}
        self._clock = 0.0

    def update(self, snapshot: Snapshot, clock: float) -> list[Event]:
        if not isinstance(snapshot.uses, tuple):
            return []
        step, self._clock = min(clock - self._clock, _LONGEST_STEP), clock
        devices = {device.id: device for device in snapshot.accelerators}
        holders = Counter(use.gpu for use in snapshot.uses)
        ways = value_or(snapshot.sharing, ())
        for use in snapshot.uses:
            account = self._open.setdefault(use.holder, _Account(clock))
            if device := devices.get(use.gpu):  # the time of a GPU that does not answer is lost to a fault
                _charge(account, use, device, min(step, clock - account.since), holders[use.gpu], ways)
        present = {use.holder for use in snapshot.uses}
        due = [name for name, held in self._open.items() if name not in present or clock - held.since >= _REPORT_EVERY]
        events = self._close(due, clock)
        self._open |= {name: _Account(clock) for name in due if name in present}
        return events

    def close(self) -> list[Event]:
        return self._close(list(self._open), self._clock)

    def _close(self, workloads: list[str], clock: float) -> list[Event]:
        closed = [(name, self._open.pop(name)) for name in workloads]
        return [
            _event(name, held, clock - held.since)
            for name, held in closed
            if held.gpus and clock - held.since >= _SHORTEST
        ]


def _charge(
    account: _Account, use: Use, device: Gpu | Npu, seconds: float, holders: int, ways: tuple[Sharing, ...]
) -> None:
    """Those who share a GPU share its time evenly."""
    mig = isinstance(device, Gpu) and device.mig is True
    shares = max(holders, len(device.mig_profiles)) if isinstance(device, Gpu) else holders
    account.gpus.add(device.id)
    account.gpu_seconds += seconds / shares
    if is_idle(device, len(use.processes)) or (holders > 1 and not use.processes):
        account.idle_gpu_seconds += seconds / shares
    memory = sum(process.memory or 0 for process in use.processes)
    account.peak_memory = max(account.peak_memory, memory or (value_or(device.memory_used, 0) if shares == 1 else 0))
    # NVML tells only the whole GPU's, which is the most that any of its holders can have used.
    if (busy := value_or(device.utilization, None)) is not None:
        account.peak_busy = max(account.peak_busy or 0, busy if use.processes else 0)
    account.model, account.gpu_memory = device.name, value_or(device.memory_total, account.gpu_memory)
    account.sharing = Sharing.MIG if mig else ways[-1] if ways else ""


def _event(workload: str, account: _Account, seconds: float) -> Event:
    unused = account.idle_gpu_seconds / account.gpu_seconds if account.gpu_seconds else 0
    fields = {
        "workloads": [workload],
        "model": account.model,
        "gpus": len(account.gpus),
        "gpu_seconds": round(account.gpu_seconds),
        "idle_gpu_seconds": round(account.idle_gpu_seconds),
        "peak_memory_mib": account.peak_memory >> 20 or None,
        "peak_busy": account.peak_busy,
        "gpu_memory_mib": account.gpu_memory >> 20 or None,
        "sharing": account.sharing,
    }
    message = f"{workload} held {counted(len(account.gpus), 'GPU')} for {span(seconds)}, {unused:.0%} of it unused."
    return Event(EventType.GPU_USE, message, fields)

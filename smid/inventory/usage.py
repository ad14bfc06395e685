"""Allocated is not used: each GPU's smoothed load, who holds it, and how long they have left it idle."""

import math
from dataclasses import dataclass, field

from ..model.event import Event
from ..model.event_types import EventType
from ..model.gpu import Gpu
from ..model.pci import pci_of
from ..model.reading import Reading, Unknown, value_or
from ..model.snapshot import Npu, Snapshot
from ..model.text import listed, span
from .accounting import is_idle

_SMOOTHING = 60  # seconds in which an old reading fades to about a third


@dataclass
class Usage:
    loads: dict[str, float] = field(default_factory=dict)
    holders: list[str] = field(default_factory=list)
    processes: int = 0
    idle_since: float | None = None
    idle_seconds: int | None = None  # set once it is long enough to flag

    def load(self, name: str) -> int | None:
        return round(self.loads[name]) if name in self.loads else None


def _percent(part: Reading[float], whole: Reading[float]) -> float | None:
    return 100 * part / whole if isinstance(part, int | float) and isinstance(whole, int | float) and whole else None


def _loads(device: Gpu | Npu) -> dict[str, float | None]:
    loads = {
        "busy": value_or(device.utilization, None),
        "memory_used": _percent(device.memory_used, device.memory_total),
        "temperature": value_or(device.temperature, None),
    }
    if isinstance(device, Npu):
        return loads
    return loads | {
        "busy": value_or(device.sm_occupancy, loads["busy"]),
        "memory_bandwidth": value_or(device.memory_bandwidth, value_or(device.memory_utilization, None)),
        "pcie_load": value_or(device.pcie_load, None),
        "fan": value_or(device.fan, None),
        "power": _percent(device.power, device.power_limit),
    }


class Usages:
    def __init__(self, idle_after: float) -> None:
        self.by_id: dict[str, Usage] = {}
        self._idle_after = idle_after
        self._clock = -math.inf

    def update(self, snapshot: Snapshot, clock: float) -> list[Event]:
        """Take in a snapshot. Returns an event for each GPU that has now been idle for too long."""
        events = []
        weight, self._clock = 1 - math.exp((self._clock - clock) / _SMOOTHING), clock
        answered = {device.id: device for device in snapshot.accelerators}
        held = {use.gpu for use in value_or(snapshot.uses, ())}  # a GPU that is lost is still held
        self.by_id = {id: self.by_id.get(id) or Usage() for id in answered.keys() | held}
        for id, usage in self.by_id.items():
            device = answered.get(id)
            usage.loads = {
                name: weight * value + (1 - weight) * usage.loads.get(name, value)
                for name, value in (_loads(device) if device else {}).items()
                if value is not None
            }
            if isinstance(snapshot.uses, Unknown):
                continue
            uses = [use for use in value_or(snapshot.uses, ()) if use.gpu == id]
            holders = sorted({use.holder for use in uses})
            usage.processes = sum(len(use.processes) for use in uses)
            idle = holders and device and is_idle(device, usage.processes)
            if not idle or holders != usage.holders:
                usage.idle_since = usage.idle_seconds = None
            usage.holders = holders
            if idle:
                usage.idle_since = clock if usage.idle_since is None else usage.idle_since
                if (seconds := clock - usage.idle_since) >= self._idle_after:
                    if usage.idle_seconds is None:
                        events.append(_idle_event(id, holders, seconds))
                    usage.idle_seconds = int(seconds)
        return events


def _idle_event(id: str, holders: list[str], seconds: float) -> Event:
    message = f"{id}: held by {listed(holders)}, and idle for {span(seconds)}."
    return Event(EventType.GPU_IDLE, message, {"subject": id, "pci": pci_of(id), "workloads": holders})

"""The part of the status that is for schedulers: labels, position and vitals."""

import re

from msgspec.structs import replace

from ..model.findings import Verdict, rank
from ..model.gpu import ClockEvent
from ..model.incident import PastFault
from ..model.position import NVLINK_DOMAIN, Position
from ..model.reading import value_or
from ..model.snapshot import Snapshot
from ..model.state import State
from ..model.status import GpuStatus, Status
from ..model.text import printable
from ..model.vitals import RECENT, GpuVitals, IncidentBrief, Vitals, fault_weight
from .labels import inventory_labels
from .topology import has_local_nic, link_groups, numa_nodes
from .usage import Usage, Usages

_MOST_INCIDENTS = 4  # the heartbeat is written every minute, so it stays small
_THROTTLED = int(  # a power cap is normal
    ClockEvent.HW_SLOWDOWN
    | ClockEvent.SW_THERMAL_SLOWDOWN
    | ClockEvent.HW_THERMAL_SLOWDOWN
    | ClockEvent.HW_POWER_BRAKE_SLOWDOWN
)


def with_vitals(status: Status, snapshot: Snapshot, usages: Usages, state: State, position: Position) -> Status:
    """Add use, labels, position and vitals to the status. `position` is what the node's labels say."""
    recent = [fault for fault in state.past_faults if status.time - fault.opened < RECENT]
    gpus = [_with_past(_with_use(gpu, usages.by_id.get(gpu.id)), recent) for gpu in status.gpus]
    labels = inventory_labels(snapshot, gpus)
    return replace(
        status,
        gpus=gpus,
        labels=labels,
        position=replace(position, nvlink_domain=labels.get(NVLINK_DOMAIN) or position.nvlink_domain),
        vitals=_vitals(status, snapshot, usages, state),
    )


def _with_use(gpu: GpuStatus, usage: Usage | None) -> GpuStatus:
    if usage is None:
        return gpu
    return replace(
        gpu, holders=usage.holders, processes=usage.processes, busy=usage.load("busy"), idle_seconds=usage.idle_seconds
    )


def _with_past(gpu: GpuStatus, faults: list[PastFault]) -> GpuStatus:
    own = [fault for fault in faults if fault.uuid == gpu.uuid]
    return replace(gpu, past_faults=own) if own else gpu


def _vitals(status: Status, snapshot: Snapshot, usages: Usages, state: State) -> Vitals:
    groups, nics, parts = link_groups(snapshot), has_local_nic(snapshot), state.baseline.parts
    throttled = {gpu.id for gpu in snapshot.gpus if value_or(gpu.clock_events, 0) & _THROTTLED}
    nodes = numa_nodes(snapshot)
    slow = {tested.gpu.uuid for tested in status.tests if tested.gpu.verdict is Verdict.DEGRADED}
    gpus = []
    for gpu in status.gpus:
        usage = usages.by_id.get(gpu.id) or Usage()
        gpus.append(
            GpuVitals(
                index=gpu.index,
                uuid=gpu.uuid,
                pci=gpu.pci,
                verdict=gpu.verdict,
                numa=nodes.get(gpu.pci),
                link_group=groups.get(gpu.id),
                nic=nics.get(gpu.id),
                holders=tuple(usage.holders),
                busy=usage.load("busy"),
                memory_used=usage.load("memory_used"),
                memory_bandwidth=usage.load("memory_bandwidth"),
                pcie_load=usage.load("pcie_load"),
                temperature=usage.load("temperature"),
                fan=usage.load("fan"),
                power=usage.load("power"),
                throttled=gpu.id in throttled,
                idle_seconds=usage.idle_seconds,
                slow=gpu.uuid in slow,
            )
        )
    pressure, clock = value_or(snapshot.pressure, None), state.cursor.clock
    faults = [wall for at, wall in state.faults if clock - at < RECENT]
    guids = (part.uuid.replace(":", "").lower() for part in parts.values() if part.kind == "nic" and part.uuid)
    open_faults = sum(incident.faulty for incident in state.incidents)
    return Vitals(
        gpus=tuple(gpus),
        cpu_pressure=round(pressure.cpu) if pressure else None,
        io_pressure=round(pressure.io) if pressure else None,
        faults=len(faults) + open_faults,
        repairs=sum(attempt.disruptive and clock - attempt.clock < RECENT for attempt in state.repair.attempts),
        last_fault=faults[-1] if faults else None,
        guids=tuple(guid for guid in guids if re.fullmatch("[0-9a-f]{16}", guid)),
        doing=status.repair.summary,
        waiting_for_budget=status.repair.waiting_for_budget,
        lemon=round(open_faults + sum(fault_weight(clock - at) for at, _ in state.faults), 2),
        incidents=_briefs(status),
        paused=status.repair.paused,
        held=status.repair.held,
    )


def _briefs(status: Status) -> tuple[IncidentBrief, ...]:
    gravest = sorted(status.incidents, key=lambda incident: -rank(incident.severity))[:_MOST_INCIDENTS]
    return tuple(
        IncidentBrief(
            id=incident.id,
            reason=incident.reason,
            severity=incident.severity,
            summary=printable(incident.summary, 160),
            subject=incident.subject,
        )
        for incident in gravest
    )

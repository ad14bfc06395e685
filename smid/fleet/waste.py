"""GPU-hours lost to faults, and held but unused, by team."""

from collections import defaultdict

import msgspec

from ..health.holders import namespace_of
from ..model.event_types import EventType
from ..model.findings import Severity
from ..model.tally import Tally
from .past import BUILDS, OUTAGES, SIGHTINGS, Outage, Past, in_order
from .shares import hami_share, mig_profile

NOBODY = "(no job)"
UNKNOWN = "(unknown)"

_HIT = Tally(
    (EventType.INCIDENT_OPENED, EventType.INCIDENT_ESCALATED),
    ("node", "incident", "severity", "teams", "workloads"),
    having="workloads",
    whole_past=True,
)
_USE = Tally((EventType.GPU_USE,), ("teams",), (("sum", "gpu_seconds"), ("sum", "idle_gpu_seconds")))
_SHARED = Tally(
    (EventType.GPU_USE,),
    ("owners", "teams", "model", "gpu_memory_mib", "sharing"),
    (("sum", "gpu_seconds"), ("max", "peak_memory_mib"), ("max", "peak_busy")),
    having="sharing",
)
TALLIES = (*OUTAGES, *SIGHTINGS, *BUILDS, _HIT, _USE, _SHARED)


class Team(msgspec.Struct):
    """In GPU-hours."""

    team: str
    lost: float = 0  # out of service after a fault that hit this team's jobs
    held: float = 0
    unused: float = 0


class Fit(msgspec.Struct, frozen=True):
    owner: str | None
    team: str
    model: str
    sharing: str
    gpu_hours: float
    peak_memory_mib: int
    peak_busy: int | None
    hami_gpumem: int
    hami_gpucores: int | None
    mig_profile: str | None


class Waste(msgspec.Struct, frozen=True):
    lost_node_hours: float
    lost_gpu_hours: float
    uncounted_node_hours: float  # of nodes whose number of GPUs is not on record, and so not in the GPU-hours
    held_gpu_hours: float
    unused_gpu_hours: float
    teams: list[Team]
    fits: list[Fit]


def gpus_out(past: Past, outage: Outage) -> tuple[int | None, float]:
    """How many GPUs the outage took, and what share of its node."""
    build = past.latest_build(outage.node)
    has = build.gpus if build else None
    return outage.gpus or has, min(1.0, outage.gpus / has) if outage.gpus and has else 1.0


def waste(past: Past) -> Waste:
    teams: dict[str, Team] = {}
    hit: dict[tuple[str, str | None], set[str]] = defaultdict(set)
    for node, incident, severity, team, workload in past.rows[_HIT]:
        if severity == Severity.FAULTY:
            hit[node, incident].add(team or namespace_of(workload) or UNKNOWN)
    node_hours = uncounted = 0.0
    for outage in past.outages:
        if outage.incident and (hours := past.overlap(outage.start, past.end_of(outage)) / 3600):
            (gpus, share), names = gpus_out(past, outage), hit.get((outage.node, outage.incident)) or {NOBODY}
            node_hours += hours * share
            uncounted += 0 if gpus else hours
            for name in names if gpus else ():
                teams.setdefault(name, Team(name)).lost += hours * (gpus or 0) / len(names)
    for name, held, unused in past.rows[_USE]:
        own = teams.setdefault(name or UNKNOWN, Team(name or UNKNOWN))
        own.held, own.unused = held / 3600, unused / 3600
    lost, held, unused = (
        round(sum(getattr(teams[name], field) for name in sorted(teams)), 1) for field in ("lost", "held", "unused")
    )
    rounded = [
        Team(name, round(team.lost, 1), round(team.held, 1), round(team.unused, 1)) for name, team in teams.items()
    ]
    rounded.sort(key=lambda team: (-team.lost - team.unused, team.team))
    return Waste(round(node_hours, 1), lost, round(uncounted, 1), held, unused, rounded, _fits(past))


def _fits(past: Past) -> list[Fit]:
    fits = []
    for owner, team, model, gpu_mib, sharing, seconds, memory, busy in in_order(past.rows[_SHARED]):
        if memory and gpu_mib:
            fitted = *hami_share(memory, busy, gpu_mib), mig_profile(model or "", memory, busy, gpu_mib)
            fits.append(
                Fit(owner, team or UNKNOWN, model or "", sharing, round(seconds / 3600, 1), memory, busy, *fitted)
            )
    return sorted(fits, key=lambda fit: -fit.gpu_hours)

"""Was it the node or the job's own code?"""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from ..health.holders import namespace_of
from ..model.errors import SmidError
from ..model.event_filter import JOB_FIELDS, JobName
from ..model.event_types import EventType
from ..model.findings import Action, Severity
from ..model.pci import pci_of
from ..model.tally import Tally
from ..model.text import listed
from .past import Past, in_order

# Of the Xids after which an application need only be restarted, those that it cannot cause itself.
_MEMORY_ERRORS = {"xid-94"}


class _Touch(NamedTuple):
    time: int
    times: int
    name: str
    node: str
    event: str
    incident: str | None
    reason: str
    subject: str | None
    severity: str | None
    action: str | None


class Hit(msgspec.Struct, frozen=True):
    node: str
    id: str | None  # None for an eviction that a person asked for
    reason: str
    subject: str | None
    severity: str | None
    time: float


class Error(msgspec.Struct, frozen=True):
    node: str
    reason: str
    subject: str | None
    count: int
    time: float  # of the first


class Blame(msgspec.Struct, frozen=True):
    job: str
    hardware: bool
    verdict: str
    incidents: list[Hit]
    evictions: list[Hit]
    xids: list[Error]  # those that opened no incident
    nodes: list[str]  # on which it is on record


def tallies(job: JobName) -> list[Tally]:
    by = ("node", "event", "incident", "reason", "subject", "severity", "action")
    events = tuple(event for event in EventType if event is not EventType.INVENTORY)
    return [Tally(events, (field, *by), (("min", "time"), ("sum", "count")), job=job) for field in JOB_FIELDS]


def blame(past: Past, job: JobName) -> Blame:
    touches = {field: list(_touches(past, tally, job)) for field, tally in zip(JOB_FIELDS, tallies(job), strict=True)}
    everything = sorted((touch for some in touches.values() for touch in some), key=lambda touch: touch.time)
    if len({namespace_of(touch.name) for touch in everything}) > 1:
        raise SmidError(f"{job.text} may mean {listed(sorted({touch.name for touch in everything}))}; say which")
    # An eviction's event also names its incident's workloads, which need not be among the evicted.
    evicted = [touch for touch in touches["evicted"] + touches["owners"] if touch.event == EventType.REPAIR_EVICTED]
    incidents = _hits([touch for touch in everything if touch.incident])
    xids = _errors(touches)
    harmful = {(touch.node, touch.incident) for touch in everything if _ends_jobs(touch)}
    causes = [hit for hit in incidents if (hit.node, hit.id) in harmful]
    memory = [error for error in xids if error.reason in _MEMORY_ERRORS]
    nodes = sorted({touch.node for touch in everything})
    evictions = _hits(evicted)
    verdict = _verdict([*causes, *memory], evictions, incidents, xids, nodes)
    hardware = bool(causes or memory or any(hit.id for hit in evictions))
    return Blame(job.text, hardware, verdict, incidents, evictions, xids, nodes)


def _touches(past: Past, tally: Tally, job: JobName) -> Iterator[_Touch]:
    for row in in_order([(*row[-2:], *row[:-2]) for row in past.rows[tally] if row[0] and job.names(row[0])]):
        yield _Touch(*row)


def _ends_jobs(touch: _Touch) -> bool:
    """A fault that only degrades a node does, if it was the job's own device and needs a reset."""
    needs_repair = touch.action not in (Action.NONE, Action.INSPECT) and bool(pci_of(touch.subject or ""))
    hit = bool(touch.incident) and touch.event != EventType.REPAIR_EVICTED
    return hit and (touch.severity == Severity.FAULTY or needs_repair)


def _hits(touches: list[_Touch]) -> list[Hit]:
    """One for each incident: from when it touched the job, and as what it was at its gravest."""
    first: dict[Any, _Touch] = {}
    gravest: dict[Any, _Touch] = {}
    for touch in touches:
        first.setdefault(key := (touch.node, touch.incident), touch)
        if key not in gravest or touch.severity == Severity.FAULTY != gravest[key].severity:
            gravest[key] = touch
    return [
        Hit(
            touch.node, touch.incident, touch.reason or "by hand", touch.subject, touch.severity, first[key].time / 1000
        )
        for key, touch in gravest.items()
    ]


def _errors(touches: dict[str, list[_Touch]]) -> list[Error]:
    """An event that names both a pod and its owner counts once."""
    counts: Counter[tuple[str, str, str | None]] = Counter()
    first: dict[tuple[str, str, str | None], int] = {}
    for some in touches.values():
        own: Counter[tuple[str, str, str | None]] = Counter()
        for touch in some:
            if touch.event == EventType.FINDING and touch.action == Action.RESTART_APP:
                own[key := (touch.node, touch.reason, touch.subject)] += touch.times or 1
                first[key] = min(touch.time, first.get(key, touch.time))
        counts |= own
    return sorted(
        (Error(*key, count, first[key] / 1000) for key, count in counts.items()), key=lambda error: error.time
    )


def _verdict(
    causes: list[Hit | Error], evictions: list[Hit], incidents: list[Hit], xids: list[Error], nodes: list[str]
) -> str:
    def told(found: list[Any]) -> str:
        return listed(dict.fromkeys(f"{one.reason} on {one.node}" for one in found), 3)

    if causes:
        return f"It was the node: {told(causes)}."
    if evictions:
        return f"It was not your code: smid evicted it for a repair ({told(evictions)})."
    mild = f" Its node was degraded, which may have slowed it: {told(incidents)}." if incidents else ""
    if xids:
        return f"It was most likely your code: the driver blamed the application ({told(xids)}).{mild}"
    if nodes:
        return f"No fault that ends a job touched it, so look at your code.{mild}"
    return "Nothing is on record for it: no fault, no eviction and no Xid. If you expected some, check its name."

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
from ..model.tally import Tally
from ..model.text import listed
from .past import Past, in_order

# The Xids after which an application need only be restarted are its own, but for these: a memory error, and NVLink's.
_MEMORY_ERROR = "xid-94"
_NOT_ITS_OWN = {_MEMORY_ERROR, *(f"xid-{code}" for code in range(144, 151))}
_ITS_OWN_TOO = {"xid-43"}
# These name who had the device at the time. An incident's other events name all whom it ever hit.
_AT_THE_TIME = (EventType.INCIDENT_OPENED, EventType.INCIDENT_ESCALATED, EventType.INCIDENT_UPDATED)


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
    application: bool  # the driver puts it down to the application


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
    seen = {(touch.node, touch.incident) for touch in everything if touch.event in _AT_THE_TIME}
    touching = [
        touch
        for touch in everything
        if touch.incident and (touch.event in _AT_THE_TIME or (touch.node, touch.incident) not in seen)
    ]
    hit = _hits([touch for touch in touching if touch.event != EventType.REPAIR_EVICTED])
    incidents, evictions, xids = _hits(touching), _hits(evicted), _errors(touches)
    causes: list[Hit | Error] = [one for one in hit if one.severity == Severity.FAULTY]
    causes += [error for error in xids if error.reason == _MEMORY_ERROR]
    nodes = sorted({touch.node for touch in everything})
    verdict = _verdict(causes, evictions, incidents, xids, nodes)
    hardware = bool(causes or any(one.id for one in evictions))
    return Blame(job.text, hardware, verdict, incidents, evictions, xids, nodes)


def _touches(past: Past, tally: Tally, job: JobName) -> Iterator[_Touch]:
    for row in in_order([(*row[-2:], *row[:-2]) for row in past.rows[tally] if row[0] and job.names(row[0])]):
        yield _Touch(*row)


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
    its_own: set[str] = set()
    for some in touches.values():
        own: Counter[tuple[str, str, str | None]] = Counter()
        for touch in some:
            if touch.event == EventType.FINDING and (touch.reason or "").startswith("xid-"):
                if (
                    touch.action == Action.RESTART_APP or touch.reason in _ITS_OWN_TOO
                ) and touch.reason not in _NOT_ITS_OWN:
                    its_own.add(touch.reason)
                own[key := (touch.node, touch.reason, touch.subject)] += touch.times or 1
                first[key] = min(touch.time, first.get(key, touch.time))
        counts |= own
    return sorted(
        (Error(*key, count, first[key] / 1000, key[1] in its_own) for key, count in counts.items()),
        key=lambda error: error.time,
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
    doubts = [*incidents, *(error for error in xids if not error.application)]
    if its_own := [error for error in xids if error.application]:
        also = f" Also on record: {told(doubts)}." if doubts else ""
        return f"It was most likely your code: the driver blamed the application ({told(its_own)}).{also}"
    if doubts:
        return f"It could be either: the node was not faulty, but {told(doubts)} touched it."
    if nodes:
        return "No fault touched it, so look at your code."
    return "Nothing is on record for it: no fault, no eviction and no Xid. If you expected some, check its name."

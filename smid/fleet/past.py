"""A fleet's past as the questions need it: faults, times out of service, and what each node was."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Final, NamedTuple

from ..inventory.hardware import FIRST_INVENTORY
from ..model.event_types import EventType
from ..model.findings import Severity
from ..model.tally import Row, Tally

DAY = 86400
GONE_AFTER = 30 * DAY

_FIRST_READING = 3600  # seconds by which a new daemon's cordon may precede its first inventory
_FIRST_AND_LAST: Final = (("min", "time"), ("max", "time"))
_BEGUN = Tally(
    (EventType.INCIDENT_OPENED, EventType.INCIDENT_ESCALATED),
    (
        "time",
        "node",
        "incident",
        "event",
        "severity",
        "reason",
        "subject",
        "uuid",
        "serial",
        "model",
        "leaf",
        "driver",
        "firmware",
        "detect_seconds",
    ),
)
_CLOSED = Tally((EventType.INCIDENT_CLOSED,), ("node", "incident", "time", "uuid", "serial"))
_SYMPTOMS = Tally((EventType.INCIDENT_CLOSED,), ("node", "incident"), phrase="it is a symptom of incident")
_SERVICE = Tally(
    (EventType.NODE_CORDONED, EventType.NODE_RELEASED, EventType.NODE_READY, EventType.NODE_OVERRULED),
    ("node", "time", "event", "kind", "incident", "gpus", "isolate_seconds"),
    whole_past=True,
)
_SEEN = Tally((), ("node", "driver", "leaf"), _FIRST_AND_LAST, whole_past=True)
_BUILDS = Tally(
    (EventType.INVENTORY,), ("node", "model", "gpus", "vbios", "nic_firmware"), _FIRST_AND_LAST, whole_past=True
)
_FRESH_STARTS = Tally((EventType.INVENTORY,), ("node", "time"), phrase=FIRST_INVENTORY, whole_past=True)

# What each of `Past`'s properties is made from.
FAULTS, OUTAGES, SIGHTINGS, BUILDS = (_BEGUN, _CLOSED, _SYMPTOMS), (_SERVICE, _FRESH_STARTS), (_SEEN,), (_BUILDS,)

Source = Callable[[Sequence[Tally], float | None, float], dict[Tally, list[Row]]]


@dataclass(slots=True)
class Fault:
    node: str
    incident: str
    opened: float
    detected_in: float | None
    faulty: bool = False  # or else it only degraded the node
    reason: str = ""
    subject: str = ""
    uuid: str | None = None
    serial: str | None = None
    model: str | None = None
    leaf: str | None = None
    driver: str | None = None
    firmware: str | None = None
    closed: float | None = None


@dataclass(slots=True)
class Outage:
    node: str
    incident: str | None  # none for a test, or for a repair by hand
    start: float
    gpus: int | None
    isolated_in: float | None
    end: float | None = None


class Sighting(NamedTuple):
    """A stretch in which a node's events named one driver and one leaf."""

    first: float
    last: float
    driver: str | None
    leaf: str | None


class Build(NamedTuple):
    first: float
    last: float
    model: str | None
    gpus: int | None
    vbios: str | None
    nic_firmware: str | None


def in_order(rows: list[Row]) -> list[Row]:
    """Sorted, since the two sources give their rows in different orders."""
    return sorted(rows, key=lambda row: [(part is not None, part) for part in row])


class Past:
    def __init__(self, source: Source, tallies: Sequence[Tally], since: float | None, now: float) -> None:
        self.since, self.now = since, now
        self.rows = source(list(dict.fromkeys(tallies)), since, now)

    def overlap(self, start: float, end: float | None) -> float:
        """The seconds of that stretch that lie in the period."""
        begun = start if self.since is None else max(start, self.since)
        return max(0.0, min(self.now if end is None else end, self.now) - begun)

    @cached_property
    def faults(self) -> list[Fault]:
        """Oldest first, each as it was at its gravest. One that proved to be another's symptom is left out."""
        faults: dict[tuple[str, str], Fault] = {}
        rows = in_order(self.rows[_BEGUN])
        for opening in (True, False):
            for time, node, id, event, severity, reason, subject, *part, detected_in in rows:
                if opening and event == EventType.INCIDENT_OPENED:
                    fault = faults.setdefault((node, id or str(time)), Fault(node, id or "", time / 1000, detected_in))
                elif not opening and event == EventType.INCIDENT_ESCALATED and (node, id) in faults:
                    fault = faults[node, id]
                else:
                    continue
                fault.faulty |= severity == Severity.FAULTY
                fault.reason, fault.subject = reason or "unknown", subject or ""
                fault.uuid, fault.serial, fault.model, fault.leaf, fault.driver, fault.firmware = part
        for node, id, time, uuid, serial in in_order(self.rows[_CLOSED]):
            if known := faults.get((node, id)):  # a part that was lost may have been named only later
                known.closed, known.uuid, known.serial = time / 1000, known.uuid or uuid, known.serial or serial
        symptoms = set(self.rows[_SYMPTOMS])
        return [fault for key, fault in faults.items() if key not in symptoms]

    @cached_property
    def outages(self) -> list[Outage]:
        """From smid's cordon to the node's return, by the events' own times, so that time switched off counts."""
        outages: list[Outage] = []
        out: dict[str, Outage] = {}
        fresh_starts = [(node, time, EventType.INVENTORY, *[None] * 4) for node, time in self.rows[_FRESH_STARTS]]
        for node, time, event, kind, incident, gpus, isolated_in in in_order(self.rows[_SERVICE] + fresh_starts):
            last, at = out.get(node), time / 1000
            if event == EventType.INVENTORY:
                # A node that was installed anew has forgotten its cordon. An upgraded one reports its release.
                if last and last.end is None and at > last.start + _FIRST_READING:
                    last.end = at
            elif event == EventType.NODE_CORDONED:
                if last and last.end is None:
                    last.end = at
                out[node] = Outage(node, incident, at, gpus, isolated_in)
                outages.append(out[node])
            elif last and not (event == EventType.NODE_READY and kind == "alert"):  # that one is still cordoned
                out.pop(node).end = at
        return outages

    def end_of(self, outage: Outage) -> float:
        """A node that is never heard of again has left the fleet, some time after its last word."""
        if outage.end is not None:
            return outage.end
        return min(self.now, max(sighting.last for sighting in self.sightings[outage.node]) + GONE_AFTER)

    @cached_property
    def sightings(self) -> dict[str, list[Sighting]]:
        """By node, oldest first."""
        found = defaultdict(list)
        for node, first, last, *what in in_order([(row[0], *row[-2:], *row[1:-2]) for row in self.rows[_SEEN]]):
            found[node].append(Sighting(first / 1000, last / 1000, *what))
        return dict(found)

    @cached_property
    def builds(self) -> dict[str, list[Build]]:
        """By node, oldest first. Release 0.1 recorded none."""
        found = defaultdict(list)
        for node, first, last, *what in in_order([(row[0], *row[-2:], *row[1:-2]) for row in self.rows[_BUILDS]]):
            found[node].append(Build(first / 1000, last / 1000, *what))
        return dict(found)

    def latest_build(self, node: str) -> Build | None:
        return max(self.builds.get(node, ()), key=lambda build: build.last, default=None)

    @cached_property
    def lifetimes(self) -> dict[str, tuple[float, float]]:
        """When each node joined and left the fleet. One whose daily inventory has long stopped has left."""
        spans = {}
        for node, sightings in self.sightings.items():
            last = max(sighting.last for sighting in sightings)
            spans[node] = sightings[0].first, last if node in self.builds and self.now - last > GONE_AFTER else self.now
        return spans

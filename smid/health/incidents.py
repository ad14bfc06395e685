"""The open incidents: which signals belong together, and the events of their opening and closing."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from ..model.clock import Now
from ..model.event import Event
from ..model.event_types import EventType
from ..model.findings import Clears, Finding, Severity, rank
from ..model.incident import Incident, Key, PastFault, Signal
from ..model.pci import pci_of
from ..model.state import State
from ..model.text import headline, listed, printable
from ..model.vitals import RECENT
from .flight_recorder import AFTERMATH, FlightRecorder

_TOGETHER = 120  # seconds within which two signals on one device are taken to share a cause
_LINES_KEPT = 5
_MOST_FAULTS = 100


@dataclass
class Changes:
    """What health has changed since it was last asked."""

    events: list[Event] = field(default_factory=list)
    closed: list[Incident] = field(default_factory=list)
    turned_faulty: list[str] = field(default_factory=list)  # the ids of incidents that had only degraded the node
    replaced: list[str] = field(default_factory=list)  # the slots that hold another part


class Incidents:
    def __init__(self, state: State, node: str, flight_recorder: FlightRecorder) -> None:
        self.changes = Changes()
        self.mended: set[Key] = set()  # signals that are over, and stay only since their incident is kept open
        self._state = state
        self._node = node
        self._flight_recorder = flight_recorder
        self._opened = 0
        for incident, signal in self.signals():
            if signal.subject == incident.lead.subject and not signal.uuid:  # format 1 kept it with the incident alone
                signal.uuid, signal.serial = incident.uuid, incident.serial

    @property
    def open(self) -> list[Incident]:
        return self._state.incidents

    def emit(self, event: Event) -> None:
        self.changes.events.append(event)

    def signals(self) -> Iterator[tuple[Incident, Signal]]:
        """Every open signal with its incident. It is safe to remove signals while going through them."""
        return iter([(incident, signal) for incident in self.open for signal in incident.signals])

    def find(self, check: str, finding: Finding) -> tuple[Incident, Signal] | None:
        for incident in self.open:
            for signal in incident.signals:
                if (
                    signal.subject == finding.subject
                    and signal.reason.name == finding.reason.name
                    and signal.check == check
                ):
                    return incident, signal
        return None

    def settled(self, check: str, finding: Finding) -> Signal | None:
        """The finding's signal, if it has no room for another line."""
        signal = known[1] if (known := self.find(check, finding)) else None
        full = signal is not None and len(signal.lines) >= _LINES_KEPT
        return signal if full and finding.reason.clears is not Clears.READING else None

    def add(
        self,
        check: str,
        finding: Finding,
        now: Now,
        *,
        line: str = "",
        count: int = 0,
        first_sign: float | None = None,
        to: str = "",
    ) -> None:
        """Record a finding that counts, in the incident `to` if that is open, or else in the one that it belongs to.

        It stands for `count` new occurrences, and first showed at the clock `first_sign`.
        """
        lines = [printable(line)] if line else []
        if known := self.find(check, finding):
            self._renew(*known, finding, now, lines, count)
            if count:
                self._tell_of_workloads(*known)
            return
        signal = Signal(
            check=check,
            reason=finding.reason,
            subject=finding.subject,
            detail=finding.detail,
            severity=finding.severity,
            action=finding.action,
            code=finding.code,
            boot=now.boot,
            first=now.clock,
            last=now.clock,
            count=max(count, 1),
            lines=lines,
        )
        self._name_part(signal)
        if incident := next((other for other in self.open if other.id == to or _belongs(signal, other)), None):
            before = _gravity(incident)
            incident.signals.append(signal)
            self._announce(incident, signal, before)
        else:
            incident = self._begin(signal, now, first_sign)
        self._absorb_symptoms(incident, now)

    def _begin(self, signal: Signal, now: Now, first_sign: float | None) -> Incident:
        self._opened += 1
        seed = f"{self._node} {now.boot} {now.clock} {self._opened} {signal.subject}"
        incident = Incident(
            id=hashlib.sha256(seed.encode()).hexdigest()[:10], opened=now.wall, clock=now.clock, signals=[signal]
        )
        self.open.append(incident)
        _follow_lead(incident)
        self._flight_recorder.annotate(incident)
        self._flight_recorder.add_workloads(incident, signal.subject)
        incident.detected_in = 0.0 if first_sign is None else round(max(0.0, now.clock - first_sign), 3)
        message = headline(signal.subject, signal.summary)
        facts: dict[str, Any] = {"lines": signal.lines, "detect_seconds": incident.detected_in}
        self.emit(Event.about(incident, EventType.INCIDENT_OPENED, message, **facts))
        return incident

    def follow_workloads(self, now: Now) -> None:
        """A job that is first seen just after a fault was hit by it, and so is one that comes while it lasts."""
        for incident in self.open:
            if incident.faulty or now.clock - incident.clock <= AFTERMATH:
                self._tell_of_workloads(incident, incident.lead)

    def _tell_of_workloads(self, incident: Incident, signal: Signal) -> None:
        if new := self._flight_recorder.add_workloads(incident, signal.subject):
            message = headline(signal.subject, f"{signal.reason.name} has hit {listed(new)}.")
            self._emit_change(incident, signal, EventType.INCIDENT_UPDATED, message)

    def _emit_change(self, incident: Incident, signal: Signal, action: EventType, message: str, **more: Any) -> None:
        """It names only those who have the device now, so that no job is charged with what came after its end."""
        present = sorted(self._flight_recorder.holders.hit_by(incident.lead.subject).intersection(incident.workloads))
        self.emit(Event.about(incident, action, message, signal=signal.reason.name, workloads=present, **more))

    def identify(self, now: Now) -> None:
        """Name the parts that answered only after their fault. In a later boot, the slot may hold another."""
        for incident, signal in self.signals():
            if signal.boot == now.boot and not signal.uuid:
                self._name_part(signal)
                _follow_lead(incident)

    def _name_part(self, signal: Signal) -> None:
        if part := self._state.baseline.parts.get(signal.subject):
            signal.uuid, signal.serial, signal.model = part.uuid, part.serial, part.name

    def _renew(
        self, incident: Incident, signal: Signal, finding: Finding, now: Now, lines: list[str], count: int
    ) -> None:
        signal.boot, signal.last, signal.recovered, signal.good_since = now.boot, now.clock, "", None
        signal.count += count
        self.mended.discard(signal.key)
        signal.lines = (signal.lines + lines)[:_LINES_KEPT]
        # A reading says how things are now. What is latched can only get worse.
        found, held = (rank(finding.severity), rank(finding.action)), (rank(signal.severity), rank(signal.action))
        if finding.reason.clears is Clears.READING or found > held or (found == held and not signal.detail):
            before = _gravity(incident)
            signal.reason, signal.detail = finding.reason, finding.detail
            signal.severity, signal.action = finding.severity, finding.action
            if found != held:
                self._announce(incident, signal, before)

    def _announce(self, incident: Incident, signal: Signal, before: tuple[int, int]) -> None:
        worse = _gravity(incident) > before
        if _gravity(incident)[0] > before[0]:
            self.changes.turned_faulty.append(incident.id)
        _follow_lead(incident)
        if worse or signal.lines:
            self._flight_recorder.add_workloads(incident, signal.subject)
        action = EventType.INCIDENT_ESCALATED if worse else EventType.INCIDENT_UPDATED
        self._emit_change(incident, signal, action, headline(signal.subject, signal.summary), lines=signal.lines)

    def _absorb_symptoms(self, cause: Incident, now: Now) -> None:
        """Merge into `cause` the incidents that it explains, since a dying GPU's siblings often complain first."""
        for other in [incident for incident in self.open if incident is not cause]:
            if all(cause.explains(signal) and now.clock - signal.first <= _TOGETHER for signal in other.signals):
                cause.signals += other.signals
                other.merged_into = cause.id
                self.close(other, f"it is a symptom of incident {cause.id}", now)

    def remove(self, incident: Incident, signal: Signal, why: str, now: Now) -> None:
        if incident.signals == [signal]:
            self.close(incident, f"{signal.reason.name} was the last sign, and {why}" if incident.past else why, now)
            return
        incident.signals = [other for other in incident.signals if other is not signal]
        incident.past.append(signal)
        _follow_lead(incident)
        message = headline(signal.subject, f"{signal.reason.name} is over: {why}.")
        self._emit_change(incident, signal, EventType.INCIDENT_UPDATED, message)

    def remove_all(self, chosen: Callable[[Signal], bool], why: str, now: Now) -> None:
        for incident, signal in self.signals():
            if chosen(signal):
                self.remove(incident, signal, why, now)

    def close(self, incident: Incident, why: str, now: Now) -> None:
        self._state.incidents = [other for other in self.open if other is not incident]
        incident.signals, incident.past = sorted(incident.past + incident.signals, key=lambda signal: signal.first), []
        _follow_lead(incident)
        incident.closed, incident.resolution = now.wall, why
        self.changes.closed.append(incident)
        if incident.faulty and not incident.merged_into:  # the scorer avoids a node that has just failed
            recent = [fault for fault in self._state.faults if now.clock - fault[0] < RECENT]
            self._state.faults = [*recent, (now.clock, now.wall)][-_MOST_FAULTS:]
            if incident.uuid:
                past = PastFault(incident.uuid, incident.id, incident.lead.reason.name, incident.opened)
                self._state.past_faults = [*self._state.past_faults, past][-_MOST_FAULTS:]
        message = headline(incident.lead.subject, f"The incident of {incident.lead.reason.name} is closed: {why}.")
        lasted = round(incident.age(now), 3)
        self.emit(Event.about(incident, EventType.INCIDENT_CLOSED, message, recover_seconds=lasted))


def _follow_lead(incident: Incident) -> None:
    if (lead := incident.lead).uuid or pci_of(lead.subject):
        incident.uuid, incident.serial = lead.uuid, lead.serial


def _gravity(incident: Incident) -> tuple[int, int]:
    lead = incident.lead
    return rank(lead.severity), rank(lead.action)


def _belongs(signal: Signal, incident: Incident) -> bool:
    """Whether the signal is the incident's symptom, or is on its device and began with it or after it broke."""
    return incident.explains(signal) or any(
        other.subject == signal.subject
        and (other.subject or other.check == signal.check)
        and (other.severity is Severity.FAULTY or signal.first - other.first <= _TOGETHER)
        for other in incident.signals
    )

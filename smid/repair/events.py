"""Collects the events of repairs, each with the facts of its incident."""

from typing import Any

from ..model.event import Event
from ..model.event_types import EventType
from ..model.repair import Target
from ..model.state import State


class RepairEvents:
    def __init__(self, state: State) -> None:
        self._state = state
        self._events: list[Event] = []

    def take(self) -> list[Event]:
        events, self._events = self._events, []
        return events

    def add(
        self, action: EventType, message: str, target: Target | None = None, *, calm: bool = False, **fields: Any
    ) -> None:
        id = target.incident if target else ""
        if incident := next((incident for incident in self._state.incidents if incident.id == id), None):
            self._events.append(Event.about(incident, action, message, calm=calm, **fields))
            return
        if target:
            fields = {"incident": id, "reason": target.reason, "subject": target.subject, "uuid": target.uuid} | fields
        self._events.append(Event(action, message, fields, calm))

    def add_once(
        self, topic: str, action: EventType, message: str, target: Target, *, calm: bool = False, **fields: Any
    ) -> None:
        """For a state that lasts: once for each incident and topic."""
        if (target.incident, topic) not in self._state.repair.announced:
            self._state.repair.announced.append((target.incident, topic))
            self.add(action, message, target, calm=calm, **fields)

    def tidy(self) -> None:
        """Forget the topics of closed incidents. Those of no incident stay while smid has work in hand."""
        repair, alive = self._state.repair, {incident.id for incident in self._state.incidents}
        if repair.claimed or repair.plan or repair.undo or repair.repair_slot:
            alive.add("")
        repair.announced = [(incident, topic) for incident, topic in repair.announced if incident in alive]

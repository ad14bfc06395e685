"""The events of repairs. A state that lasts is told once."""

from collections.abc import Callable
from typing import Any

from ..model.event import Event
from ..model.repair import Target
from ..model.state import State


class Journal:
    def __init__(self, state: State, emit: Callable[[Event], None]) -> None:
        self._state = state
        self._emit = emit

    def tell(
        self, action: str, message: str, target: Target | None = None, *, alert: bool = False, **fields: Any
    ) -> None:
        id = target.incident if target else ""
        if incident := next((it for it in self._state.incidents if it.id == id), None):
            self._emit(Event.about(incident, action, message, alert=alert, **fields))
        elif target:
            facts = {"incident": id, "reason": target.reason, "subject": target.subject, "uuid": target.uuid}
            self._emit(Event(action, message, facts | fields, alert))
        else:
            self._emit(Event(action, message, fields, alert))

    def once(
        self, topic: str, action: str, message: str, target: Target, *, alert: bool = False, **fields: Any
    ) -> None:
        """Once for each incident and topic."""
        if (target.incident, topic) not in self._state.repair.announced:
            self._state.repair.announced.append((target.incident, topic))
            self.tell(action, message, target, alert=alert, **fields)

    def tidy(self) -> None:
        """What is of no incident is remembered for as long as smid has work in hand."""
        repair, alive = self._state.repair, {incident.id for incident in self._state.incidents}
        if repair.claimed or repair.plan or repair.undo or repair.repair_slot:
            alive.add("")
        repair.announced = [it for it in repair.announced if it[0] in alive]

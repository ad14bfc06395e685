"""Links each fault of a part to the repair that last cured it, and finds the parts that never stay mended."""

from datetime import UTC, datetime

from ..model.event_types import EventType
from ..model.incident import Incident, Signal
from ..model.repair import Cure
from ..model.settings import Settings
from ..model.state import State
from ..model.text import span
from ..model.vitals import RECENT
from . import ladder
from .attempts import Attempts
from .events import RepairEvents
from .situation import Situation


class Relapses:
    def __init__(self, settings: Settings, state: State, attempts: Attempts, events: RepairEvents) -> None:
        self._settings = settings
        self._state = state
        self._attempts = attempts
        self._events = events

    def follow(self, situation: Situation) -> None:
        repair = self._state.repair
        repair.cures = [cure for cure in repair.cures if situation.now.clock - cure.clock < RECENT]
        for incident in situation.incidents if repair.cures else ():
            for signal in filter(ladder.is_repairable, incident.faults):
                past = [cure for cure in repair.cures if _same_part(cure, signal)]
                if past and past[-1].lasted is None and signal.first > past[-1].clock and not incident.explains(signal):
                    self._link(incident, signal, past)

    def _link(self, incident: Incident, signal: Signal, past: list[Cure]) -> None:
        cure = past[-1]
        target = ladder.target_of(incident, signal, self._state.baseline, self._settings)
        cure.lasted = signal.first - cure.clock
        self._events.add(
            EventType.REPAIR_RELAPSED,
            f"{signal.subject} is faulty again, {span(cure.lasted)} after {cure.remedy} for {cure.target.reason}.",
            target,
            repaired=cure.target.incident,
            step=cure.remedy,
            relapses=len(past),
            lasted_seconds=round(cure.lasted, 3),
        )
        if len(past) >= self._settings.repair.attempts:
            history = "; ".join(map(_told, past[-5:]))
            why = f"{signal.subject} has relapsed {len(past)} times in {span(RECENT)} ({history})"
            self._attempts.write_off(why, target)


def _same_part(cure: Cure, signal: Signal) -> bool:
    """A part that has been swapped starts with a clean record."""
    if cure.target.uuid and signal.uuid:
        return cure.target.uuid == signal.uuid
    return cure.target.subject == signal.subject


def _told(cure: Cure) -> str:
    day = datetime.fromtimestamp(cure.wall, UTC).date()
    return f"{day}: {cure.remedy} for {cure.target.reason} lasted {span(cure.lasted or 0)}"

"""Records what smid would do, if its mode or a guard allowed it."""

import re

from msgspec.structs import replace

from ..model.event_types import EventType
from ..model.findings import Severity
from ..model.incident import Incident, Signal
from ..model.repair import CORDON, RELEASE, Outcome, Plan, Step
from ..model.settings import Mode, Settings
from ..model.state import State
from . import ladder
from .events import RepairEvents
from .guards import Act, Guards
from .situation import Situation
from .wording import Wording


class DryRun:
    def __init__(self, settings: Settings, state: State, guards: Guards, events: RepairEvents) -> None:
        self._settings = settings
        self._state = state
        self._guards = guards
        self._events = events
        self._words = Wording(settings)
        self._asked: set[tuple[str, str, str]] = set()  # (incident, remedy, subject)

    def preflight(self, plan: Plan, situation: Situation) -> Step | None:
        """In the modes that repair nothing, the record must still pass over the rungs that this host cannot do."""
        alive = {incident.id for incident in situation.incidents}
        self._asked = {question for question in self._asked if question[0] in alive}
        asked = (plan.target.incident, plan.remedy, plan.target.subject) in self._asked
        if asked or self._settings.mode is Mode.REPAIR or self._guards.against(Act.PREFLIGHT, situation):
            return None
        return next((step for step in plan.steps if step.preflight), None)

    def answered(self, step: Step, outcome: Outcome, said: str) -> None:
        self._asked.add((step.target.incident, step.name, step.target.subject))
        if outcome in (Outcome.SKIPPED, Outcome.FAILED):
            ladder.pass_over(step.name, step.target, self._state.repair)
        elif outcome is Outcome.REFUSED:
            topic, message = f"{step.name} refused", f"Would not be able to {self._words.order(step)}: {said}."
            self._events.add_once(topic, EventType.REPAIR_STEP, message, step.target, calm=True, step=step.name)

    def record_plan(self, plan: Plan, signal: Signal, objection: str) -> str:
        claimed = self._state.repair.claimed
        left = plan.steps or ([Step(CORDON)] if signal.severity is Severity.FAULTY else [])
        plan = replace(plan, steps=[step for step in left if step.name != CORDON or not claimed])
        *orders, last = *self._words.orders(plan), *self._words.ending(plan, is_out=claimed)
        message = f"Would {', '.join([*orders, f'then {last}']) if orders else last}; but {objection}."
        steps = ladder.step_names(plan)
        cause = re.split(r"\d", objection)[0]  # a pause counts down
        topic, mode = f"{plan.remedy} {cause}", self._settings.mode
        self._events.add_once(topic, EventType.REPAIR_WITHHELD, message, plan.target, steps=steps, mode=mode)
        return message

    def record_cordon(self, incident: Incident) -> str:
        take_out, put_back = (self._words.order(Step(name)) for name in (CORDON, RELEASE))
        message = f"Would {take_out}, then {put_back} once the fault is over; but the mode is observe."
        target = ladder.target_of(incident, incident.lead, self._state.baseline, self._settings)
        self._events.add_once(CORDON, EventType.REPAIR_WITHHELD, message, target, steps=[CORDON], mode=Mode.OBSERVE)
        return message

"""The record of what smid would do, if its mode or a guard allowed it."""

import re

from ..model.findings import Severity
from ..model.incident import Incident, Signal
from ..model.repair import CORDON, DRAIN, Outcome, Plan, Step
from ..model.settings import Mode, Settings
from ..model.state import State
from . import guards, ladder
from .guards import Situation
from .journal import Journal


class Withheld:
    def __init__(self, settings: Settings, state: State, journal: Journal) -> None:
        self._settings = settings
        self._state = state
        self._journal = journal
        self._asked: set[tuple[str, str, str]] = set()  # (incident, remedy, subject)

    def preflight(self, plan: Plan, situation: Situation) -> Step | None:
        """In the modes that repair nothing, the record must still pass over the rungs that this host cannot do."""
        alive = {incident.id for incident in situation.incidents}
        self._asked = {it for it in self._asked if it[0] in alive}
        if self._settings.mode is Mode.REPAIR or situation.maintenance:
            return None
        asked = (plan.target.incident, plan.remedy, plan.target.subject) in self._asked
        if asked or guards.against_any_action(self._state.repair, situation):
            return None
        return next((step for step in plan.steps if step.preflight), None)

    def answered(self, step: Step, outcome: Outcome, said: str) -> None:
        self._asked.add((step.target.incident, step.name, step.target.subject))
        if outcome in (Outcome.SKIPPED, Outcome.FAILED):
            ladder.pass_over(step.name, step.target, self._state.repair)
        elif outcome is Outcome.REFUSED:
            message = f"{step.name} would be refused: {said}."
            self._journal.once(f"{step.name} refused", "repair-step", message, step.target, step=step.name)

    def plan(self, plan: Plan, signal: Signal, objection: str) -> str:
        steps = ladder.spelled_out(plan) or [CORDON] * (signal.severity is Severity.FAULTY)
        steps = [step for step in steps if step != CORDON or not self._state.repair.claimed]
        then = "then leave it to a person" if plan.remedy in ("", DRAIN) else "then verify and release"
        message = f"Would {', '.join([*steps, then])}; but {objection}."
        topic = re.split(r"\d", objection)[0]  # a pause counts down
        mode = self._settings.mode
        self._journal.once(f"{plan.remedy} {topic}", "repair-withheld", message, plan.target, steps=steps, mode=mode)
        return message

    def cordon(self, incident: Incident) -> str:
        message = "Would cordon, then release once it is over; but the mode is observe."
        target = ladder.target_of(incident, incident.lead, self._state.baseline, self._settings)
        self._journal.once(CORDON, "repair-withheld", message, target, steps=[CORDON], mode=Mode.OBSERVE)
        return message

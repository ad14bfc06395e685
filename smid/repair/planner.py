"""Chooses the next repair, and says whether the one under way is still the right one."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ..model.findings import Action, Severity, rank
from ..model.incident import Incident, Signal
from ..model.repair import CORDON, Plan, Step
from ..model.settings import Mode, Settings
from ..model.state import State
from . import ladder
from .attempts import Attempts
from .dry_run import DryRun
from .guards import Act, Guards
from .pacing import Pacing
from .remediation import Remediation
from .situation import Situation

_STALE = "smid looks afresh after an outage or maintenance"


class NoRepair(NamedTuple):
    """Why no repair began."""

    sentence: str = ""
    preflight: Step | None = None  # that the dry run needs first
    soon: bool = False  # one is only waiting for its time, and keeps its slot


class Planner:
    def __init__(
        self,
        settings: Settings,
        remedies: Mapping[str, Remediation],
        state: State,
        guards: Guards,
        attempts: Attempts,
        dry_run: DryRun,
        pacing: Pacing,
    ) -> None:
        self._settings = settings
        self._remedies = remedies
        self._state = state
        self._guards = guards
        self._attempts = attempts
        self._dry_run = dry_run
        self._pacing = pacing

    def begin_next(self, situation: Situation) -> NoRepair | None:
        """Begin the gravest repair that no guard stops. Returns None if one began."""
        against, sentence = self._guards.against, ""
        for plan, signal in self.wanted(situation):
            faulty = signal.severity is Severity.FAULTY
            if objection := against(Act.REPAIR, situation, plan) or against(Act.BEGIN_REPAIR, situation):
                if preflight := self._dry_run.preflight(plan, situation):
                    return NoRepair(sentence, preflight)
                record = self._dry_run.record_plan(plan, signal, objection)
                sentence = sentence or record
            elif not plan.remedy:
                self._attempts.give_up(plan)
            elif exhausted := against(Act.ATTEMPT, situation, plan):
                self._attempts.give_up(plan, exhausted)
                if faulty:
                    self._attempts.hold(exhausted, plan.target)
            elif why := self._not_yet(plan, situation):
                sentence = f"{plan.remedy} waits: {why}."
                if faulty:
                    return NoRepair(sentence, soon=True)
            else:
                self._attempts.begin(plan)
                return None
        for incident in self._incidents(situation) if self._settings.mode is Mode.OBSERVE else ():
            if incident.faulty and situation.is_live(incident.lead) and not ladder.is_repairable(incident.lead):
                record = self._dry_run.record_cordon(incident)
                sentence = sentence or record
        return NoRepair(sentence)

    def wanted(self, situation: Situation) -> Iterator[tuple[Plan, Signal]]:
        """The next plan for each incident that has one, gravest first, whether or not smid may carry it out."""
        stuck = self._state.repair.stuck
        leads = [
            (incident, incident.gravest(live))
            for incident in self._incidents(situation)
            if (live := [signal for signal in incident.signals if situation.is_live(signal)])
        ]
        leads.sort(key=lambda pair: (rank(pair[1].severity), rank(pair[1].action)), reverse=True)
        for incident, signal in leads:
            if not ladder.is_repairable(signal):
                continue
            if incident.id not in stuck:
                yield self._next_rung(incident, signal, situation), signal
            if signal.severity is Severity.FAULTY and incident.id in stuck:
                return  # a person will want the node as it is

    def _incidents(self, situation: Situation) -> list[Incident]:
        return [
            incident
            for incident in situation.incidents
            if not self._guards.against(Act.ANSWER_INCIDENT, situation, incident=incident.id)
        ]

    def _next_rung(self, incident: Incident, signal: Signal, situation: Situation) -> Plan:
        repair, faulty = self._state.repair, signal.severity is Severity.FAULTY
        target = ladder.target_of(incident, signal, self._state.baseline, self._settings)
        for remedy in ladder.rungs(signal.action, target, self._remedies, self._settings):
            if not ladder.is_spent(remedy, target, repair, self._settings, signal.first, situation.now.clock):
                return ladder.plan_for(remedy, target, faulty=faulty)
        # A dead service harms no running job, so it is no reason to evict one.
        if faulty and signal.action is not Action.RESTART_SERVICE:
            return ladder.evacuation(target)
        return Plan(remedy="", target=target, steps=[])

    def _not_yet(self, plan: Plan, situation: Situation) -> str:
        retry = self._pacing.retry_of(plan)
        if situation.now.clock < retry.not_before:
            return retry.why
        if not self._pacing.read_afresh(situation):
            return _STALE
        return self._guards.against(Act.ATTEMPT_NOW, situation)

    def against_going_on(self, plan: Plan, situation: Situation) -> str:
        """Why a plan that is under way must stop."""
        running = self._state.repair.running
        if objection := self._guards.against(Act.REPAIR, situation, plan):
            return objection
        cordoned = not ladder.has(plan, CORDON)
        if ladder.is_disruptive(plan, self._remedies) and cordoned and not situation.node.out_of_service:
            return "the node is back in service"
        if plan.by_hand or (running and self._attempts.is_remedy(running)):
            return ""
        if not self._pacing.read_afresh(situation):
            return _STALE
        for wanted, signal in self.wanted(situation):
            if ladder.is_rest_of(plan, wanted):
                return ""
            if signal.severity is Severity.FAULTY and not self._guards.against(Act.REPAIR, situation, wanted):
                return f"{signal.reason.name} comes first"
        return "its cause is gone, or can no longer be seen"

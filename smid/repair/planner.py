"""Chooses the next repair, and says whether the one under way is still the right one."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ..model.findings import Action, Severity, rank
from ..model.incident import Incident, Signal
from ..model.repair import CORDON, Plan, Step, Target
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
            if objection := against(Act.REPAIR, situation, plan) or against(Act.BEGIN_REPAIR, situation, plan):
                if preflight := self._dry_run.preflight(plan, situation):
                    return NoRepair(sentence, preflight)
                record = self._dry_run.record_plan(plan, signal, objection)
                sentence = sentence or record
            elif not plan.remedy:
                self.give_up(plan, situation)
            elif exhausted := against(Act.ATTEMPT, situation, plan):
                if faulty:
                    self._attempts.write_off(exhausted, plan.target)
                    return self.begin_next(situation)
                self._attempts.give_up(plan, exhausted)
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
        stuck, left_to_person = self._state.repair.stuck, False
        leads = [
            (incident, incident.gravest(live))
            for incident in self._incidents(situation)
            if (live := [signal for signal in incident.signals if situation.is_live(signal)])
        ]
        leads.sort(key=lambda pair: (rank(pair[1].severity), rank(pair[1].action)), reverse=True)
        for incident, signal in leads:
            if not ladder.is_repairable(signal):
                continue
            if incident.id in stuck:
                left_to_person |= signal.severity is Severity.FAULTY
            elif not left_to_person:
                yield self._next_rung(incident, signal, situation), signal
            elif (plan := self._last_resort(incident, signal)).remedy:
                yield plan, signal  # a person will want the node as it is, but no pod wants a broken part

    def obstacles(self, incident: Incident, situation: Situation) -> str:
        """Why no remedy is left for it, rung by rung."""
        if why := self._state.repair.beyond_repair.get(incident.id):
            return why
        if incident.lead.action is Action.INSPECT:
            return "it needs a person's inspection"
        if not ladder.is_repairable(incident.lead):
            return "it may be a switch's fault" if incident.lead.reason.remote else "it asks for no repair"
        rungs = [why for _, why in self._rungs(incident, incident.lead, situation) if why]
        return "; ".join(rungs) or "smid has no remedy for it"

    def _incidents(self, situation: Situation) -> list[Incident]:
        return [
            incident
            for incident in situation.incidents
            if not self._guards.against(Act.ANSWER_INCIDENT, situation, incident=incident.id)
        ]

    def _rungs(self, incident: Incident, signal: Signal, situation: Situation) -> Iterator[tuple[Remediation, str]]:
        """Each with why it is of no use, if it is not."""
        repair, target = self._state.repair, self._target(incident, signal)
        for remedy in ladder.rungs(signal.action, target, self._remedies):
            yield remedy, ladder.why_not(remedy, target, repair, self._settings, signal.first, situation.now.clock)

    def _next_rung(self, incident: Incident, signal: Signal, situation: Situation) -> Plan:
        remedy = next((remedy for remedy, why in self._rungs(incident, signal, situation) if not why), None)
        if remedy is None or incident.id in self._state.repair.beyond_repair:
            return self._last_resort(incident, signal)
        faulty = signal.severity is Severity.FAULTY
        return ladder.plan_for(remedy, self._target(incident, signal), self._settings, faulty=faulty)

    def _last_resort(self, incident: Incident, signal: Signal) -> Plan:
        target = self._target(incident, signal)
        # A dead service harms no running job, so it is no reason to evict one.
        harms_jobs = signal.severity is Severity.FAULTY and signal.action is not Action.RESTART_SERVICE
        if harms_jobs and self._settings.kubernetes:
            return ladder.evacuation(incident, target, self._state.baseline, self._settings)
        return Plan(remedy="", target=target, steps=[])

    def _target(self, incident: Incident, signal: Signal) -> Target:
        return ladder.target_of(incident, signal, self._state.baseline, self._settings)

    def give_up(self, plan: Plan, situation: Situation) -> None:
        """Leave the plan's incident to a person, since no remedy is left."""
        incident = next((incident for incident in situation.incidents if incident.id == plan.target.incident), None)
        if incident:
            self._attempts.give_up(plan, self.obstacles(incident, situation))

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

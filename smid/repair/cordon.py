"""Keeps track of smid's cordon: what calls for it, what people do to it, and how long the node has been fit."""

from ..model.event_types import EventType
from ..model.findings import Severity
from ..model.incident import Incident
from ..model.repair import CORDON, HAND_OVER, RELEASE, Outcome, Step, Target
from ..model.settings import Mode, Settings
from ..model.state import State
from .events import RepairEvents
from .guards import Act, Guards
from .ladder import target_of
from .situation import Situation

_FLAP_WINDOW = 3600  # each release within it doubles the wait before the next


class Cordon:
    def __init__(self, settings: Settings, state: State, guards: Guards, events: RepairEvents) -> None:
        self.fit_since: float | None = None  # with no fault and no repair since
        self._settings = settings
        self._state = state
        self._guards = guards
        self._events = events
        self._was_out = False  # the release under way lifts a cordon, and not mere marks

    def causes(self, situation: Situation) -> list[Incident]:
        """The incidents that call for a cordon."""
        return [
            incident
            for incident in situation.incidents
            if incident.faulty and not self._guards.against(Act.ANSWER_INCIDENT, situation, incident=incident.id)
        ]

    def due_for(self, situation: Situation) -> Target | None:
        """What the node must be cordoned for now, if anything."""
        for incident in () if situation.node.out_of_service else self.causes(situation):
            # What is left from before a reboot may be over, and the first snapshot will tell.
            faults = [signal for signal in incident.signals if signal.severity is Severity.FAULTY]
            if situation.read_at is not None or any(signal.boot == situation.now.boot for signal in faults):
                return None if self._guards.against(Act.CORDON, situation) else self._target(incident)
        return None

    def has_leftovers(self, situation: Situation) -> bool:
        """Whether smid has no cordon in force, and marks or slots that no coming cordon needs."""
        node = situation.node
        if node.ours or not (self._state.repair.claimed or node.leftovers) or situation.read_at is None:
            return False
        return self._settings.mode is Mode.OBSERVE or node.theirs or not self.causes(situation)

    def settle_time(self, clock: float) -> float:
        """For how long the node must be fit before its release."""
        recent = sum(clock - released < _FLAP_WINDOW for released in self._state.repair.releases)
        settle = self._settings.repair.settle
        return min(settle * 2.0**recent, max(settle, _FLAP_WINDOW))

    def follow(self, situation: Situation) -> bool:
        """Keep up with the node. Returns True if it went back into service behind smid's back."""
        repair, node = self._state.repair, situation.node
        repair.overruled = [incident.id for incident in situation.incidents if incident.id in repair.overruled]
        if not situation.fit_for_work or repair.plan or self.causes(situation):
            self.fit_since = None
        elif self.fit_since is None:
            self.fit_since = situation.now.clock
        if node.problem or (repair.running and repair.running.name in (RELEASE, HAND_OVER)):
            return False
        if node.out_of_service:
            matters = node.ours or repair.held or repair.plan or self.causes(situation)
            repair.out_as = node.uid if matters else None
            repair.claimed |= node.ours
            return False
        was, repair.out_as = repair.out_as, None
        if was == node.uid:
            self._overrule(situation)
        return was is not None

    def _overrule(self, situation: Situation) -> None:
        repair, causes = self._state.repair, self.causes(situation)
        repair.overruled = [incident.id for incident in situation.incidents]
        repair.held, repair.held_by_hand = "", False
        still = " It is still faulty; smid will not take it out again for the same incident." if causes else ""
        message, target = f"Someone put the node back into service.{still}", self._target(causes[0]) if causes else None
        self._events.add(EventType.NODE_OVERRULED, message, target, calm=not causes)

    def describe(self, situation: Situation) -> str:
        """Who has the node out of service, as a sentence."""
        repair, node = self._state.repair, situation.node
        if any(incident.faulty and incident.id in repair.overruled for incident in situation.incidents):
            return "In service, though faulty: a person put it back."
        sentences = []
        if node.out_of_service:
            alone = "" if self._settings.kubernetes or self._settings.slurm else ", but has no scheduler to tell"
            sentences.append(f"{'smid' if node.ours else 'Someone else'} has taken the node out of service{alone}.")
        if repair.stuck:
            sentences.append(f"Left to a person: {next(iter(repair.stuck.values()))}.")
        return " ".join(sentences)

    def _target(self, incident: Incident) -> Target:
        return target_of(incident, incident.lead, self._state.baseline, self._settings)

    def starting(self, step: Step, situation: Situation) -> None:
        repair = self._state.repair
        if step.name == CORDON:
            repair.claimed = True
        elif step.name in (RELEASE, HAND_OVER):
            repair.out_as, self._was_out = None, situation.node.ours

    def finished(self, step: Step, outcome: Outcome, situation: Situation) -> None:
        repair = self._state.repair
        if outcome is Outcome.DONE and step.name == CORDON and situation.node.ours:
            self._cordoned(step.target, situation)
        elif outcome is Outcome.DONE and step.name in (RELEASE, HAND_OVER):
            repair.claimed = repair.repair_slot = False
            if step.name == RELEASE and self._was_out:
                self._released(situation.now.clock)
            repair.out_for = None

    def _cordoned(self, target: Target, situation: Situation) -> None:
        state, clock = self._state, situation.now.clock
        isolated = [incident for incident in situation.incidents if incident.faulty and incident.isolated_in is None]
        for incident in isolated:
            incident.isolated_in = clock - incident.clock
        state.repair.out_for, state.out_since = target, min((incident.clock for incident in isolated), default=clock)
        self._events.add(
            EventType.NODE_CORDONED,
            f"Took the node out of service for {target.summary}",
            target,
            calm=not self.causes(situation),
            isolate_seconds=round(clock - state.out_since, 3) if isolated else None,
        )

    def _released(self, clock: float) -> None:
        state, repair = self._state, self._state.repair
        repair.releases = [*(released for released in repair.releases if clock - released < _FLAP_WINDOW), clock]
        seconds, state.out_since = None if state.out_since is None else round(clock - state.out_since, 3), None
        message = "Put the node back into service."
        self._events.add(EventType.NODE_RELEASED, message, repair.out_for, recover_seconds=seconds)

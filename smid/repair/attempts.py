"""One repair at a time: going through its steps, and proving it."""

from collections.abc import Mapping

from ..model.event_types import EventType
from ..model.findings import Action, Clears, Recovery, Severity, rank
from ..model.incident import Signal
from ..model.pci import Kind
from ..model.repair import DRAIN, IDLE, Attempt, Cure, Outcome, Plan, Step, Target
from ..model.settings import Settings
from ..model.state import State
from ..model.text import span
from . import ladder
from .events import RepairEvents
from .remediation import Remediation
from .situation import Situation
from .wording import Wording

_REBOOT_WAIT = 900  # seconds for a host to go down once asked; services can be slow to stop
_KEPT = 30 * 86400


class Attempts:
    def __init__(
        self, settings: Settings, remedies: Mapping[str, Remediation], state: State, events: RepairEvents
    ) -> None:
        self._settings = settings
        self._remedies = remedies
        self._state = state
        self._events = events
        self._words = Wording(settings)

    def tidy(self, situation: Situation) -> None:
        repair, alive = self._state.repair, {incident.id for incident in situation.incidents}
        repair.stuck = {id: why for id, why in repair.stuck.items() if id in alive}
        repair.beyond_repair = {id: why for id, why in repair.beyond_repair.items() if id in alive}
        repair.skipped = [pair for pair in repair.skipped if pair[0] in alive]
        oldest = situation.now.clock - max(_KEPT, self._settings.repair.attempt_window)
        repair.attempts = [
            attempt for attempt in repair.attempts if attempt.clock > oldest or attempt.target.incident in alive
        ]

    def hold(self, why: str, target: Target | None) -> None:
        repair = self._state.repair
        if repair.held_by_hand:
            return
        repair.held, repair.held_for = why, target.subject if target and target.kind in tuple(Kind) else ""
        self._events.add(EventType.NODE_HELD, f"Held for a person: {why}.", target)

    def write_off(self, why: str, target: Target) -> None:
        """Try no more remedies, and hold the node, since a reboot would close the incident and mend nothing."""
        self._state.repair.beyond_repair[target.incident] = why
        self.hold(why, target)

    def give_up(self, plan: Plan, why: str) -> None:
        repair, target = self._state.repair, plan.target
        tried = [attempt.remedy for attempt in repair.attempts if attempt.target.subject == target.subject]
        if target.incident:
            repair.stuck[target.incident] = why
        self._events.add(EventType.REPAIR_STOPPED, f"Left to a person: {why}.", target, tried=tried)

    def begin(self, plan: Plan) -> None:
        self._state.repair.plan = plan
        steps = ladder.step_names(plan)
        if plan.by_hand or IDLE not in steps:  # a plan that waits for an idle node is made over and over
            message = f"Starting{', as a person asked' * plan.by_hand}: {', '.join(self._words.orders(plan))}."
            self._events.add(EventType.REPAIR_STARTED, message, plan.target, steps=steps)

    def abandon(self, why: str) -> None:
        """Drop the plan, unless its remedy has run: that one is still verified."""
        repair = self._state.repair
        if repair.plan and repair.plan.acted is None and not repair.running:
            self._events.add(EventType.REPAIR_CANCELLED, f"Cancelled {repair.plan.remedy}: {why}.", repair.plan.target)
            repair.plan = None

    def is_remedy(self, step: Step) -> bool:
        """Whether this is the remedy itself, rather than a step around it."""
        plan = self._state.repair.plan
        return plan is not None and step.name == plan.remedy != DRAIN and not step.preflight

    def starting(self, step: Step, situation: Situation) -> None:
        repair = self._state.repair
        if repair.plan and repair.plan.acted is None and self.is_remedy(step):
            repair.plan.boot = situation.now.boot
            disruptive = ladder.is_disruptive(repair.plan, self._remedies)
            repair.disrupted |= disruptive
            repair.attempts.append(
                Attempt(remedy=step.name, target=step.target, disruptive=disruptive, clock=situation.now.clock)
            )
            self._events.add(
                EventType.REPAIR_STEP,
                self._words.running(step),
                step.target,
                calm=True,
                step=step.name,
                outcome="started",
            )

    def finished(self, step: Step, outcome: Outcome, said: str, situation: Situation) -> Recovery | None:
        """Move the plan on. Returns what the step has reset."""
        repair, plan = self._state.repair, self._state.repair.plan
        if plan is None or not plan.steps or plan.steps[0] != step:
            return None
        acted = self.is_remedy(step)
        if acted and outcome in (Outcome.WAIT, Outcome.QUEUED, Outcome.SKIPPED):
            repair.attempts.pop()  # nothing was changed
        elif acted and outcome is not Outcome.DONE:
            repair.attempts[-1].outcome = outcome
        if outcome in (Outcome.WAIT, Outcome.QUEUED):
            # Work may have come meanwhile, so a remedy is never retried without the steps before it.
            if acted or step.name == IDLE:
                repair.plan = None
            return None
        if not (outcome is Outcome.DONE and (step.preflight or step.name == IDLE)):
            calm = outcome is not Outcome.FAILED
            message = self._words.ended(step, outcome, said)
            self._events.add(EventType.REPAIR_STEP, message, step.target, calm=calm, step=step.name, outcome=outcome)
        if outcome is Outcome.DONE:
            return self._advance(plan, acted, situation)
        repair.plan = None
        if outcome is Outcome.SKIPPED or (outcome is Outcome.FAILED and step.preflight):
            ladder.pass_over(plan.remedy, plan.target, repair)
        elif outcome is Outcome.REFUSED or (outcome is Outcome.FAILED and not acted):
            self.give_up(plan, said)
        return None

    def _advance(self, plan: Plan, acted: bool, situation: Situation) -> Recovery | None:
        del plan.steps[0]
        if plan.remedy == DRAIN and not plan.steps:
            self._state.repair.plan = None
        if not acted:
            return None
        plan.acted = situation.now.clock
        subject = {"target": plan.target.subject, "gpus": ""}.get(self._remedies[plan.remedy].resets)
        return None if subject is None else Recovery(subject, reset=True)

    def interrupted(self, step: Step, situation: Situation) -> None:
        """End a step that ran when smid stopped. One that may have rebooted the host is verified instead."""
        plan = self._state.repair.plan
        remedy = self._remedies.get(step.name)
        if plan and self.is_remedy(step) and remedy and remedy.action and rank(remedy.action) >= rank(Action.REBOOT):
            # If the host is still up, smid may not have asked yet. Asking twice does no harm, and is one attempt.
            plan.steps, plan.acted = [step] if self.awaits_reboot(plan, situation) else [], situation.now.clock
        else:
            self.finished(step, Outcome.CANCELLED, "smid stopped while it ran", situation)

    def call_off(self, plan: Plan, why: str) -> None:
        """Drop a reboot that smid may or may not have asked for."""
        for attempt in self._state.repair.attempts:
            attempt.outcome = attempt.outcome or Outcome.CANCELLED
        plan.acted = None
        self.abandon(why)

    def faults_left(self, plan: Plan, situation: Situation) -> list[Signal] | None:
        """What the plan was to cure, and is still there. None while there is no snapshot to tell by."""
        target = plan.target
        if self.awaits_reboot(plan, situation) or situation.read_at is None or situation.read_at <= (plan.acted or 0):
            return None
        return [
            signal
            for incident in situation.incidents
            for signal in incident.signals
            if signal.subject == target.subject and signal.key not in situation.mended
            if signal.reason.name == target.reason
            or (incident.id == target.incident and signal.severity is Severity.FAULTY)
        ]

    def is_overdue(self, plan: Plan, situation: Situation) -> bool:
        """Whether the checks have had all the time that they get to show the node well."""
        time = self._settings.repair.verify_timeout + max(
            (signal.reason.steady for signal in self.faults_left(plan, situation) or ()), default=0
        )
        if situation.now.boot != plan.boot:
            time += self._settings.host.boot_grace
        return situation.read_at is not None and situation.read_at - (plan.acted or 0) > time

    def awaits_reboot(self, plan: Plan, situation: Situation) -> bool:
        remedy = self._remedies.get(plan.remedy)
        return remedy is not None and remedy.resets == "host" and situation.now.boot == plan.boot

    def verify(self, plan: Plan, situation: Situation, awaits_test: bool) -> str:
        """End the plan once its fault has stayed away, is back, or its time is up. Until then, says what it awaits."""
        left, acted = self.faults_left(plan, situation), plan.acted or 0
        back = [signal for signal in left or () if signal.reason.clears is not Clears.READING and signal.last > acted]
        if self.awaits_reboot(plan, situation):
            if situation.now.clock - acted < _REBOOT_WAIT:
                return "Waiting for the host to reboot."
            self.conclude(plan, f"the host did not reboot within {span(_REBOOT_WAIT)}")
        elif back:
            self.conclude(plan, f"{back[0].reason.name} came back {span(back[0].last - acted)} later")
        elif left == [] and not awaits_test:
            plan.good_since = situation.now.clock if plan.good_since is None else plan.good_since
            if (situation.read_at or 0) < plan.good_since + self._settings.repair.settle:
                return f"Watching for {span(self._settings.repair.settle)} that the fault stays away."
            self.conclude(plan)
            self._note_cure(plan, situation)
        elif left and plan.good_since is not None:
            self.conclude(plan, f"{left[0].reason.name} came back")
        elif left is None or not (self.is_overdue(plan, situation) or (not left and _needs_repair(situation))):
            return f"Checking whether {plan.remedy} worked."
        elif left:
            self.conclude(plan, f"{left[0].reason.name} is still there")
        else:
            self.conclude(plan, success="cured its fault, but another keeps its test from running")
            self._note_cure(plan, situation)
        return ""

    def _note_cure(self, plan: Plan, situation: Situation) -> None:
        if plan.target.incident and plan.target.kind in tuple(Kind) and ladder.is_disruptive(plan, self._remedies):
            cure = Cure(remedy=plan.remedy, target=plan.target, clock=plan.acted or 0, wall=situation.now.wall)
            self._state.repair.cures.append(cure)

    def conclude(self, plan: Plan, failure: str = "", success: str = "worked") -> None:
        repair = self._state.repair
        outcome = Outcome.FAILED if failure else Outcome.DONE
        repair.plan = None
        for attempt in repair.attempts:
            attempt.outcome = attempt.outcome or outcome
        message = f"{plan.remedy} did not work: {failure}." if failure else f"{plan.remedy} {success}."
        self._events.add(
            EventType.REPAIR_VERIFIED, message, plan.target, calm=not failure, step=plan.remedy, outcome=outcome
        )


def _needs_repair(situation: Situation) -> bool:
    """Whether a fault is there that no waiting will end."""
    faults = (signal for incident in situation.incidents for signal in incident.faults)
    live = (signal for signal in faults if signal.key not in situation.mended and situation.is_live(signal))
    return any(map(ladder.is_repairable, live))

"""The node's life cycle: which phase it is in, and for each phase the next step and a sentence. No I/O.

in service → cordoning → cordoned → awaiting a slot → draining → repairing → verifying → testing → settling → releasing
                            ▲                                                   │ still faulty │ failed
                            └────────────── next rung ──────────────────────────┴──────────────┘    no rung left → held
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

import msgspec

from ..model.event_types import EventType
from ..model.findings import Recovery
from ..model.repair import (
    CORDON,
    DRAIN,
    GIVE_SLOT,
    HAND_OVER,
    IDLE,
    RELEASE,
    RESTORE,
    SITE_TEST,
    TAKE_SLOT,
    Outcome,
    Phase,
    Plan,
    Step,
)
from ..model.settings import Mode, Settings
from ..model.state import State
from ..model.status import RepairStatus
from ..model.text import span
from . import ladder
from .attempts import Attempts
from .controls import Controls
from .cordon import Cordon
from .dry_run import DryRun
from .events import RepairEvents
from .guards import Act, Guards
from .pacing import Pacing
from .planner import Planner
from .remediation import Remediation
from .situation import Situation
from .testing import Testing, TestResult

_REQUESTS = (CORDON, RELEASE, HAND_OVER, TAKE_SLOT, GIVE_SLOT, RESTORE)  # asked again until they succeed
_PHASE_OF_STEP = {IDLE: Phase.PREPARING, CORDON: Phase.CORDONING, TAKE_SLOT: Phase.AWAITING_SLOT, DRAIN: Phase.DRAINING}


class Next(NamedTuple):
    step: Step | None = None
    sentence: str = ""


class Lifecycle:
    def __init__(self, settings: Settings, remedies: Mapping[str, Remediation], state: State) -> None:
        self.events = events = RepairEvents(state)
        self.summary = ""
        self.waiting_for_budget = False
        self._settings = settings
        self._repair = state.repair
        self._guards = guards = Guards(settings, remedies, state.repair)
        self._cordon = Cordon(settings, state, guards, events)
        self._attempts = Attempts(settings, remedies, state, events)
        self._dry_run = DryRun(settings, state, guards, events)
        self._pacing = Pacing(settings, state.cursor.clock)
        self._planner = Planner(settings, remedies, state, guards, self._attempts, self._dry_run, self._pacing)
        self._test = Testing(settings, remedies, state, self._attempts, events)
        self.controls = Controls(state.repair, guards, self._attempts, self._planner, events)
        # Each returns what comes next, or None if it has moved the node on to another phase.
        self._phases: dict[Phase, Callable[[Situation], Next | None]] = {
            Phase.IN_SERVICE: self._in_service,
            Phase.CORDONING: self._cordoning,
            Phase.CORDONED: self._cordoned,
            Phase.PREPARING: self._follow_plan,
            Phase.AWAITING_SLOT: self._follow_plan,
            Phase.DRAINING: self._follow_plan,
            Phase.REPAIRING: self._follow_plan,
            Phase.VERIFYING: self._verifying,
            Phase.TESTING: self._testing,
            Phase.SETTLING: self._settling,
            Phase.RELEASING: self._releasing,
            Phase.HELD: self._held,
        }

    def phase(self, situation: Situation) -> Phase:
        """It is worked out and never stored, so it cannot disagree with the scheduler after a crash."""
        repair, node, plan = self._repair, situation.node, self._repair.plan
        if self._must_hand_over(situation):
            return Phase.HELD
        if repair.running == Step(SITE_TEST):
            return Phase.TESTING
        if self._due_cordon(situation):
            return Phase.CORDONING
        if plan and plan.acted is not None:
            return Phase.TESTING if self._test.is_due(plan, self._trusted(situation)) else Phase.VERIFYING
        if plan:
            step = plan.steps[0]
            return Phase.PREPARING if step.preflight else _PHASE_OF_STEP.get(step.name, Phase.REPAIRING)
        if repair.held or any(incident.id in repair.stuck for incident in self._cordon.causes(situation)):
            return Phase.HELD
        if not node.ours:
            return Phase.CORDONED if node.theirs else Phase.IN_SERVICE
        if self._cordon.causes(situation) or not situation.fit_for_work or situation.read_at is None:
            return Phase.CORDONED
        fit_since = self._cordon.fit_since
        if fit_since is None or situation.read_at < fit_since + self._cordon.settle_time(situation.now.clock):
            return Phase.SETTLING
        return Phase.TESTING if self._test.due_before_release else Phase.RELEASING

    # The phases

    def _in_service(self, situation: Situation) -> Next | None:
        return self._between_repairs(situation, Next())

    def _cordoning(self, situation: Situation) -> Next | None:
        if cordon := self._due_cordon(situation):
            return Next(cordon)
        # A cordon that is in force needs no step, and an outage does not keep a kubelet dead.
        if situation.node.out_of_service or situation.node.problem:
            del self._plan.steps[0]
            return None
        return self._follow_plan(situation)

    def _cordoned(self, situation: Situation) -> Next | None:
        unread = situation.node.ours and situation.read_at is not None and not self._cordon.causes(situation)
        sentence = "Out of service until every check can be read and is good." if unread else ""
        return self._between_repairs(situation, Next(sentence=sentence))

    def _follow_plan(self, situation: Situation) -> Next:
        """Preparing, awaiting a slot, draining and repairing are the steps that `ladder.plan_for` lays out."""
        return Next(self._plan.steps[0])

    def _verifying(self, situation: Situation) -> Next | None:
        awaits_test = self._test.is_awaited(self._plan, situation)
        awaited = self._attempts.verify(self._plan, self._trusted(situation), awaits_test)
        return Next(sentence=awaited) if awaited else None

    def _testing(self, situation: Situation) -> Next | None:
        """After a repair, the node is still drained and has its slot. Without one, this is the way to its release."""
        if self._repair.plan is None:
            return self._between_repairs(situation, Next(Step(SITE_TEST)))
        if why := self._guards.against(Act.TEST, situation) or self._guards.against(Act.RELEASE, situation):
            return Next(sentence=f"The site's test waits: {why}.")
        return Next(Step(SITE_TEST))

    def _settling(self, situation: Situation) -> Next | None:
        wait = span(self._cordon.settle_time(situation.now.clock))
        sentence = f"Going back into service once the checks have passed for {wait}."
        return self._between_repairs(situation, Next(sentence=sentence))

    def _releasing(self, situation: Situation) -> Next | None:
        return self._between_repairs(situation, Next(Step(RELEASE)))

    def _held(self, situation: Situation) -> Next | None:
        return Next(Step(HAND_OVER)) if self._must_hand_over(situation) else self._between_repairs(situation, Next())

    def _between_repairs(self, situation: Situation, own: Next) -> Next | None:
        """The next rung comes first, then what smid must give back, and only then the phase's `own` business."""
        repair, node = self._repair, situation.node
        if (no_repair := self._planner.begin_next(situation)) is None:
            return None
        sentence = self._why_idle(situation) or no_repair.sentence
        if no_repair.preflight or node.problem:
            return Next(no_repair.preflight, sentence)
        if repair.repair_slot and not no_repair.soon and situation.read_at is not None:
            return Next(Step(GIVE_SLOT))
        if self._guards.against(Act.RELEASE, situation) or (no_repair.soon and node.ours):
            return Next(sentence=sentence)
        if self._cordon.has_leftovers(situation):
            return Next(Step(RELEASE))
        return Next(own.step, own.sentence or f"{self._cordon.describe(situation)} {sentence}".strip())

    @property
    def _plan(self) -> Plan:
        assert self._repair.plan is not None
        return self._repair.plan

    def _trusted(self, situation: Situation) -> Situation:
        """Without a snapshot from within someone's maintenance, which proves nothing either way."""
        return situation if self._pacing.read_afresh(situation) else replace(situation, read_at=None)

    def _must_hand_over(self, situation: Situation) -> bool:
        repair, node = self._repair, situation.node
        return repair.held_by_hand and (repair.claimed or node.leftovers) and not node.problem

    def _due_cordon(self, situation: Situation) -> Step | None:
        target = self._cordon.due_for(situation)
        # Just after an outage, a service that depends on the control plane may only be slow to come back.
        if target is None or (target.kind == "service" and self._pacing.calming(situation)):
            return None
        return Step(CORDON, target)

    def _why_idle(self, situation: Situation) -> str:
        if self._repair.held:
            return f"Held for a person: {self._repair.held}."
        if stopped := self._guards.against(Act.ANYTHING, situation):
            return f"Doing nothing: {stopped}."
        if situation.node.problem and self._cordon.causes(situation) and self._settings.mode is not Mode.OBSERVE:
            return "Doing nothing while the scheduler is out of reach."
        return ""

    # One step at a time

    def take_up(self, situation: Situation) -> None:
        """Go on from a stored state. A plan that had not acted is made afresh, from what is true now."""
        step, self._repair.running = self._repair.running, None
        if step:
            self._attempts.interrupted(step, situation)
        self._attempts.abandon("smid restarted")

    def decide(self, situation: Situation) -> Step | None:
        """The step to store, and then to run."""
        repair = self._repair
        self._keep_up(situation)
        if repair.running or not situation.node_asked:
            return None
        if (
            repair.plan
            and repair.plan.acted is None
            and (why := self._planner.against_going_on(repair.plan, situation))
        ):
            self._attempts.abandon(why)
        decision = Next(Step(RESTORE)) if repair.undo else None
        while decision is None:
            decision = self._phases[self.phase(situation)](situation)
        step, self.summary = decision
        self.waiting_for_budget &= step is not None and step.name in (CORDON, TAKE_SLOT)
        return self._start(step, situation) if step else None

    def _keep_up(self, situation: Situation) -> None:
        self.controls.expire_pause(situation.now.clock)
        self.events.tidy()
        self._attempts.tidy(situation)
        self._pacing.follow(situation)
        if self._cordon.follow(situation):
            self._attempts.abandon("someone put the node back into service")
        self._test.follow(situation, faulty=bool(self._cordon.causes(situation)))

    def _start(self, step: Step, situation: Situation) -> Step | None:
        retry = self._pacing.retry(step.name)
        self.summary = _waiting(step, retry.why) if retry.why else f"Running {step.name}."
        if situation.now.clock < retry.not_before:
            return None
        self._repair.running = step
        self._repair.repair_slot |= step.name == TAKE_SLOT
        self._cordon.starting(step, situation)
        self._attempts.starting(step, situation)
        return step

    def must_cancel(self, situation: Situation) -> bool:
        """Whether the running step has lost its reason."""
        step, plan, node = self._repair.running, self._repair.plan, situation.node
        if step is None or not situation.node_asked or step.name in _REQUESTS:
            return False
        if step.name == SITE_TEST:
            return bool(self._guards.against(Act.TEST, situation)) or not node.ours
        if self._attempts.is_remedy(step):  # safer finished than cut short by a hiccup of the scheduler
            situation = replace(situation, node=msgspec.structs.replace(node, problem=""))
        return plan is not None and bool(self._planner.against_going_on(plan, situation))

    def finished(self, outcome: Outcome, said: str, situation: Situation) -> Recovery | TestResult | None:
        """The running step has ended. Returns what it has reset, or how it has tested the node."""
        repair = self._repair
        step, repair.running = repair.running, None
        assert step is not None
        if step.preflight and repair.plan is None:
            self._dry_run.answered(step, outcome, said)
            return None
        if step.name in _REQUESTS and outcome not in (Outcome.DONE, Outcome.QUEUED):
            outcome = Outcome.WAIT
        self.waiting_for_budget = outcome is Outcome.QUEUED
        if outcome in (Outcome.WAIT, Outcome.QUEUED):
            self._put_off(step, said, situation)
        elif not step.preflight:
            self._pacing.forget(step.name)
        if (step.name, outcome) == (GIVE_SLOT, Outcome.DONE):
            repair.repair_slot = False
        if step.name == SITE_TEST:
            return self._test.finished(outcome, said, situation)
        self._cordon.finished(step, outcome, situation)
        return self._attempts.finished(step, outcome, said, situation)

    def _put_off(self, step: Step, why: str, situation: Situation) -> None:
        plan = self._repair.plan
        # A node that works does not stand in line: its cordon would take the place of a broken one's.
        can_wait = plan is not None and ladder.has(plan, IDLE) and not self._cordon.causes(situation)
        if self.waiting_for_budget and can_wait:
            self._repair.plan = None
            self._pacing.yield_budget(why, situation.now.clock)
        else:
            self._pacing.back_off(step.name, why, situation.now.clock)
        action = EventType.REPAIR_QUEUED if self.waiting_for_budget else EventType.REPAIR_WAITING
        topic = f"{action} {step.name}"
        self.events.add_once(topic, action, _waiting(step, why), step.target, calm=can_wait, step=step.name)

    def untested_incident(self, situation: Situation) -> str:
        """The incident that must stay open until its repair has passed the site's test, if any."""
        plan = self._repair.plan
        return plan.target.incident if plan and self._test.is_awaited(plan, situation) else ""

    def status(self, situation: Situation) -> RepairStatus:
        repair = self._repair
        return RepairStatus(
            phase=self.phase(situation),
            summary=self.summary,
            out_of_service=situation.node.ours,
            waiting_for_budget=self.waiting_for_budget,
            held=bool(repair.held or repair.stuck),
            held_by_hand=repair.held_by_hand,
            paused=repair.paused_until is not None or situation.node.switched_off,
        )


def _waiting(step: Step, why: str) -> str:
    doing = "find the node idle" if step.name == IDLE else step.name.replace("-", " ")
    return f"Waiting to {doing}: {why}."

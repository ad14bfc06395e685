"""The node's life cycle: which phase it is in, and for each phase the next step and a sentence. No I/O.

in service → cordoning → cordoned → awaiting a slot → draining → repairing → verifying → testing → settling → releasing
                            ▲                                                   │ still faulty │ failed
                            └────────────── next rung ──────────────────────────┴──────────────┘    no rung left → held

Under a cordon that smid has set for a person, releasing leads to ready.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

import msgspec

from ..model.diagnosis import Diagnosis, Occasion, not_tested
from ..model.event_types import EventType
from ..model.findings import Recovery
from ..model.repair import (
    CORDON,
    DRAIN,
    GIVE_SLOT,
    GPU_TEST,
    IDLE,
    RELEASE,
    RESTORE,
    SITE_TEST,
    TAKE_SLOT,
    UNCORDON,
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
from .cordon import READY, Cordon
from .dry_run import DryRun
from .events import RepairEvents
from .guards import Act, Guards
from .ordered_tests import OrderedTests, site_diagnosis
from .pacing import Pacing
from .planner import Planner
from .relapses import Relapses
from .remediation import Remediation
from .situation import Situation
from .testing import Testing, TestResult

_REQUESTS = (CORDON, UNCORDON, RELEASE, TAKE_SLOT, GIVE_SLOT, RESTORE)  # asked again until they succeed
_PHASE_OF_STEP = {IDLE: Phase.PREPARING, CORDON: Phase.CORDONING, TAKE_SLOT: Phase.AWAITING_SLOT, DRAIN: Phase.DRAINING}


class Next(NamedTuple):
    step: Step | None = None
    sentence: str = ""


class Lifecycle:
    def __init__(self, settings: Settings, remedies: Mapping[str, Remediation], state: State) -> None:
        self.events = events = RepairEvents(state)
        self.summary = ""
        self._queued: set[str] = set()  # the steps that wait for the budget
        self._last_cordon: Step | None = None
        self._settings = settings
        self._remedies = remedies
        self._repair = state.repair
        self._guards = guards = Guards(settings, remedies, state.repair)
        self._cordon = Cordon(settings, state, guards, events)
        self._attempts = Attempts(settings, remedies, state, events)
        self._dry_run = DryRun(settings, state, guards, events)
        self._pacing = Pacing(settings, state.cursor.clock)
        self._planner = Planner(settings, remedies, state, guards, self._attempts, self._dry_run, self._pacing)
        self.tests = Testing(settings, remedies, state, self._attempts, events)
        self.ordered = OrderedTests(settings, state, guards, events)
        self._relapses = Relapses(settings, state, self._attempts, events)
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
            Phase.READY: self._ready,
        }

    def phase(self, situation: Situation) -> Phase:
        """It is worked out and never stored, so it cannot disagree with the scheduler after a crash."""
        repair, node, plan = self._repair, situation.node, self._repair.plan
        if repair.testing:
            return Phase.TESTING
        if self._must_take_out(situation) and not (plan and repair.cordon_put_off):
            return Phase.CORDONING
        if plan and plan.acted is not None:
            if self.tests.is_due(plan, self._trusted(situation)):
                return Phase.TESTING
            return Phase.VERIFYING if plan.good_since is None else Phase.SETTLING
        if plan:
            step = plan.steps[0]
            return Phase.PREPARING if step.preflight else _PHASE_OF_STEP.get(step.name, Phase.REPAIRING)
        if self.ordered.order:
            return Phase.TESTING
        if repair.held or any(incident.id in repair.stuck for incident in self._cordon.causes(situation)):
            return Phase.HELD
        if not node.ours:
            if node.flagged and not situation.has_faults:
                return Phase.READY
            return Phase.CORDONED if node.theirs or node.flagged else Phase.IN_SERVICE
        if self._cordon.is_out_for_nothing and not (repair.owed or self._cordon.causes(situation)):
            return Phase.RELEASING
        if self._cordon.causes(situation) or not situation.fit_for_work or situation.read_at is None:
            return Phase.CORDONED
        fit_since = self._cordon.fit_since
        if fit_since is None or situation.read_at < fit_since + self._cordon.settle_time(situation.now.clock):
            return Phase.SETTLING
        return Phase.TESTING if repair.owed else Phase.RELEASING

    # The phases

    def _in_service(self, situation: Situation) -> Next | None:
        return self._between_repairs(situation, Next())

    def _cordoning(self, situation: Situation) -> Next | None:
        """The cordon itself runs beside the phases, in `_start_cordon`."""
        repair, node, plan = self._repair, situation.node, self._repair.plan
        if plan and plan.steps and plan.steps[0].name == CORDON:
            # Neither an outage nor a spent budget keeps a kubelet dead.
            mild = not ladder.is_disruptive(plan, self._remedies) and (node.problem or repair.cordon_put_off)
            if mild or (node.keeps_off(plan.steps[0].isolation.gpus) and not repair.cordoning):
                del plan.steps[0]
                return None
        if not repair.cordon_put_off:
            return Next(sentence="Running cordon.")
        waiting = Next(sentence=_waiting(Step(CORDON), repair.cordon_put_off))
        return waiting if plan else self._between_repairs(situation, waiting)

    def _cordoned(self, situation: Situation) -> Next | None:
        unread = situation.node.ours and situation.read_at is not None and not self._cordon.causes(situation)
        sentence = "Out of service until every check can be read and is good." if unread else ""
        return self._between_repairs(situation, Next(sentence=sentence))

    def _follow_plan(self, situation: Situation) -> Next:
        """Preparing, awaiting a slot, draining and repairing are the steps that `ladder.plan_for` lays out."""
        return Next(self._plan.steps[0])

    def _verifying(self, situation: Situation) -> Next | None:
        if self._plan.steps:
            return self._ask_for_reboot_again(situation)
        if pause := self._stand_aside(situation):
            return pause
        awaits_test = self.tests.is_awaited(self._plan, situation)
        awaited = self._attempts.verify(self._plan, self._trusted(situation), awaits_test)
        if awaited and situation.maintenance:
            awaited = f"Whether {self._plan.remedy} worked is checked after the maintenance."
        return Next(sentence=awaited) if awaited else None

    def _stand_aside(self, situation: Situation) -> Next | None:
        """A person's word may hold up the end of a repair for days, and must not hold up other nodes'."""
        held_up = self._guards.against(Act.TEST, situation) and not self._attempts.awaits_reboot(self._plan, situation)
        return Next(Step(GIVE_SLOT)) if held_up and self._repair.repair_slot and not situation.node.problem else None

    def _ask_for_reboot_again(self, situation: Situation) -> Next | None:
        plan = self._plan
        why = self._guards.against(Act.REPAIR, situation, plan)
        if plan.boot != situation.now.boot:
            plan.steps = []
        elif why or not situation.node.out_of_service:
            self._attempts.call_off(plan, why or "the node is back in service")
        else:
            return Next(plan.steps[0])
        return None

    def _testing(self, situation: Situation) -> Next | None:
        """After a repair, the node is still drained and has its slot. Without one, this is the way to its release."""
        plan, against = self._repair.plan, self._guards.against
        if self.ordered.order and not plan:
            return (
                Next(sentence="Running cordon.") if self._repair.cordoning else Next(self.ordered.next_step(situation))
            )
        why = against(Act.TEST, situation, plan) or against(Act.RELEASE, situation)
        test = Next(sentence=f"The test waits: {why}.") if why else Next(self.tests.next_step())
        return (self._stand_aside(situation) or test) if plan else self._between_repairs(situation, test)

    def _settling(self, situation: Situation) -> Next | None:
        if self._repair.plan:
            return self._verifying(situation)
        wait = span(self._cordon.settle_time(situation.now.clock))
        sentence = f"Going back into service once the checks have passed for {wait}."
        return self._between_repairs(situation, Next(sentence=sentence))

    def _releasing(self, situation: Situation) -> Next | None:
        return self._between_repairs(situation, Next(Step(RELEASE)))

    def _held(self, situation: Situation) -> Next | None:
        return self._between_repairs(situation, Next())

    def _ready(self, situation: Situation) -> Next | None:
        return self._between_repairs(situation, Next(sentence=READY))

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
        if self._guards.against(Act.RELEASE, situation) or (no_repair.soon and node.ours) or repair.cordoning:
            return Next(sentence=sentence or own.sentence or self.summary)
        if self._cordon.may_lift(situation):
            return Next(Step(UNCORDON))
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

    def _due_cordon(self, situation: Situation) -> Step | None:
        step = self._cordon.due(situation, self.ordered.keeps_off(situation))
        # Just after an outage, a service that depends on the control plane may only be slow to come back.
        return None if step and step.target.kind == "service" and self._pacing.calming(situation) else step

    def _must_take_out(self, situation: Situation) -> bool:
        if (running := self._repair.cordoning) and not running.isolation.amends:
            return True  # its event comes before those of the repair
        step = running or self._due_cordon(situation)
        return step is not None and not situation.node.keeps_off(step.isolation.gpus)

    def _why_idle(self, situation: Situation) -> str:
        if self._repair.held:
            return f"Held for a person: {self._repair.held}."
        if stopped := self._guards.against(Act.ANYTHING, situation):
            return f"Doing nothing: {stopped}."
        if situation.node.problem and self._cordon.causes(situation) and self._settings.mode is not Mode.OBSERVE:
            return "Doing nothing while the scheduler is out of reach."
        return ""

    # One step at a time, and a cordon beside it

    def take_up(self, situation: Situation) -> None:
        """Go on from a stored state. A plan that had not acted is made afresh, from what is true now."""
        repair = self._repair
        step, repair.running, repair.cordoning, repair.cordon_put_off = repair.running, None, None, ""
        if step:
            self._attempts.interrupted(step, situation)
        self._attempts.abandon("smid restarted")
        self.tests.take_up()

    def decide(self, situation: Situation) -> list[Step]:
        """The steps to store, and then to start."""
        self._keep_up(situation)
        if not situation.node_asked:
            return []
        step = None if self._repair.running else self._next_step(situation)
        steps = [started for started in (self._start_cordon(situation), step) if started]
        if steps:  # before they are stored, since a reboot leaves no later chance
            self._owe_tests(situation)
        return steps

    def _next_step(self, situation: Situation) -> Step | None:
        repair, plan = self._repair, self._repair.plan
        if plan and plan.acted is None and (why := self._planner.against_going_on(plan, situation)):
            self._attempts.abandon(why)
        decision = Next(Step(RESTORE)) if repair.undo else None
        while decision is None:
            decision = self._phases[self.phase(situation)](situation)
        step, self.summary = decision
        if step is None or step.name != TAKE_SLOT:
            self._queued.discard(TAKE_SLOT)
        return self._start(step, situation) if step else None

    def _start_cordon(self, situation: Situation) -> Step | None:
        repair = self._repair
        if repair.cordoning or (repair.running and repair.running.name in (RELEASE, UNCORDON)):
            return None
        step, last = self._due_cordon(situation), self._last_cordon
        if step is None or last is None or step.isolation != last.isolation:  # the last answer was to another question
            self._pacing.forget(CORDON)
        if step is None:
            repair.cordon_put_off = ""
            self._queued.discard(CORDON)
        if step is None or situation.now.clock < self._pacing.retry(CORDON).not_before:
            return None
        repair.cordoning = self._last_cordon = step
        self._cordon.starting(step, situation)
        return step

    @property
    def waiting_for_budget(self) -> bool:
        return bool(self._queued)

    def _keep_up(self, situation: Situation) -> None:
        self.controls.expire_pause(situation.now.clock)
        self.events.tidy()
        self._attempts.tidy(situation)
        self._pacing.follow(situation)
        self._relapses.follow(situation)
        if self._cordon.follow(situation):
            self._attempts.abandon("someone put the node back into service")
        self.ordered.follow(situation)
        self._owe_tests(situation)

    def _owe_tests(self, situation: Situation) -> None:
        self.tests.follow(situation, [signal for cause in self._cordon.causes(situation) for signal in cause.faults])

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
        if _is_ordered(step):
            return bool(self.ordered.against(situation))
        if self._repair.testing:
            return bool(self._guards.against(Act.TEST, situation, plan)) or not node.ours
        if self._attempts.is_remedy(step):  # safer finished than cut short by a hiccup of the scheduler
            situation = replace(situation, node=msgspec.structs.replace(node, problem=""))
        return plan is not None and bool(self._planner.against_going_on(plan, situation))

    def finished(
        self, step: Step, outcome: Outcome, said: str, diagnosis: Diagnosis | None, situation: Situation
    ) -> Recovery | TestResult | None:
        """A step has ended. Returns what it has reset, or how the site's test has ended."""
        repair, plan = self._repair, self._repair.plan
        if step.name in _REQUESTS and outcome not in (Outcome.DONE, Outcome.QUEUED):
            outcome = Outcome.WAIT
        self._queued = self._queued | {step.name} if outcome is Outcome.QUEUED else self._queued - {step.name}
        self._cordon.finished(step, outcome, situation)
        if step.name == CORDON:
            self._cordon_finished(step, outcome, said, situation)
            return None
        repair.running = None
        if step.preflight and plan is None:
            self._dry_run.answered(step, outcome, said)
            return None
        if outcome in (Outcome.WAIT, Outcome.QUEUED):
            self._put_off(step, said, situation)
        elif not step.preflight:
            self._pacing.forget(step.name)
        if (step.name, outcome) == (GIVE_SLOT, Outcome.DONE):
            repair.repair_slot = False
        if _is_ordered(step):
            self._ordered_step_finished(step, outcome, said, diagnosis, situation)
            return None
        if step.name in (GPU_TEST, SITE_TEST) and outcome in (Outcome.CANCELLED, Outcome.WAIT):
            return None
        if step.name == SITE_TEST:
            return self.tests.site_tested(outcome, said, situation)
        if step.test:
            self.tests.gpus_tested(diagnosis or not_tested(step.test.level, said), diagnosis is None, situation)
            return None
        recovery = self._attempts.finished(step, outcome, said, situation)
        if plan and plan.remedy == DRAIN and not plan.steps:
            self._planner.give_up(plan, situation)
        return recovery

    def _ordered_step_finished(
        self, step: Step, outcome: Outcome, said: str, diagnosis: Diagnosis | None, situation: Situation
    ) -> None:
        assert step.test is not None
        if step.name == TAKE_SLOT:
            self.ordered.has_slot = outcome is Outcome.DONE
        elif step.name == SITE_TEST:
            self.ordered.end(site_diagnosis(step.test.level, outcome, said), situation)
        elif outcome is not Outcome.WAIT or step.test.occasion is not Occasion.NEW_NODE:
            why = self.ordered.against(situation) if outcome is Outcome.CANCELLED else ""
            self.ordered.end(
                diagnosis or not_tested(step.test.level, why or said), situation, ran=diagnosis is not None
            )

    def _cordon_finished(self, step: Step, outcome: Outcome, said: str, situation: Situation) -> None:
        repair = self._repair
        repair.cordoning, repair.cordon_put_off = None, ""
        if outcome is Outcome.DONE:  # if the same is still due, it is not asked for in a tight loop
            self._pacing.back_off(CORDON, "", situation.now.clock)
            return
        if (order := self.ordered.order) and (target := self.ordered.keeps_off(situation)):
            self.ordered.end(not_tested(order.level, f"smid could not keep new work off: {said}"), situation)
            if step.target == target:
                return
        if not situation.node.keeps_off(step.isolation.gpus):
            repair.cordon_put_off = said
        self._put_off(step, said, situation)

    def _put_off(self, step: Step, why: str, situation: Situation) -> None:
        plan, queued = self._repair.plan, step.name in self._queued
        # A node that works does not stand in line: its cordon would take the place of a broken one's.
        can_wait = plan is not None and ladder.has(plan, IDLE) and not self._cordon.causes(situation)
        if queued and can_wait and not self._repair.running:
            self._repair.plan, self._repair.cordon_put_off = None, ""
            self._pacing.yield_budget(why, situation.now.clock)
        else:
            self._pacing.back_off(step.name, why, situation.now.clock)
        if _is_ordered(step):  # nobody need hear of it
            self._queued.discard(step.name)
            return
        action = EventType.REPAIR_QUEUED if queued else EventType.REPAIR_WAITING
        topic = f"{action} {step.name}"
        self.events.add_once(topic, action, _waiting(step, why), step.target, calm=can_wait, step=step.name)

    def untested_incident(self, situation: Situation) -> str:
        """The incident that must stay open until its repair has passed the site's test, if any."""
        plan = self._repair.plan
        return plan.target.incident if plan and self.tests.is_awaited(plan, situation) else ""

    def status(self, situation: Situation) -> RepairStatus:
        repair, node = self._repair, situation.node
        return RepairStatus(
            phase=self.phase(situation),
            summary=self.summary,
            out_of_service=(node.ours and not node.only) or node.flagged,
            withdrawn=node.only,
            waiting_for_budget=self.waiting_for_budget,
            held=bool(repair.held or repair.stuck),
            held_by_hand=repair.held_by_hand,
            paused=repair.paused_until is not None or node.switched_off,
        )


def _is_ordered(step: Step) -> bool:
    return step.test is not None and step.test.occasion is not Occasion.RELEASE


def _waiting(step: Step, why: str) -> str:
    doing = {IDLE: "repair it while idle", TAKE_SLOT: "take a repair slot", GIVE_SLOT: "give back the repair slot"}
    return f"Waiting to {doing.get(step.name, step.name)}: {why}."

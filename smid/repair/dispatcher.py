"""Starts the steps that the life cycle asks for, one at a time with a cordon beside it, and takes their ends."""

from dataclasses import replace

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
    Step,
)
from ..model.state import State
from ..model.status import RepairStatus
from . import ladder
from .guards import Act
from .lifecycle import Lifecycle
from .ordered_tests import site_diagnosis
from .situation import Situation
from .testing import TestResult

_REQUESTS = (CORDON, UNCORDON, RELEASE, TAKE_SLOT, GIVE_SLOT, RESTORE)  # asked again until they succeed


class Dispatcher:
    def __init__(self, lifecycle: Lifecycle, state: State) -> None:
        self.summary = ""
        self._life = lifecycle
        self._repair = state.repair
        self._queued: set[str] = set()  # the steps that wait for the budget
        self._last_cordon: Step | None = None

    def take_up(self, situation: Situation) -> None:
        """Go on from a stored state. A plan that had not acted is made afresh, from what is true now."""
        repair = self._repair
        step, repair.running, repair.cordoning, repair.cordon_put_off = repair.running, None, None, ""
        if step:
            self._life.attempts.interrupted(step, situation)
        self._life.attempts.abandon("smid restarted")
        self._life.tests.take_up()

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
        plan = self._repair.plan
        if plan and plan.acted is None and (why := self._life.planner.against_going_on(plan, situation)):
            self._life.attempts.abandon(why)
        step, self.summary = self._life.next(situation)
        if step is None or step.name != TAKE_SLOT:
            self._queued.discard(TAKE_SLOT)
        return self._start(step, situation) if step else None

    def _start_cordon(self, situation: Situation) -> Step | None:
        repair = self._repair
        if repair.cordoning or (repair.running and repair.running.name in (RELEASE, UNCORDON)):
            return None
        step, last = self._life.due_cordon(situation), self._last_cordon
        if step is None or last is None or step.isolation != last.isolation:  # the last answer was to another question
            self._life.pacing.forget(CORDON)
        if step is None:
            repair.cordon_put_off = ""
            self._queued.discard(CORDON)
        if step is None or situation.now.clock < self._life.pacing.retry(CORDON).not_before:
            return None
        repair.cordoning = self._last_cordon = step
        self._life.cordon.starting(step, situation)
        return step

    @property
    def waiting_for_budget(self) -> bool:
        return bool(self._queued)

    def _keep_up(self, situation: Situation) -> None:
        self._life.controls.expire_pause(situation.now.clock)
        self._life.events.tidy()
        self._life.attempts.tidy(situation)
        self._life.pacing.follow(situation)
        self._life.relapses.follow(situation)
        if self._life.cordon.follow(situation):
            self._life.attempts.abandon("someone put the node back into service")
        self._life.ordered.follow(situation)
        self._owe_tests(situation)

    def _owe_tests(self, situation: Situation) -> None:
        self._life.tests.follow(
            situation, [signal for cause in self._life.cordon.causes(situation) for signal in cause.faults]
        )

    def _start(self, step: Step, situation: Situation) -> Step | None:
        retry = self._life.pacing.retry(step.name)
        words = self._life.words
        self.summary = words.waiting(step, retry.why) if retry.why else words.running(step)
        if situation.now.clock < retry.not_before:
            return None
        self._repair.running = step
        self._repair.repair_slot |= step.name == TAKE_SLOT
        self._life.cordon.starting(step, situation)
        self._life.attempts.starting(step, situation)
        return step

    def must_cancel(self, situation: Situation) -> bool:
        """Whether the running step has lost its reason."""
        step, plan, node = self._repair.running, self._repair.plan, situation.node
        if step is None or not situation.node_asked or step.name in _REQUESTS:
            return False
        if _is_ordered(step):
            return bool(self._life.ordered.against(situation))
        if self._repair.testing:
            return bool(self._life.guards.against(Act.TEST, situation, plan)) or not node.ours
        if self._life.attempts.is_remedy(step):  # safer finished than cut short by a hiccup of the scheduler
            situation = replace(situation, node=msgspec.structs.replace(node, problem=""))
        return plan is not None and bool(self._life.planner.against_going_on(plan, situation))

    def finished(
        self, step: Step, outcome: Outcome, said: str, diagnosis: Diagnosis | None, situation: Situation
    ) -> Recovery | TestResult | None:
        """A step has ended. Returns what it has reset, or how the site's test has ended."""
        repair, plan = self._repair, self._repair.plan
        if step.name in _REQUESTS and outcome not in (Outcome.DONE, Outcome.QUEUED):
            outcome = Outcome.WAIT
        self._queued = self._queued | {step.name} if outcome is Outcome.QUEUED else self._queued - {step.name}
        self._life.cordon.finished(step, outcome, situation)
        if step.name == CORDON:
            self._cordon_finished(step, outcome, said, situation)
            return None
        repair.running = None
        if step.preflight and plan is None:
            self._life.dry_run.answered(step, outcome, said)
            return None
        if outcome in (Outcome.WAIT, Outcome.QUEUED):
            self._put_off(step, said, situation)
        elif not step.preflight:
            self._life.pacing.forget(step.name)
        if (step.name, outcome) == (GIVE_SLOT, Outcome.DONE):
            repair.repair_slot = False
        if _is_ordered(step):
            self._ordered_step_finished(step, outcome, said, diagnosis, situation)
            return None
        if step.name in (GPU_TEST, SITE_TEST) and outcome in (Outcome.CANCELLED, Outcome.WAIT):
            return None
        if step.name == SITE_TEST:
            return self._life.tests.site_tested(outcome, said, situation)
        if step.test:
            self._life.tests.gpus_tested(diagnosis or not_tested(step.test.level, said), diagnosis is None, situation)
            return None
        recovery = self._life.attempts.finished(step, outcome, said, situation)
        if plan and plan.remedy == DRAIN and not plan.steps:
            self._life.planner.give_up(plan, situation)
        return recovery

    def _ordered_step_finished(
        self, step: Step, outcome: Outcome, said: str, diagnosis: Diagnosis | None, situation: Situation
    ) -> None:
        assert step.test is not None
        if step.name == TAKE_SLOT:
            self._life.ordered.has_slot = outcome is Outcome.DONE
        elif step.name == SITE_TEST:
            self._life.ordered.end(site_diagnosis(step.test.level, outcome, said), situation)
        elif outcome is not Outcome.WAIT or step.test.occasion is not Occasion.NEW_NODE:
            why = self._life.ordered.against(situation) if outcome is Outcome.CANCELLED else ""
            self._life.ordered.end(
                diagnosis or not_tested(step.test.level, why or said), situation, ran=diagnosis is not None
            )

    def _cordon_finished(self, step: Step, outcome: Outcome, said: str, situation: Situation) -> None:
        repair = self._repair
        repair.cordoning, repair.cordon_put_off = None, ""
        if outcome is Outcome.DONE:  # if the same is still due, it is not asked for in a tight loop
            self._life.pacing.back_off(CORDON, "", situation.now.clock)
            return
        if (order := self._life.ordered.order) and (target := self._life.ordered.keeps_off(situation)):
            self._life.ordered.end(not_tested(order.level, f"smid could not keep new work off: {said}"), situation)
            if step.target == target:
                return
        if not situation.node.keeps_off(step.isolation.gpus):
            repair.cordon_put_off = said
        self._put_off(step, said, situation)

    def _put_off(self, step: Step, why: str, situation: Situation) -> None:
        plan, queued = self._repair.plan, step.name in self._queued
        # A node that works does not stand in line: its cordon would take the place of a broken one's.
        can_wait = plan is not None and ladder.has(plan, IDLE) and not self._life.cordon.causes(situation)
        if queued and can_wait and not self._repair.running:
            self._repair.plan, self._repair.cordon_put_off = None, ""
            self._life.pacing.yield_budget(why, situation.now.clock)
        else:
            self._life.pacing.back_off(step.name, why, situation.now.clock)
        if _is_ordered(step):  # nobody need hear of it
            self._queued.discard(step.name)
            return
        action = EventType.REPAIR_QUEUED if queued else EventType.REPAIR_WAITING
        topic, message = f"{action} {step.name}", self._life.words.waiting(step, why)
        self._life.events.add_once(topic, action, message, step.target, calm=can_wait, step=step.name)

    def status(self, situation: Situation) -> RepairStatus:
        repair, node = self._repair, situation.node
        return RepairStatus(
            phase=(phase := self._life.phase(situation)),
            phase_words=self._life.words.phase(phase),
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

"""What to do next about the node: at most one step at a time, and a sentence that says why. No I/O."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import msgspec

from ..model.errors import SmidError
from ..model.event import Event
from ..model.findings import Recovery, Severity
from ..model.node import NodeView
from ..model.repair import (
    CORDON,
    GIVE_SLOT,
    HAND_OVER,
    IDLE,
    RELEASE,
    RESTORE,
    SITE_TEST,
    TAKE_SLOT,
    Outcome,
    Plan,
    Step,
)
from ..model.settings import Mode, Settings
from ..model.state import State
from ..model.status import RepairStatus
from . import guards, ladder
from .attempts import Attempts
from .guards import Situation
from .journal import Journal
from .pacing import Pacing
from .remediation import Remediation
from .service_state import ServiceState
from .withheld import Withheld

_REQUESTS = (CORDON, RELEASE, HAND_OVER, TAKE_SLOT, GIVE_SLOT, RESTORE)  # asked again until they succeed


class Planner:
    def __init__(
        self, settings: Settings, remedies: Mapping[str, Remediation], state: State, emit: Callable[[Event], None]
    ) -> None:
        self.settings = settings
        self.remedies = remedies
        self.state = state
        self.journal = Journal(state, emit)
        self.summary = ""
        self._service = ServiceState(settings, state, self.journal)
        self._attempts = Attempts(settings, remedies, state, self.journal)
        self._withheld = Withheld(settings, state, self.journal)
        self._pacing = Pacing(settings, state.cursor.clock)
        self.waiting_for_budget = False

    def resume(self, situation: Situation) -> None:
        """Take up a stored state. A plan that had not acted is made afresh, from what is true now."""
        repair = self.state.repair
        step, repair.running = repair.running, None
        if step:
            self._attempts.interrupted(step, situation)
        self._attempts.abandon("smid restarted")

    def decide(self, situation: Situation) -> Step | None:
        """The step to store, and then to run."""
        repair, node = self.state.repair, situation.node
        self._keep_up(situation)
        if repair.running or node is None:
            return None
        if repair.plan and repair.plan.acted is None and (objection := self._objection(repair.plan, situation)):
            self._attempts.abandon(objection)
        self.summary = ""
        step = Step(RESTORE) if repair.undo else self._choose(situation, node)
        self.waiting_for_budget &= step is not None and step.name in (CORDON, TAKE_SLOT)
        if step is None:
            return None
        retry = self._pacing.retry(step.name)
        self.summary = _waiting(step, retry.why) if retry.why else f"Running {step.name}."
        if situation.now.clock < retry.not_before:
            return None
        repair.running = step
        repair.repair_slot |= step.name == TAKE_SLOT
        self._service.starting(step, node)
        self._attempts.starting(step, situation)
        return step

    def _keep_up(self, situation: Situation) -> None:
        repair = self.state.repair
        if repair.paused_until is not None and situation.now.clock >= repair.paused_until:
            repair.paused_until = None
            self.journal.tell("pause-expired", "The pause has run out; smid acts again.")
        self.journal.tidy()
        self._attempts.tidy(situation)
        self._pacing.follow(situation)
        if self._service.follow(situation):
            self._attempts.abandon("someone put the node back into service")

    def _choose(self, situation: Situation, node: NodeView) -> Step | None:
        repair = self.state.repair
        stopped = guards.against_any_action(repair, situation)
        if not node.problem:
            if repair.held_by_hand and (repair.claimed or node.leftovers):
                return Step(HAND_OVER)
            cordon = None if stopped else self._service.cordon(situation, node)
            # Just after an outage, a service that depends on the control plane may only be slow to come back.
            if cordon and not (cordon.target.kind == "service" and self._pacing.calming(situation)):
                return cordon
        if repair.plan and ((step := self._continue(repair.plan, situation, node)) or repair.plan):
            return step
        step, soon = self._start(situation, node)
        if stopped or repair.held:
            self.summary = f"Held for a person: {repair.held}." if repair.held else f"Doing nothing: {stopped}."
        elif node.problem and self._service.faulty(situation) and self.settings.mode is not Mode.OBSERVE:
            self.summary = "Doing nothing while the scheduler is out of reach."
        if step or node.problem:
            return step
        if repair.repair_slot and not soon and situation.looked is not None:
            return Step(GIVE_SLOT)
        if stopped or (soon and node.ours):
            return None
        step, why = self._service.release(situation, node)
        self.summary = why or f"{self._service.standing(situation, node)} {self.summary}".strip()
        return step

    def _start(self, situation: Situation, node: NodeView) -> tuple[Step | None, bool]:
        """The first step of a new plan; or else whether one is only waiting for its time, and keeps its slot."""
        repair = self.state.repair
        for plan, signal in self._attempts.wanted(situation):
            faulty = signal.severity is Severity.FAULTY
            if objection := self.objection_to(plan, situation) or repair.held:
                if preflight := self._withheld.preflight(plan, situation):
                    return preflight, False
                record = self._withheld.plan(plan, signal, objection)
                self.summary = self.summary or record
            elif not plan.remedy:
                self._attempts.give_up(plan)
            elif worn := self._worn(plan, situation):
                self._attempts.give_up(plan, worn)
                if faulty:
                    self._service.hold(worn, plan.target)
            elif why := self._not_yet(plan, situation):
                self.summary = f"{plan.remedy} waits: {why}."
                if faulty:
                    return None, True
            else:
                self._attempts.begin(plan)
                return self._continue(plan, situation, node), False
        for incident in self._service.faulty(situation) if self.settings.mode is Mode.OBSERVE else ():
            if situation.is_live(incident.lead) and not ladder.is_repairable(incident.lead):
                record = self._withheld.cordon(incident)
                self.summary = self.summary or record
        return None, False

    def _continue(self, plan: Plan, situation: Situation, node: NodeView) -> Step | None:
        if plan.acted is not None:
            # A reading from within someone's maintenance proves nothing either way.
            fresh = self._pacing.judged_afresh(situation)
            self.summary = self._attempts.verify(
                plan, plan.acted, situation if fresh else replace(situation, looked=None)
            )
            return None
        # A cordon that is in force needs no step, and an outage does not keep a kubelet dead.
        while plan.steps[0].name == CORDON and (node.out_of_service or node.problem):
            del plan.steps[0]
        return plan.steps[0]

    def _worn(self, plan: Plan, situation: Situation) -> str:
        disruptive = self._attempts.is_disruptive(plan)
        return guards.against_another_attempt(self.state.repair, situation, self.settings) if disruptive else ""

    def _not_yet(self, plan: Plan, situation: Situation) -> str:
        retry = self._pacing.retry_of(plan)
        if situation.now.clock < retry.not_before:
            return retry.why
        if not self._pacing.judged_afresh(situation):
            return "smid looks afresh after an outage or maintenance"
        return guards.against_haste(self.state.repair, situation, self.settings)

    def objection_to(self, plan: Plan, situation: Situation) -> str:
        disruptive = self._attempts.is_disruptive(plan)
        return guards.against_plan(plan, disruptive, self.state.repair, situation, self.settings)

    def _objection(self, plan: Plan, situation: Situation) -> str:
        """Why a plan that is under way must not go on."""
        repair, node = self.state.repair, situation.node
        if objection := self.objection_to(plan, situation):
            return objection
        cordoned = not ladder.has(plan, CORDON)
        if self._attempts.is_disruptive(plan) and cordoned and not (node and node.out_of_service):
            return "the node is back in service"
        if plan.by_hand or (repair.running and self._attempts.acts(repair.running)):
            return ""
        if not self._pacing.judged_afresh(situation):
            return "smid looks afresh after an outage or maintenance"
        for wanted, signal in self._attempts.wanted(situation):
            if ladder.is_rest_of(plan, wanted):
                return ""
            if signal.severity is Severity.FAULTY and not self.objection_to(wanted, situation):
                return f"{signal.reason.name} comes first"
        return "its cause is gone, or can no longer be seen"

    def must_cancel(self, situation: Situation) -> bool:
        """Whether the running step has lost its warrant."""
        repair, step, node = self.state.repair, self.state.repair.running, situation.node
        if step is None or node is None or step.name in _REQUESTS:
            return False
        if step.name == SITE_TEST:
            return bool(guards.against_any_action(repair, situation) or situation.maintenance or not node.ours)
        if self._attempts.acts(step):  # safer finished than cut short by a hiccup of the scheduler
            situation = replace(situation, node=msgspec.structs.replace(node, problem=""))
        return repair.plan is not None and bool(self._objection(repair.plan, situation))

    def finished(self, outcome: Outcome, said: str, situation: Situation) -> Recovery | None:
        """The running step has ended. Returns what it has reset."""
        repair = self.state.repair
        step, repair.running = repair.running, None
        assert step is not None
        if step.preflight and repair.plan is None:
            self._withheld.answered(step, outcome, said)
            return None
        if step.name in _REQUESTS and outcome not in (Outcome.DONE, Outcome.QUEUED):
            outcome = Outcome.WAIT
        self.waiting_for_budget = outcome is Outcome.QUEUED
        if outcome in (Outcome.WAIT, Outcome.QUEUED):
            self._wait(step, said, situation)
        elif not step.preflight:
            self._pacing.forget(step.name)
        if (step.name, outcome) == (GIVE_SLOT, Outcome.DONE):
            repair.repair_slot = False
        self._service.finished(step, outcome, said, situation)
        return self._attempts.finished(step, outcome, said, situation)

    def _wait(self, step: Step, why: str, situation: Situation) -> None:
        repair = self.state.repair
        # A node that works does not stand in line: its cordon would take the place of a broken one's.
        can_wait = repair.plan is not None and ladder.has(repair.plan, IDLE) and not self._service.faulty(situation)
        if self.waiting_for_budget and can_wait:
            repair.plan = None
            self._pacing.yield_budget(why, situation.now.clock)
        else:
            self._pacing.back_off(step.name, why, situation.now.clock)
        action = "repair-queued" if self.waiting_for_budget else "repair-waiting"
        self.journal.once(
            f"{action} {step.name}", action, _waiting(step, why), step.target, alert=not can_wait, step=step.name
        )

    def objection_by_hand(self, plan: Plan, situation: Situation) -> str:
        if under_way := self.state.repair.plan:
            return f"{under_way.remedy} is under way"
        worn = self._worn(plan, situation)
        return self.objection_to(plan, situation) or (worn and f"{worn}; `smid resume` allows more")

    def by_hand(self, plan: Plan, situation: Situation) -> None:
        """Begin a person's repair, through the same guards."""
        if objection := self.objection_by_hand(plan, situation):
            raise SmidError(f"smid will not run {plan.remedy}: {objection}")
        self._attempts.begin(plan)

    def next_plan(self, situation: Situation) -> Plan | None:
        """What smid is doing, or would do next if nothing held it back."""
        return self.state.repair.plan or next(
            (plan for plan, _ in self._attempts.wanted(situation) if plan.remedy), None
        )

    def status(self, situation: Situation) -> RepairStatus:
        repair, node = self.state.repair, situation.node
        paused = repair.paused_until is not None or bool(node and node.switched_off)
        return RepairStatus(
            summary=self.summary,
            out_of_service=bool(node and node.ours),
            waiting_for_budget=self.waiting_for_budget,
            held=bool(repair.held or repair.stuck),
            paused=paused,
        )


def _waiting(step: Step, why: str) -> str:
    doing = "find the node idle" if step.name == IDLE else step.name.replace("-", " ")
    return f"Waiting to {doing}: {why}."

"""What to do next about the node: at most one step at a time, and a sentence that says why. No I/O."""

import random
from collections.abc import Callable, Mapping

from ..model.errors import SmidError
from ..model.event import Event
from ..model.findings import Recovery, Severity
from ..model.incident import Signal
from ..model.node import NodeView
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
    Plan,
    Step,
)
from ..model.settings import Mode, Settings
from ..model.state import State
from ..model.status import RepairStatus
from ..model.text import span
from . import guards, ladder
from .attempts import Attempts
from .guards import Situation
from .journal import Journal
from .remediation import Remediation
from .service_state import ServiceState

_REQUESTS = (CORDON, RELEASE, HAND_OVER, TAKE_SLOT, GIVE_SLOT, RESTORE)  # asked again until they succeed
_FIRST_RETRY, _SLOWEST_RETRY, _IDLE_RETRY = 1.0, 20.0, 60.0
_ATTEMPTS_KEPT = 30 * 86400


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
        self._random = random.Random(f"{settings.node_name} {state.cursor.clock}")
        self._retries: dict[str, tuple[float, float, str]] = {}  # by step: not before, the last pause, why
        self._queued = False
        self._outage = False
        self._calm_until = 0.0  # after an outage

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
        self._tidy(situation)
        if self._service.follow(situation):
            self._attempts.abandon("someone put the node back into service")
        if repair.running or node is None:
            return None
        self.summary = ""
        step = Step(RESTORE) if repair.undo else self._choose(situation, node)
        self._queued &= step is not None and step.name in (CORDON, TAKE_SLOT)
        if step is None:
            return None
        not_before, _, why = self._retries.get(step.name, (0, 0, ""))
        self.summary = f"Waiting to {step.name.replace('-', ' ')}: {why}." if why else f"Running {step.name}."
        if situation.now.clock < not_before:
            return None
        repair.running = step
        repair.repair_slot |= step.name == TAKE_SLOT
        self._service.starting(step, node)
        self._attempts.starting(step, situation)
        return step

    def _choose(self, situation: Situation, node: NodeView) -> Step | None:
        repair = self.state.repair
        stopped = guards.against_any_action(repair, situation)
        if not node.problem:
            if repair.held_by_hand and (repair.claimed or node.leftovers):
                return Step(HAND_OVER)
            if (
                not stopped
                and (cordon := self._service.cordon(situation, node))
                and not self._doubted(cordon, situation)
            ):
                return cordon
        if repair.plan and (step := self._continue(repair.plan, situation, node)):
            return step
        if repair.plan:
            return None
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
        self.summary = why or f"{self._standing(situation, node)} {self.summary}".strip()
        return step

    def _standing(self, situation: Situation, node: NodeView) -> str:
        repair = self.state.repair
        if any(incident.faulty and incident.id in repair.overruled for incident in situation.incidents):
            return "In service, though faulty: a person put it back."
        who = "smid has" if node.ours else "Someone else has" if node.theirs else ""
        stuck = [f" Left to a person: {why}." for why in repair.stuck.values()]
        return ((who and f"{who} taken the node out of service.") + "".join(stuck[:1])).strip()

    def _doubted(self, cordon: Step, situation: Situation) -> bool:
        """Just after an outage, a service that depends on the control plane may only be slow to come back."""
        return cordon.target.kind == "service" and situation.now.clock < self._calm_until

    def _continue(self, plan: Plan, situation: Situation, node: NodeView) -> Step | None:
        if plan.acted is not None:
            self.summary = self._attempts.verify(plan, plan.acted, situation)
            return None
        if objection := self._objection(plan, situation):
            self._attempts.abandon(objection)
            return None
        # A cordon that is in force needs no step, and one that cannot be had does not keep a kubelet dead.
        while plan.steps[0].name == CORDON and (node.out_of_service or node.problem):
            del plan.steps[0]
        return plan.steps[0]

    def _objection(self, plan: Plan, situation: Situation) -> str:
        repair, node, disruptive = self.state.repair, situation.node, self._attempts.is_disruptive(plan)
        if objection := self.objection_to(plan, situation):
            return objection
        cordoned = not any(step.name == CORDON for step in plan.steps)
        if disruptive and cordoned and not (node and node.out_of_service):
            return "the node is back in service"
        if plan.by_hand or (repair.running and self._attempts.acts(repair.running)):
            return ""
        target = plan.target
        signals = [it for incident in situation.incidents if incident.id == target.incident for it in incident.signals]
        if not any(it.subject == target.subject and situation.is_live(it) for it in signals):
            return "its cause is gone, or can no longer be seen"
        return ""

    def must_cancel(self, situation: Situation) -> bool:
        """Whether the running step has lost its warrant."""
        repair = self.state.repair
        if repair.running and repair.running.name == SITE_TEST:
            return bool(guards.against_any_action(repair, situation) or not (situation.node and situation.node.ours))
        if repair.running is None or repair.running.name in _REQUESTS or repair.plan is None:
            return False
        # A remedy that has begun is safer finished than cut short by a hiccup of the scheduler.
        hiccup = self._attempts.acts(repair.running) and situation.node and situation.node.problem
        return not hiccup and bool(self._objection(repair.plan, situation))

    def _start(self, situation: Situation, node: NodeView) -> tuple[Step | None, bool]:
        """The first step of a new plan; or else whether one is only waiting for its time, and keeps its slot."""
        repair = self.state.repair
        for plan, signal in self._attempts.wanted(situation):
            disruptive = self._attempts.is_disruptive(plan)
            if objection := self.objection_to(plan, situation) or repair.held:
                self._hold_back(plan, signal, objection)
            elif not plan.remedy:
                self._attempts.give_up(plan)
            elif disruptive and (worn := guards.against_another_attempt(repair, situation, self.settings)):
                self._attempts.give_up(plan, worn)
                if signal.severity is Severity.FAULTY:
                    self._service.hold(worn, plan.target)
            elif (left := self._earliest(plan) - situation.now.clock) > 0:
                why = self._retries.get(IDLE, (0, 0, ""))[2]
                self.summary = f"{plan.remedy} waits" + (
                    f" until the node is idle: {why}." if why else f" {span(left)}."
                )
                if signal.severity is Severity.FAULTY:
                    return None, True
            else:
                self._attempts.begin(plan)
                return self._continue(plan, situation, node), False
        if self.settings.mode is Mode.OBSERVE:
            self._would_cordon(situation)
        return None, False

    def _earliest(self, plan: Plan) -> float:
        """When the cool-down, the calm after an outage and the wait for an idle node are all over."""
        waits = [it.clock + self.settings.repair.cooldown for it in self.state.repair.attempts[-1:]]
        waits += [
            self._retries[it.name][0]
            for it in plan.steps
            if it.name in self._retries and it.name in (IDLE, plan.remedy)
        ]
        return max([self._calm_until, *waits])

    def _hold_back(self, plan: Plan, signal: Signal, objection: str) -> None:
        steps = ladder.spelled_out(plan) or [CORDON] * (signal.severity is Severity.FAULTY)
        steps = [step for step in steps if step != CORDON or not self.state.repair.claimed]
        then = "then leave it to a person" if plan.remedy in ("", DRAIN) else "then verify and release"
        message = f"Would {', '.join([*steps, then])}; but {objection}."
        self.summary = self.summary or message
        mode = self.settings.mode
        topic = f"{plan.remedy} {objection.rstrip('0123456789smhd')}"  # a pause counts down
        self.journal.once(topic, "repair-withheld", message, plan.target, steps=steps, mode=mode)

    def _would_cordon(self, situation: Situation) -> None:
        for incident in self._service.faulty(situation):
            if situation.is_live(incident.lead) and not ladder.is_repairable(incident.lead):
                message = "Would cordon, then release once it is over; but the mode is observe."
                target = ladder.target_of(incident, incident.lead, self.state.baseline, self.settings)
                self.summary = self.summary or message
                self.journal.once(CORDON, "repair-withheld", message, target, steps=[CORDON], mode=Mode.OBSERVE)

    def finished(self, outcome: Outcome, said: str, situation: Situation) -> Recovery | None:
        """The running step has ended. Returns what it has reset."""
        repair = self.state.repair
        step, repair.running = repair.running, None
        assert step is not None
        if step.name in _REQUESTS and outcome not in (Outcome.DONE, Outcome.QUEUED):
            outcome = Outcome.WAIT
        self._queued = outcome is Outcome.QUEUED
        if outcome in (Outcome.WAIT, Outcome.QUEUED):
            self._wait(step, said, situation)
        else:
            self._retries.pop(step.name, None)
        if (step.name, outcome) in ((GIVE_SLOT, Outcome.DONE), (TAKE_SLOT, Outcome.QUEUED)):
            repair.repair_slot = False
        self._service.finished(step, outcome, said, situation)
        return self._attempts.finished(step, outcome, said, situation)

    def _wait(self, step: Step, why: str, situation: Situation) -> None:
        last = self._retries.get(step.name, (0, 0, ""))[1]
        pause = _IDLE_RETRY if step.name == IDLE else min(max(2 * last, _FIRST_RETRY), _SLOWEST_RETRY)
        self._retries[step.name] = situation.now.clock + pause * self._random.uniform(0.5, 1), pause, why
        action = "repair-queued" if self._queued else "repair-waiting"
        message = f"Waiting to {step.name.replace('-', ' ')}: {why}."
        self.journal.once(
            f"{action} {step.name}", action, message, step.target, alert=step.name != IDLE, step=step.name
        )

    def _tidy(self, situation: Situation) -> None:
        repair, clock, node = self.state.repair, situation.now.clock, situation.node
        if repair.paused_until is not None and clock >= repair.paused_until:
            repair.paused_until = None
            self.journal.tell("pause-expired", "The pause has run out; smid acts again.")
        if node and self._outage and not node.problem:
            self._calm_until = clock + self.settings.repair.outage_wait * self._random.uniform(0.5, 1)
            self._retries.clear()
        self._outage = bool(node and node.problem)
        alive = {incident.id for incident in situation.incidents}
        repair.stuck = {id: why for id, why in repair.stuck.items() if id in alive}
        repair.overruled = [id for id in repair.overruled if id in alive]
        repair.skipped = [pair for pair in repair.skipped if pair[0] in alive]
        repair.announced = [it for it in repair.announced if it[0] in alive or (not it[0] and repair.claimed)]
        kept = max(_ATTEMPTS_KEPT, self.settings.repair.attempt_window)
        repair.attempts = [it for it in repair.attempts if clock - it.clock < kept or it.target.incident in alive]

    def by_hand(self, plan: Plan, situation: Situation) -> None:
        """Begin a person's repair, through the same guards."""
        if objection := self.objection_by_hand(plan, situation):
            raise SmidError(f"smid will not run {plan.remedy}: {objection}")
        self._attempts.begin(plan)

    def objection_to(self, plan: Plan, situation: Situation) -> str:
        disruptive = self._attempts.is_disruptive(plan)
        return guards.against_plan(plan, disruptive, self.state.repair, situation, self.settings)

    def objection_by_hand(self, plan: Plan, situation: Situation) -> str:
        repair, disruptive = self.state.repair, self._attempts.is_disruptive(plan)
        if repair.plan:
            return f"{repair.plan.remedy} is under way"
        objection = self.objection_to(plan, situation)
        if not objection and disruptive and (worn := guards.against_another_attempt(repair, situation, self.settings)):
            return f"{worn}; `smid resume` allows more"
        return objection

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
            waiting_for_budget=self._queued,
            held=bool(repair.held or repair.stuck),
            paused=paused,
        )

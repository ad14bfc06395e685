"""The node's life cycle: which phase it is in, and for each phase the next step and a sentence. No I/O.

in service → cordoning → cordoned → awaiting a slot → draining → repairing → verifying → testing → settling → releasing
                            ▲                                                   │ still faulty │ failed
                            └────────────── next rung ──────────────────────────┴──────────────┘    no rung left → held

Under a cordon that smid has set for a person, releasing leads to ready.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

from ..model.repair import (
    CORDON,
    DRAIN,
    GIVE_SLOT,
    IDLE,
    RELEASE,
    RESTORE,
    TAKE_SLOT,
    UNCORDON,
    Phase,
    Plan,
    Step,
)
from ..model.settings import Mode, Settings
from ..model.state import State
from ..model.text import span
from . import ladder
from .attempts import Attempts
from .controls import Controls
from .cordon import READY, Cordon
from .dry_run import DryRun
from .events import RepairEvents
from .guards import Act, Guards
from .ordered_tests import OrderedTests
from .pacing import Pacing
from .planner import Planner
from .relapses import Relapses
from .remediation import Remediation
from .situation import Situation
from .testing import Testing
from .wording import Wording

_PHASE_OF_STEP = {IDLE: Phase.PREPARING, CORDON: Phase.CORDONING, TAKE_SLOT: Phase.AWAITING_SLOT, DRAIN: Phase.DRAINING}


class Next(NamedTuple):
    step: Step | None = None
    sentence: str = ""


class Lifecycle:
    def __init__(self, settings: Settings, remedies: Mapping[str, Remediation], state: State) -> None:
        self.events = events = RepairEvents(state)
        self.words = Wording(settings)
        self._settings = settings
        self._remedies = remedies
        self._repair = state.repair
        self.guards = guards = Guards(settings, remedies, state.repair)
        self.cordon = Cordon(settings, state, guards, events)
        self.attempts = Attempts(settings, remedies, state, events)
        self.dry_run = DryRun(settings, state, guards, events)
        self.pacing = Pacing(settings, state.cursor.clock)
        self.planner = Planner(settings, remedies, state, guards, self.attempts, self.dry_run, self.pacing)
        self.tests = Testing(settings, remedies, state, self.attempts, events)
        self.ordered = OrderedTests(settings, state, guards, events)
        self.relapses = Relapses(settings, state, self.attempts, events)
        self.controls = Controls(state.repair, guards, self.attempts, self.planner, events)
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
        if repair.held or any(incident.id in repair.stuck for incident in self.cordon.causes(situation)):
            return Phase.HELD
        if not node.ours:
            if node.flagged and not situation.has_faults:
                return Phase.READY
            return Phase.CORDONED if node.theirs or node.flagged else Phase.IN_SERVICE
        if self.cordon.is_out_for_nothing and not (repair.owed or self.cordon.causes(situation)):
            return Phase.RELEASING
        if self.cordon.causes(situation) or not situation.fit_for_work or situation.read_at is None:
            return Phase.CORDONED
        fit_since = self.cordon.fit_since
        if fit_since is None or situation.read_at < fit_since + self.cordon.settle_time(situation.now.clock):
            return Phase.SETTLING
        return Phase.TESTING if repair.owed else Phase.RELEASING

    def next(self, situation: Situation) -> Next:
        """Go through the phases until one has something to do or to say."""
        decision = Next(Step(RESTORE)) if self._repair.undo else None
        while decision is None:
            decision = self._phases[self.phase(situation)](situation)
        return decision

    # The phases

    def _in_service(self, situation: Situation) -> Next | None:
        return self._between_repairs(situation, Next())

    def _cordoning(self, situation: Situation) -> Next | None:
        """The cordon itself runs beside the phases, as `Dispatcher` starts it."""
        repair, node, plan = self._repair, situation.node, self._repair.plan
        if plan and plan.steps and plan.steps[0].name == CORDON:
            # Neither an outage nor a spent budget keeps a kubelet dead.
            mild = not ladder.is_disruptive(plan, self._remedies) and (node.problem or repair.cordon_put_off)
            if mild or (node.keeps_off(plan.steps[0].isolation.gpus) and not repair.cordoning):
                del plan.steps[0]
                return None
        if not repair.cordon_put_off:
            return Next(sentence=self.words.running(Step(CORDON)))
        waiting = Next(sentence=self.words.waiting(Step(CORDON), repair.cordon_put_off))
        return waiting if plan else self._between_repairs(situation, waiting)

    def _cordoned(self, situation: Situation) -> Next | None:
        unread = situation.node.ours and situation.read_at is not None and not self.cordon.causes(situation)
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
        awaited = self.attempts.verify(self._plan, self._trusted(situation), awaits_test)
        if awaited and situation.maintenance:
            awaited = f"Whether {self._plan.remedy} worked is checked after the maintenance."
        return Next(sentence=awaited) if awaited else None

    def _stand_aside(self, situation: Situation) -> Next | None:
        """A person's word may hold up the end of a repair for days, and must not hold up other nodes'."""
        held_up = self.guards.against(Act.TEST, situation) and not self.attempts.awaits_reboot(self._plan, situation)
        return Next(Step(GIVE_SLOT)) if held_up and self._repair.repair_slot and not situation.node.problem else None

    def _ask_for_reboot_again(self, situation: Situation) -> Next | None:
        plan = self._plan
        why = self.guards.against(Act.REPAIR, situation, plan)
        if plan.boot != situation.now.boot:
            plan.steps = []
        elif why or not situation.node.out_of_service:
            self.attempts.call_off(plan, why or "the node is back in service")
        else:
            return Next(plan.steps[0])
        return None

    def _testing(self, situation: Situation) -> Next | None:
        """After a repair, the node is still drained and has its slot. Without one, this is the way to its release."""
        plan, against = self._repair.plan, self.guards.against
        if self.ordered.order and not plan:
            return (
                Next(sentence=self.words.running(Step(CORDON)))
                if self._repair.cordoning
                else Next(self.ordered.next_step(situation))
            )
        why = against(Act.TEST, situation, plan) or against(Act.RELEASE, situation)
        test = Next(sentence=f"The test waits: {why}.") if why else Next(self.tests.next_step(situation))
        return (self._stand_aside(situation) or test) if plan else self._between_repairs(situation, test)

    def _settling(self, situation: Situation) -> Next | None:
        if self._repair.plan:
            return self._verifying(situation)
        wait = span(self.cordon.settle_time(situation.now.clock))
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
        if (no_repair := self.planner.begin_next(situation)) is None:
            return None
        sentence = self._why_idle(situation) or no_repair.sentence
        if no_repair.preflight or node.problem:
            return Next(no_repair.preflight, sentence)
        if repair.repair_slot and not no_repair.soon and situation.read_at is not None:
            return Next(Step(GIVE_SLOT))
        if self.guards.against(Act.RELEASE, situation) or (no_repair.soon and node.ours) or repair.cordoning:
            return Next(sentence=sentence or own.sentence or self.cordon.describe(situation))
        if self.cordon.may_lift(situation):
            return Next(Step(UNCORDON))
        if self.cordon.has_leftovers(situation):
            return Next(Step(RELEASE))
        return Next(own.step, own.sentence or f"{self.cordon.describe(situation)} {sentence}".strip())

    @property
    def _plan(self) -> Plan:
        assert self._repair.plan is not None
        return self._repair.plan

    def _trusted(self, situation: Situation) -> Situation:
        """Without a snapshot from within someone's maintenance, which proves nothing either way."""
        return situation if self.pacing.read_afresh(situation) else replace(situation, read_at=None)

    def due_cordon(self, situation: Situation) -> Step | None:
        step = self.cordon.due(situation, self.ordered.keeps_off(situation))
        # Just after an outage, a service that depends on the control plane may only be slow to come back.
        return None if step and step.target.kind == "service" and self.pacing.calming(situation) else step

    def _must_take_out(self, situation: Situation) -> bool:
        if (running := self._repair.cordoning) and not running.isolation.amends:
            return True  # its event comes before those of the repair
        step = running or self.due_cordon(situation)
        return step is not None and not situation.node.keeps_off(step.isolation.gpus)

    def _why_idle(self, situation: Situation) -> str:
        if self._repair.held:
            return f"Held for a person: {self._repair.held}."
        if stopped := self.guards.against(Act.ANYTHING, situation):
            return f"Doing nothing: {stopped}."
        if situation.node.problem and self.cordon.causes(situation) and self._settings.mode is not Mode.OBSERVE:
            return "Doing nothing while the scheduler is out of reach."
        return ""

    def in_words(self, plan: Plan) -> list[str]:
        """What is left of the plan, to its very end."""
        return [*self.words.orders(plan), *self.words.ending(plan, is_out=self._repair.claimed)]

    def untested_incident(self, situation: Situation) -> str:
        """The incident that must stay open until its repair has passed its tests, if any."""
        plan = self._repair.plan
        return plan.target.incident if plan and self.tests.is_awaited(plan, situation) else ""

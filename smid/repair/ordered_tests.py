"""The tests that no release calls for: by hand, on a new node, and on an idle one by the schedule."""

from typing import Any

from msgspec.structs import replace

from ..health.gpu_tests import past_of
from ..model.diagnosis import Diagnosis, Level, Occasion, Order, Progress, not_tested
from ..model.errors import SmidError
from ..model.event_types import EventType
from ..model.findings import Verdict
from ..model.node import NodeView
from ..model.pci import Kind
from ..model.repair import GPU_TEST, SITE_TEST, TAKE_SLOT, Outcome, Step, Target
from ..model.settings import Settings
from ..model.state import State
from .events import RepairEvents
from .guards import Act, Guards
from .situation import Situation

_PATIENCE = 3600  # seconds for which a scheduled test waits for a slot


def site_diagnosis(level: Level, outcome: Outcome, said: str) -> Diagnosis:
    verdict = {Outcome.DONE: Verdict.HEALTHY, Outcome.FAILED: Verdict.FAULTY}.get(outcome, Verdict.UNKNOWN)
    return Diagnosis(verdict=verdict, level=level, seconds=0, summary=said)


def _is_kept_off(node: NodeView) -> bool:
    return node.starting or node.flagged or (node.out_of_service and not node.only)


class OrderedTests:
    """One at a time. An order does not outlive the daemon."""

    def __init__(self, settings: Settings, state: State, guards: Guards, events: RepairEvents) -> None:
        self.order: Order | None = None
        self.progress = Progress()  # of that, or of the last one. Replaced, never changed, so any thread may read it.
        self.has_slot = False
        self._settings = settings
        self._state = state
        self._guards = guards
        self._events = events
        self._target = Target()
        self._since = 0.0

    def by_hand(self, order: Order, who: str, situation: Situation) -> None:
        repair = self._state.repair
        if self.order or repair.testing:
            raise SmidError("a test is under way; try again when it has ended")
        if repair.plan:
            raise SmidError(f"{repair.plan.remedy} is under way; smid tests the node itself before its release")
        if why := self._guards.against(Act.TEST_ON_ORDER, situation):
            raise SmidError(f"smid will not test now: {why}")
        self._begin(order, f"{who}'s test", situation)

    def by_schedule(self, situation: Situation) -> None:
        if not (self.order or self._state.repair.testing or situation.busy_gpus):
            order = Order(occasion=Occasion.SCHEDULE, level=self._settings.test.level)
            self._begin(order, "a scheduled test", situation)

    def call_off(self, why: str, situation: Situation) -> None:
        if self.order and self.order.occasion is not Occasion.NEW_NODE:
            self.end(not_tested(self.order.level, why), situation)

    def follow(self, situation: Situation) -> None:
        repair, node, order = self._state.repair, situation.node, self.order
        if order and not repair.testing and (why := self.against(situation)):
            self.end(not_tested(order.level, why), situation)
        new = self._settings.test.automatic and node.starting and repair.tested_as != node.uid and not node.problem
        free = not (self.order or repair.plan or repair.testing or node.ours)
        if new and free and situation.fit_for_work and not self._guards.against(Act.TEST_ON_ORDER, situation):
            if self._state.baseline.of_kind(Kind.GPU):
                self._begin(
                    Order(occasion=Occasion.NEW_NODE, level=self._settings.test.level),
                    "the test of a new node",
                    situation,
                )
            else:
                repair.tested_as = node.uid

    def against(self, situation: Situation) -> str:
        """Why the order must be dropped, or its test stopped."""
        if self.order is None:
            return "it was called off"
        if self.order.occasion is not Occasion.SCHEDULE:
            return self._against_ordered(situation)
        if not self._state.repair.testing and situation.now.clock - self._since > _PATIENCE:
            return "the repair budget had no room"
        return self._against_scheduled(situation)

    def _against_ordered(self, situation: Situation) -> str:
        running = self._state.repair.running
        if running and running.test and not running.test.yields and not _is_kept_off(situation.node):
            return "someone put the node back into service"
        gpus = {part.id for part in self._state.baseline.of_kind(Kind.GPU)}
        for incident in situation.incidents:  # a burn-in lasts for hours, and only one step runs at a time
            if incident.faulty and incident.clock > self._since and incident.lead.subject not in gpus:
                return f"{incident.lead.reason.name} comes first"
        return self._guards.against(Act.TEST_ON_ORDER, situation)

    def _against_scheduled(self, situation: Situation) -> str:
        repair = self._state.repair
        if situation.busy_gpus:
            return "the node has work"
        if repair.plan or situation.node.out_of_service or (situation.has_faults and not repair.testing):
            return "the node is faulty or out of service"
        return self._guards.against(Act.TEST_ON_SCHEDULE, situation)

    def keeps_off(self, situation: Situation) -> Target | None:
        """What the node is to be cordoned for, if the order calls for that. A test that will be refused does not."""
        order = self.order
        if order is None or order.occasion is not Occasion.BY_HAND or self._state.repair.testing:
            return None
        gpus = {part.id for part in self._state.baseline.of_kind(Kind.GPU)}
        return None if order.is_refused(situation.busy_gpus, gpus) else self._target

    def next_step(self, situation: Situation) -> Step:
        assert self.order is not None
        if self.order.occasion is Occasion.SCHEDULE and not self.has_slot:
            return Step(TAKE_SLOT, self._target, test=self.order)
        order = replace(self.order, yields=not _is_kept_off(situation.node), past=past_of(self._state))
        return Step(SITE_TEST if order.site else GPU_TEST, self._target, test=order)

    def end(self, diagnosis: Diagnosis, situation: Situation, *, ran: bool = False) -> None:
        order, self.order = self.order, None
        if order is None:
            return
        self.progress = Progress(1, "", diagnosis)
        if order.occasion is Occasion.NEW_NODE and ran:
            self._state.repair.tested_as = situation.node.uid
        found = "not tested" if diagnosis.verdict is Verdict.UNKNOWN else diagnosis.verdict
        message = ": ".join(filter(None, [f"Ended {self._target.summary} as {found}", diagnosis.summary]))
        fields: dict[str, Any] = {"verdict": diagnosis.verdict, "level": diagnosis.level, "occasion": order.occasion}
        self._events.add(EventType.TEST_ENDED, f"{message.rstrip('.')}.", None, **fields)

    def _begin(self, order: Order, summary: str, situation: Situation) -> None:
        self.order, self.progress, self.has_slot = order, Progress(0, "starting"), False
        self._target, self._since = Target(summary=summary), situation.now.clock

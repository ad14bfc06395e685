"""The site's test. A repair's incident stays open until it passes, and no node is released without it."""

from collections.abc import Mapping
from typing import NamedTuple

from ..health.own_reasons import TEST_FAILED
from ..model.event_types import EventType
from ..model.findings import Action, Finding
from ..model.repair import SITE_TEST, Outcome, Plan
from ..model.settings import Settings
from ..model.state import State
from .attempts import Attempts
from .events import RepairEvents
from .remediation import Remediation
from .situation import Situation


class TestResult(NamedTuple):
    """For health to record."""

    incident: str
    failure: Finding | None


class Testing:
    def __init__(
        self,
        settings: Settings,
        remedies: Mapping[str, Remediation],
        state: State,
        attempts: Attempts,
        events: RepairEvents,
    ) -> None:
        self._is_set = settings.repair.test is not None
        self._remedies = remedies
        self._repair = state.repair
        self._attempts = attempts
        self._events = events
        self._passed = False  # since the last fault, repair, hold or maintenance

    def follow(self, situation: Situation, faulty: bool) -> None:
        if plan := self._repair.plan:
            self._passed = plan.tested
        elif faulty or situation.maintenance or self._repair.held_by_hand:
            self._passed = False

    @property
    def due_before_release(self) -> bool:
        return self._is_set and not self._passed

    def is_awaited(self, plan: Plan, situation: Situation) -> bool:
        """Whether the plan's remedy has begun, and its result is still to be tested. That needs smid's cordon."""
        node = situation.node
        cordoned = self._repair.claimed if node.problem else node.ours
        return self._is_set and cordoned and bool(plan.boot) and not plan.tested

    def is_due(self, plan: Plan, situation: Situation) -> bool:
        """Whether the repair's fault is gone, and nothing else would fail the test."""
        if not self.is_awaited(plan, situation) or self._attempts.faults_left(plan, situation) != []:
            return False
        return situation.fit_for_work or (self._attempts.is_overdue(plan, situation) and not situation.has_faults)

    def finished(self, outcome: Outcome, said: str, situation: Situation) -> TestResult | None:
        if outcome in (Outcome.CANCELLED, Outcome.WAIT):
            return None
        # Jobs that are still there would fail it, and may run for days, so the node then goes back untested.
        plan, self._passed = self._repair.plan, outcome in (Outcome.DONE, Outcome.SKIPPED)
        target = plan.target if plan else self._repair.out_for
        message = f"site-test: {'not tested, since ' if outcome is Outcome.SKIPPED else ''}{said}"
        self._events.add(EventType.REPAIR_STEP, message, target, calm=True, step=SITE_TEST, outcome=outcome)
        if self._passed:
            if plan:  # it is verified once more, since the test's load may have brought the fault back
                plan.tested, plan.acted = True, situation.now.clock
            return TestResult("", None)
        failure = f"the site's test failed: {said}"
        if plan is None:
            self._attempts.hold(failure, target)
            return None
        self._attempts.conclude(plan, failure)
        # After a mild repair, or if it could not start, a failure is no ground for a harsher remedy.
        remedy = self._remedies.get(plan.remedy)
        action = remedy.action if remedy and remedy.disruptive and outcome is Outcome.FAILED else None
        if action is None:
            self._attempts.hold(failure, target)
        return TestResult(plan.target.incident, TEST_FAILED.on(plan.target.subject, said, action=action or Action.NONE))

"""The tests that a node owes before its release: smid's own of its GPUs, then the site's.

A repair's incident stays open until they have passed.
"""

from collections.abc import Mapping
from typing import NamedTuple

from ..health.gpu_tests import past_of
from ..health.own_reasons import FORGOTTEN, GPU_TEST_FAILED, TEST_FAILED
from ..model.diagnosis import Diagnosis, Level, Order, Tested
from ..model.event_types import EventType
from ..model.findings import Action, Finding, Verdict
from ..model.gpu import DRIVER
from ..model.incident import Signal
from ..model.pci import Kind
from ..model.repair import GPU_TEST, SITE_TEST, Outcome, Plan, Step, Target
from ..model.settings import Settings
from ..model.state import State
from ..model.text import counted
from . import ladder
from .attempts import Attempts
from .events import RepairEvents
from .remediation import Remediation
from .situation import Situation


class TestResult(NamedTuple):
    """How the site's test ended, for health to record."""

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
        self._settings = settings
        self._remedies = remedies
        self._state = state
        self._repair = state.repair
        self._attempts = attempts
        self._events = events

    # What is owed

    def take_up(self) -> None:
        """A pass does not outlive the daemon, and a store of release 0.1.0 says nothing of what is owed."""
        out_for = self._repair.out_for
        if out_for is None or out_for.incident:
            self._repair.owed.add(SITE_TEST)
        if out_for is None or out_for.kind in (Kind.GPU, Kind.NVSWITCH):
            self._repair.owed.add(GPU_TEST)

    def follow(self, situation: Situation, faults: list[Signal]) -> None:
        """`faults` are those that keep the node out. A debt outlives its cause, and goes with a pass or a release."""
        repair, plan = self._repair, self._repair.plan
        faults = [signal for signal in faults if signal.key not in situation.mended]
        repairing = plan is not None and repair.running is not None and self._attempts.is_remedy(repair.running)
        if not repair.claimed:
            repair.owed, repair.proof = set(), ""
            return
        if faults or repairing or repair.held or situation.maintenance:
            repair.owed.add(SITE_TEST)
        disrupting = plan is not None and repairing and ladder.is_disruptive(plan, self._remedies)
        if disrupting or repair.held_by_hand or any(map(self._is_of_gpus, faults)):
            repair.owed.add(GPU_TEST)
        if self._settings.repair.test is None:
            repair.owed.discard(SITE_TEST)
        if not (self._settings.test.automatic and self._state.baseline.of_kind(Kind.GPU)):
            repair.owed.discard(GPU_TEST)

    def _is_of_gpus(self, signal: Signal) -> bool:
        kind = ladder.kind_of(signal.subject, self._state.baseline, self._settings)
        return kind in (Kind.GPU, Kind.NVSWITCH) or signal.subject == DRIVER or signal.reason == FORGOTTEN

    def next_step(self, situation: Situation) -> Step:
        repair = self._repair
        if GPU_TEST not in repair.owed:
            return Step(SITE_TEST)
        # A quick pass says little of what only a longer test found.
        deep = any(tested.level is not Level.QUICK for tested in self._last_failures())
        level = Level.STANDARD if deep else self._settings.test.level
        # Where only some GPUs are withdrawn, the others may get work at any moment.
        gpus = tuple(part.id for part in self._state.baseline.of_kind(Kind.GPU) if part.uuid in situation.node.only)
        order = Order(level=level, gpus=gpus, past=past_of(self._state))
        return Step(GPU_TEST, self._target or Target(), test=order)

    def _last_failures(self) -> list[Tested]:
        """Of the GPUs that are there, and have not passed since."""
        present = (self._state.gpu_tests.get(part.uuid or "", []) for part in self._state.baseline.of_kind(Kind.GPU))
        judged = ([tested for tested in history if tested.gpu.verdict is not Verdict.UNKNOWN] for history in present)
        return [history[-1] for history in judged if history and history[-1].gpu.verdict is Verdict.FAULTY]

    @property
    def _target(self) -> Target | None:
        return self._repair.plan.target if self._repair.plan else self._repair.out_for

    def is_awaited(self, plan: Plan, situation: Situation) -> bool:
        """Whether the plan's remedy has begun, and its result is still to be tested. That needs smid's cordon."""
        node = situation.node
        cordoned = self._repair.claimed if node.problem else node.ours
        return bool(self._repair.owed) and cordoned and bool(plan.boot)

    def is_due(self, plan: Plan, situation: Situation) -> bool:
        """Whether the repair's fault is gone, and nothing else would fail the test."""
        if not self.is_awaited(plan, situation) or self._attempts.faults_left(plan, situation) != []:
            return False
        return situation.fit_for_work or (self._attempts.is_overdue(plan, situation) and not situation.has_faults)

    def rungs(self) -> dict[str, Action]:
        """The action by which a part has just been repaired."""
        plan = self._repair.plan
        remedy = self._remedies.get(plan.remedy) if plan else None
        return {plan.target.subject: remedy.action} if plan and remedy and remedy.action else {}

    # How they end

    def gpus_tested(self, diagnosis: Diagnosis, broke_down: bool, situation: Situation) -> None:
        """A failure is health's to record, as a finding on that GPU."""
        repair, plan, target = self._repair, self._repair.plan, self._target
        failed = {gpu.pci: gpu for gpu in diagnosis.gpus if gpu.verdict is Verdict.FAULTY}
        repair.proof = _proof(diagnosis, len(self._state.baseline.of_kind(Kind.GPU)))
        outcome = {Verdict.FAULTY: Outcome.FAILED, Verdict.UNKNOWN: Outcome.SKIPPED}.get(
            diagnosis.verdict, Outcome.DONE
        )
        message = f"GPU test: {repair.proof}."
        self._events.add(EventType.REPAIR_STEP, message, target, calm=True, step=GPU_TEST, outcome=outcome)
        # A test that hangs is no test that cannot be run, and smid's own repair does not excuse an earlier failure.
        if not failed and (broke_down or (plan and self._last_failures())):
            why = f"{'its GPU test broke down' if broke_down else 'a GPU that failed was not tested again'}"
            if plan:
                self._attempts.conclude(plan, why)
            self._attempts.hold(": ".join(filter(None, [why, diagnosis.summary.rstrip(".")])), target)
        elif not failed:
            self._paid(GPU_TEST, situation)
        elif plan and (gpu := failed.get(plan.target.subject)):
            self._attempts.conclude(plan, f"{GPU_TEST_FAILED.name}: {gpu.summary.rstrip('.')}")
        elif plan:
            self._attempts.conclude(plan, success="cured its fault, but another part failed the test")

    def site_tested(self, outcome: Outcome, said: str, situation: Situation) -> TestResult | None:
        plan, target = self._repair.plan, self._target
        message = f"The site's test: {'not tested, since ' if outcome is Outcome.SKIPPED else ''}{said}"
        self._events.add(EventType.REPAIR_STEP, message, target, calm=True, step=SITE_TEST, outcome=outcome)
        # Jobs that are still there would fail it, and may run for days, so the node then goes back untested.
        signals = (signal for incident in situation.incidents for signal in incident.signals)
        has_failed = any(signal.reason.name == TEST_FAILED.name for signal in signals)
        if outcome is Outcome.DONE or (outcome is Outcome.SKIPPED and not has_failed):
            self._paid(SITE_TEST, situation)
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

    def _paid(self, test: str, situation: Situation) -> None:
        self._repair.owed.discard(test)
        if plan := self._repair.plan:  # it is verified once more, since the load may have brought the fault back
            plan.acted = situation.now.clock


def _proof(diagnosis: Diagnosis, present: int) -> str:
    """What may be said of the GPUs, as a clause."""
    why = diagnosis.summary.rstrip(".")
    if diagnosis.verdict is Verdict.HEALTHY:
        busy = present - len(diagnosis.gpus)
        rest = f", and {busy} in service {'was' if busy == 1 else 'were'} left alone" if busy > 0 else ""
        return f"{counted(len(diagnosis.gpus), 'GPU')} passed the {diagnosis.level} test{rest}"
    if diagnosis.verdict is Verdict.UNKNOWN:
        return f"not tested: {why}"
    return f"the {diagnosis.level} test found it {diagnosis.verdict}: {why}"

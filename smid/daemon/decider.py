"""Every decision, as one function of an input and the time. It does no I/O, so a test can replay a year of it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from ..health import gpu_tests, own_reasons
from ..health.catalog import Catalog
from ..health.engine import Health
from ..health.verdicts import status_of, verdict_of
from ..inventory.accounting import Accounts
from ..inventory.hardware import take_inventory
from ..inventory.usage import Usages
from ..inventory.vitals import with_vitals
from ..model.clock import Now
from ..model.diagnosis import Progress
from ..model.errors import SmidError
from ..model.event import Event
from ..model.event_types import EventType
from ..model.findings import Recovery, Severity, Verdict
from ..model.incident import Incident
from ..model.node import NodeView
from ..model.reading import Reading, Unknown, value_or
from ..model.repair import GPU_TEST, Step
from ..model.state import State
from ..model.status import Status
from ..repair.dispatcher import Dispatcher
from ..repair.lifecycle import Lifecycle
from ..repair.remediation import Remediation
from ..repair.situation import Situation
from .commands import CommandHandler, record_of
from .gpu_test_run import GpuTestRun
from .inputs import (
    Evicted,
    Input,
    LogGap,
    LogRead,
    LogState,
    OperatorCommand,
    PluginRan,
    SaveUndo,
    SnapshotRead,
    StepFinished,
    StoreState,
    TestDue,
    Undone,
)
from .maintenance import follow_maintenance

_LOG_NOT_READ = Unknown("the kernel log has not been read yet")
_NODE_NOT_ASKED = NodeView(problem="the scheduler has not been asked yet")
_GAP_EVENTS = 60  # seconds between two events about lost log records


@dataclass
class Effects:
    """What the caller must do, in this order."""

    events: list[Event] = field(default_factory=list)  # store, with the state and `closed`
    closed: list[Incident] = field(default_factory=list)
    save: bool = False  # store the state even with no events
    steps: list[Step] = field(default_factory=list)  # start, once that is done
    cancel: bool = False  # the running step
    read_host: bool = False  # take a snapshot now
    answer: object = None  # to a request; an exception refuses it


def _marks(node: NodeView) -> tuple[bool, ...]:
    return node.ours, node.theirs, node.flagged


class Decider:
    """Gives each input to health or to the life cycle, which know nothing of each other, and gathers their effects."""

    def __init__(self, catalog: Catalog, remedies: Mapping[str, Remediation], state: State, now: Now) -> None:
        self.state = state
        self.counters: Counter[str] = Counter(kernel_records_lost=0, events=0)
        self.stopping = False  # no further step starts
        self.health = Health(catalog, state)
        self.lifecycle = Lifecycle(catalog.settings, remedies, state)
        self.dispatcher = Dispatcher(self.lifecycle, state)
        self._commands = CommandHandler(self.health, self.lifecycle, remedies, self._emit)
        self._settings = catalog.settings
        self._effects = Effects()
        self._usages = Usages(catalog.settings.host.idle_after)
        self._accounts = Accounts()
        self._node = _NODE_NOT_ASKED
        self._met_node = False
        self._log: Reading[bool] = _LOG_NOT_READ
        self._read_at: float | None = None
        self._stale_before = now.clock  # snapshots that began earlier may show a host that has since been repaired
        self._store_problem = ""
        self._test: GpuTestRun | None = None
        self._verdict: Verdict | None = None
        self._fit = False  # by the last snapshot
        self._lost, self._lost_told = 0, now.clock - _GAP_EVENTS
        if state.cursor.boot != now.boot:
            if state.cursor.boot:
                self._emit(Event(EventType.HOST_BOOTED, "The host has booted anew.", {"boot": now.boot}))
            state.cursor.boot, state.cursor.sequence = now.boot, None
        self.health.suspended = state.maintenance.active
        self.dispatcher.take_up(self._situation(now))
        self._collect()

    def step(self, input: Input, now: Now) -> Effects:
        self.state.cursor.clock = now.clock
        self._take(input, now)
        if event := follow_maintenance(self.state.maintenance, self._node, self._settings.host, now.clock):
            self._emit(event)
        if self.stopping and self._test and self._test.end:  # no more readings will come
            self._finish(self._test.end, now)
        self._suspend(now)
        self.health.log.flush(now.clock)
        self._report_gaps(now)
        self._collect()
        situation, effects = self._situation(now), self._effects
        effects.steps = [] if self.stopping else self.dispatcher.decide(situation)
        if any(step.name == GPU_TEST for step in effects.steps):
            self._test = GpuTestRun(self.health, now.clock)
        effects.cancel = self.dispatcher.must_cancel(situation)
        effects.save |= bool(effects.steps)
        self._suspend(now)
        return self._hand_over()

    def stop(self, now: Now) -> Effects:
        """What is left to store."""
        self.state.cursor.clock = now.clock
        self.health.log.flush(now.clock, everything=True)
        self._effects.events += self._accounts.close()
        self._effects.save = True
        return self._hand_over()

    def _take(self, input: Input, now: Now) -> None:
        effects, controls = self._effects, self.lifecycle.controls
        match input:
            case LogRead(records):
                effects.read_host |= self.health.read(records, now, backlog=self._log is not True)
                if records[-1].sequence is not None:
                    self.state.cursor.sequence = records[-1].sequence
            case SnapshotRead() if input.started >= self._stale_before:
                self._observe(input, now)
                if self._test and self._test.observe(input) and self._test.end:
                    self._finish(self._test.end, now)
            case LogState(reading):
                self._log, effects.read_host = reading, True
                self.health.snapshot = replace(self.health.snapshot, kernel_log=reading)
            case LogGap(lost):
                self.counters["kernel_records_lost"] += lost
                self._lost += lost
            case NodeView():
                effects.save |= self._node is _NODE_NOT_ASKED or _marks(input) != _marks(self._node)
                self._node = input
                if not input.problem:
                    self._explain_cordon(input, now)
            case PluginRan(name, counters):
                self.state.this_boot.plugins[name] = counters
            case StoreState(problem):
                self._store_problem = problem
            case StepFinished(step) if step.name == GPU_TEST and self._test and self._test.diagnosis:
                self._test.await_reading(input, now.clock)
                effects.read_host = True
            case StepFinished():
                self._finish(input, now)
            case Progress(diagnosis=diagnosis) if self._test:
                self._test.diagnosis = diagnosis
                if self.lifecycle.ordered.order and not diagnosis:
                    self.lifecycle.ordered.progress = input
            case TestDue():
                self.lifecycle.ordered.by_schedule(self._situation(now))
            case Evicted(names):
                controls.evicted(names)
            case SaveUndo(undo):
                controls.save_undo(undo)
                effects.save = True
            case Undone(undo, problem):
                controls.undone(undo, problem)
                effects.save = True
            case OperatorCommand(request, who):
                effects.save = effects.read_host = True
                try:
                    effects.answer = self._commands.handle(request, who, self._situation(now))
                except SmidError as refusal:
                    effects.answer = refusal
                if input.remote and (event := record_of(request, who, effects.answer)):
                    self._emit(event)
        self._collect()

    def _finish(self, end: StepFinished, now: Now) -> None:
        step, diagnosis = end.step, None
        if step.name == GPU_TEST and step.test and self._test:
            diagnosis, self._test = self._test.judged(), None
            if diagnosis:
                rungs = self.lifecycle.tests.rungs()
                gpu_tests.record(diagnosis, step.test.occasion, rungs, self.health.incidents, self.state, now)
                self._collect()
        result = self.dispatcher.finished(step, end.outcome, end.said, diagnosis, self._situation(now))
        self._collect()
        if isinstance(result, Recovery):
            self.health.recover(result, now)
        elif result:
            self.health.tested(result.incident, result.failure, now)
        self._effects.save = True
        self._effects.read_host |= self.state.repair.plan is not None or diagnosis is not None

    def _collect(self) -> None:
        """Take over what health and the life cycle have changed."""
        changes = self.health.take_changes()
        self._effects.events += changes.events + self.lifecycle.events.take()
        self._effects.closed += changes.closed
        for incident in changes.turned_faulty:
            self.lifecycle.controls.turned_faulty(incident)
        for subject in changes.replaced:
            self.lifecycle.controls.part_replaced(subject)

    def _emit(self, event: Event) -> None:
        self._collect()
        self._effects.events.append(event)

    def _hand_over(self) -> Effects:
        self._collect()
        effects, self._effects = self._effects, Effects()
        effects.events = [self.health.flight_recorder.described(event, self.state.baseline) for event in effects.events]
        self.counters["events"] += len(effects.events)
        return effects

    def _explain_cordon(self, node: NodeView, now: Now) -> None:
        """Open an incident for a cordon of smid's that the store knows nothing of, so that the node stays out."""
        if node.ours and not self.state.repair.claimed and not self._met_node:
            self.health.incidents.add(own_reasons.CHECK, own_reasons.FORGOTTEN.on(""), now)
        elif not node.ours:
            self.health.withdraw((own_reasons.FORGOTTEN,), "smid no longer keeps the node out", now)
        self._met_node = True

    def _observe(self, read: SnapshotRead, now: Now) -> None:
        baseline = msgspec.json.encode(self.state.baseline)
        if read.sequence is not None:  # or a restart would count the ordinary lines since as lost
            self.state.cursor.sequence = max(read.sequence, self.state.cursor.sequence or 0)
        self._effects.events += self._usages.update(read.snapshot, now.clock)
        self._effects.events += self._accounts.update(read.snapshot, now.clock)
        untested = self.lifecycle.untested_incident(self._situation(now))
        self.health.observe(replace(read.snapshot, kernel_log=self._log), now, keep_open=untested)
        self._effects.save |= baseline != msgspec.json.encode(self.state.baseline)
        if read.complete and self._log is not _LOG_NOT_READ:
            self._read_at = read.started
            before, self._verdict = self._verdict, verdict_of(self.health)
            mended = self.health.incidents.mended
            after_test = verdict_of(self.health, without=mended) if mended else self._verdict
            self._fit = after_test in (Verdict.HEALTHY, Verdict.DEGRADED)
            if self._verdict is not before:
                self._emit(Event(EventType.VERDICT, f"The node is {self._verdict}.", {"verdict": self._verdict}))
            if not self.health.suspended and (event := take_inventory(read.snapshot, self.state, now.clock)):
                self._emit(event)

    def _suspend(self, now: Now) -> None:
        """Suspend the checks during maintenance, and while smid itself works on the driver."""
        why = self.state.maintenance.active or self.state.repair.suspends_checks(now.boot)
        if why != self.health.suspended:
            self.health.suspended, self._stale_before, self._effects.read_host = why, now.clock, True
            self._verdict = Verdict.UNKNOWN if self._verdict is not Verdict.FAULTY else self._verdict
            self._fit = False

    def _report_gaps(self, now: Now) -> None:
        if self._lost and now.clock - self._lost_told >= _GAP_EVENTS:
            message = f"{self._lost:,} kernel log records were overwritten before smid could read them."
            self._emit(Event(EventType.LOG_GAP, message, {"count": self._lost}))
            self._lost, self._lost_told = 0, now.clock

    def _situation(self, now: Now) -> Situation:
        doubtful = any(waiting.finding.severity is Severity.FAULTY for waiting in self.health.waiting.values())
        return Situation(
            now=now,
            incidents=self.state.incidents,
            node=self._node,
            node_asked=self._node is not _NODE_NOT_ASKED,
            read_at=self._read_at,
            fit_for_work=self._fit and not doubtful,
            mended=self.health.incidents.mended,
            busy_gpus={use.gpu for use in value_or(self.health.snapshot.uses, ())},
            maintenance=self.state.maintenance.active,
            store_works=not self._store_problem,
        )

    @property
    def ready(self) -> bool:
        """Whether there is a verdict worth publishing. A restart must not flip the node's label to unknown."""
        return self._read_at is not None or any(incident.faulty for incident in self.state.incidents)

    @property
    def eager(self) -> bool:
        """Whether the next snapshot may decide something soon, so it is worth taking early."""
        repair, clock = self.state.repair, self.state.cursor.clock
        waiting = any(clock - found.since < 30 and not found.excuse for found in self.health.waiting.values())
        returning = self._node.ours and not repair.held and self._fit
        verifying = repair.plan is not None and repair.plan.acted is not None
        return waiting or self._test is not None or ((returning or verifying) and not repair.testing)

    def status(self, now: Now) -> Status:
        situation = self._situation(now)
        problems = {"store": self._store_problem, "scheduler": self._node.problem if situation.node_asked else ""}
        present = {part.uuid for part in self.state.baseline.parts.values()}
        status = replace(
            status_of(self.health, "daemon"),
            repair=self.dispatcher.status(situation),
            tests=[history[-1] for uuid, history in self.state.gpu_tests.items() if uuid in present],
            tested_as=self.state.repair.tested_as if self._settings.test.automatic else None,
            maintenance=self.state.maintenance.active,
            problems={part: problem for part, problem in problems.items() if problem},
        )
        return with_vitals(status, self.health.snapshot, self._usages, self.state, self._node.position)

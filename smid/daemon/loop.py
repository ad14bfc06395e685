"""The decision loop under one set of settings: inputs in, effects stored and carried out."""

import queue
import threading
import time
from collections.abc import Callable
from functools import partial

from msgspec.structs import asdict, replace

from ..health.baseline import is_cloned
from ..health.catalog import Catalog
from ..model.clock import Now
from ..model.control import AnyRequest, GetRecording, GetSnapshot, GetStatus, GetTest, SetMaintenance
from ..model.errors import SmidError
from ..model.event import Event
from ..model.event_types import EventType
from ..model.log import Source
from ..model.repair import CORDON, DRAIN, Outcome, Step, Undo
from ..model.state import State
from ..repair.runner import Reports, Runner
from ..support.cron import Cron
from .decider import Decider, Effects
from .inputs import (
    Evicted,
    Input,
    LogRead,
    OperatorCommand,
    SaveUndo,
    SnapshotRead,
    StepFinished,
    StoreState,
    TestDue,
    Tick,
    Undone,
)
from .readers import Readers
from .remote import answer_remotely
from .store_writer import TIDY_PAUSE, StoreWriter
from .timekeeping import Clock
from .wiring import Parts, kubernetes_of, outputs_of

_TICK, _BUSY_TICK = 20.0, 0.5  # on a quiet host the readings come first, and no tick is needed
_PUBLISH_BY = 0.1  # seconds, when inputs never let up
_HEAD_START = 0.05  # the longest that a reading and the outputs wait for a cordon, with whose requests theirs compete
_ANSWER_TIMEOUT = 15
_STEP_GRACE = 20  # seconds for a cancelled step to put things back before the daemon stops
_FLUSH = 3
_BLIND_AFTER = 120
_FRESH, _FRESH_BY = 0.5, 2  # seconds: the age of a fresh reading, and the longest wait for one


class Loop:
    def __init__(self, catalog: Catalog, writer: StoreWriter, make_parts: Callable[[Catalog, State], Parts]) -> None:
        self.settings = catalog.settings
        self.rebooted = False  # under a running daemon, as only a simulated or made-up host can
        self._writer = writer
        self._inputs: queue.SimpleQueue[Input] = queue.SimpleQueue()
        self._stop = threading.Event()
        self._parts = parts = make_parts(catalog, writer.store.state)
        first = parts.host.snapshot(quick=True)
        if cloned := is_cloned(writer.store.state.baseline, first.machine):
            writer.store.state = State()
            self._parts = parts = make_parts(catalog, writer.store.state)
        state = writer.store.state
        self._clock = Clock(state.cursor, first.machine.boot_id)
        state.cursor.offset = self._clock.offset
        now = self._clock.now()
        if cloned:
            self.note(
                Event(EventType.STATE_DISCARDED, "Discarded remembered hardware and incidents of another machine.")
            )
        self._decider = Decider(catalog, parts.remedies, state, now)
        self._readers = Readers(parts.host, catalog, self.post, lambda: self._clock.now().clock)
        reports = Reports(
            remember=self._remember,
            undone=lambda undo, problem: self.post(Undone(undo, problem)),
            evicted=lambda names: self.post(Evicted(names)),
            report_test=self.post,
            finished=lambda step, outcome, said: self.post(StepFinished(step, outcome, said)),
        )
        self._runner = Runner(self.settings, parts.remedies, parts.host, parts.cluster, reports)
        self._outputs = outputs_of(self.settings, parts.cluster, writer.store, self._decider.counters)
        schedule = self.settings.test.schedule
        self._cron = Cron(schedule, lambda: self.post(TestDue())) if schedule else None
        self._answer_remotely = partial(answer_remotely, catalog, partial(self.ask, remote=True))
        self._listens = False
        self._unsent = self._look_wanted = False
        self._head_start_ends = 0.0
        self._last_look = time.monotonic()
        self._handle(SnapshotRead(first, now.clock, complete=False))
        self.status = self._decider.status(now)
        self._published = 0.0

    def post(self, input: Input) -> None:
        self._inputs.put(input)

    def note(self, event: Event) -> None:
        self._writer.note(event, self.settings, self._clock.now())

    @property
    def ready(self) -> bool:
        return self._decider.ready

    @property
    def repairing(self) -> bool:
        """Whether a remedy or a test has the host in hand, and should not be cut short for a reload."""
        step = self._decider.state.repair.running
        remedy = self._parts.remedies.get(step.name) if step else None
        return bool(remedy and remedy.action) or self._decider.state.repair.testing

    def start(self) -> None:
        for output in self._outputs:
            output.start()
        threading.Thread(target=self._parts.cluster.watch, args=(self.post, self._stop), daemon=True).start()
        self._readers.start(self._decider.state.cursor.sequence)
        if self._cron:
            self._cron.start()

    def turn(self, longest: float = _TICK) -> None:
        """Take one input, or a tick if none comes."""
        repair = self._decider.state.repair
        in_hand = repair.claimed or repair.plan or repair.repair_slot or repair.undo
        busy = in_hand or self._decider.lifecycle.ordered.order or self._decider.state.incidents or self._writer.problem
        wait = TIDY_PAUSE if self._writer.tidying else _BUSY_TICK if busy else _TICK
        try:
            input = self._inputs.get(timeout=min(longest, self._head_start or wait))
        except queue.Empty:
            input = Tick()
        self._handle(input)
        if self._head_start:
            return
        if self._look_wanted:
            self._look_wanted = False
            self._readers.look()
        news = self._unsent or not isinstance(input, LogRead)  # most lines of a storm change nothing that is shown
        if (news and self._inputs.empty()) or time.monotonic() - self._published > _PUBLISH_BY:
            self._publish()

    @property
    def _head_start(self) -> float:
        """The seconds for which a cordon that has just begun still goes first."""
        return max(0.0, self._head_start_ends - time.monotonic()) if self._decider.state.repair.cordoning else 0.0

    @property
    def blind(self) -> bool:
        """Whether readings have stopped coming, though each has a deadline. An old verdict must not live on."""
        host = self.settings.host
        return time.monotonic() - self._last_look > host.interval + 3 * host.deadline + _BLIND_AFTER

    def _handle(self, input: Input) -> None:
        decider, now = self._decider, self._clock.now()
        if isinstance(input, SnapshotRead) and input.snapshot.machine.boot_id not in ("", now.boot):
            self.rebooted = True
            return
        if isinstance(input, OperatorCommand) and not input.answer.set_running_or_notify_cancel():
            return
        if isinstance(input, SnapshotRead):
            self._last_look = time.monotonic()
        effects = decider.step(input, now)
        self._record(effects, now)
        self._parts.host.nvml_allowed = not decider.health.suspended
        for step in effects.steps:
            self._run(step)
        if effects.cancel:
            self._runner.cancel()
        was_eager, self._readers.eager = self._readers.eager, decider.eager
        # The reader may have begun its long wait.
        self._look_wanted |= effects.read_host or (self._readers.eager and not was_eager)
        match input:
            case LogRead(records) if records[0].source is Source.KERNEL:
                self._readers.batch_judged()
            case SnapshotRead(complete=True) if not decider.health.suspended:
                self._readers.probe(decider.health.snapshot, decider.state)
            case SaveUndo():
                input.answer.set_result(not self._writer.problem)
            case OperatorCommand():
                self._publish()  # so that whoever asked sees the result at once
                input.answer.set_result(effects.answer)

    def _record(self, effects: Effects, now: Now) -> None:
        problem, self._writer.context["driver"] = self._writer.problem, self._decider.health.flight_recorder.driver
        self._unsent |= self._writer.record(effects, self._decider.state, self.settings, now)
        if problem != self._writer.problem:
            self.post(StoreState(self._writer.problem))

    def _run(self, step: Step) -> None:
        repair = self._decider.state.repair
        remedy = self._parts.remedies.get(step.name)
        if self._writer.problem and (step.name == DRAIN or (remedy and remedy.action)):
            self.post(StepFinished(step, Outcome.WAIT, "the store cannot be written"))
            return
        if step.name == CORDON:
            self._head_start_ends = time.monotonic() + _HEAD_START
        undo = [] if step.name == CORDON else repair.undo
        self._runner.start(step, self._decider.health.snapshot, undo, self._decider.state.baseline)

    def _remember(self, undo: Undo) -> bool:
        self.post(request := SaveUndo(undo))
        return bool(request.answer.result(_ANSWER_TIMEOUT))

    def _publish(self) -> None:
        self._published = time.monotonic()
        status = self._decider.status(self._clock.now())
        problems = status.problems | {output.name: output.problem for output in self._outputs if output.problem}
        before, self.status = self.status, replace(status, problems=problems, simulated=self._parts.host.simulated)
        self._writer.context |= asdict(status.position)
        if self.ready and (self._unsent or self.status != before):
            self._unsent = False
            for output in self._outputs:
                output.publish(self.status)
        if self.ready and not self._listens and (kubernetes := kubernetes_of(self.settings, self._parts.cluster)):
            self._listens = True
            kubernetes.listen(self._answer_remotely, self._stop)

    def ask(self, request: AnyRequest, who: str, remote: bool = False) -> object:
        """On other threads. Reads never wait for the loop."""
        if isinstance(request, GetStatus):
            return self.status
        if isinstance(request, GetSnapshot):
            if request.fresh:
                self._await_reading()
            return self._decider.health.snapshot
        if isinstance(request, GetRecording):
            return self._decider.health.flight_recorder.samples
        if isinstance(request, GetTest):
            return self._decider.lifecycle.ordered.progress
        self.post(asked := OperatorCommand(request, who, remote=remote))
        try:
            answer = asked.answer.result(_ANSWER_TIMEOUT)
        except TimeoutError:
            fate = "try again" if asked.answer.cancel() else "`smid events` will show what came of it"
            raise SmidError(f"the daemon is busy; {fate}") from None
        if isinstance(answer, SmidError):
            raise answer
        if isinstance(request, SetMaintenance) and request.seconds and not self._parts.host.close_nvml():
            raise SmidError("maintenance is on, but smid's NVML process is stuck in the driver and will not end")
        return answer

    def _await_reading(self) -> None:
        """Anyone may ask, so a reading that is only just in will do."""
        asked, before = time.monotonic(), self._decider.health.snapshot
        if asked - self._last_look >= _FRESH:
            self._readers.look()
            while self._decider.health.snapshot is before and time.monotonic() - asked < _FRESH_BY:
                time.sleep(0.02)

    def stop(self) -> None:
        self._runner.cancel()
        self._readers.stop()
        if self._cron:
            self._cron.stop()
        self._decider.stopping = True
        # What is in the queue was read from a log that may not be readable again.
        deadline = time.monotonic() + _STEP_GRACE
        repair = self._decider.state.repair
        while time.monotonic() < deadline and (repair.running or repair.cordoning or not self._inputs.empty()):
            self.turn(0.1)
        self._stop.set()
        self._record(self._decider.stop(now := self._clock.now()), now)
        self._publish()
        flushes = [threading.Thread(target=output.stop, args=[_FLUSH]) for output in self._outputs]
        for thread in flushes:
            thread.start()
        self._parts.host.close_nvml()
        for thread in flushes:
            thread.join()

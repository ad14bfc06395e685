"""A fleet in simulated time: a real `Decider` on each node, and everything around it made up.

Time jumps from one event to the next. A node is read often just after something has happened, then ever more rarely,
and not at all while nothing is wrong or under way.
"""

import copy
import heapq
import itertools
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from smid.daemon.decider import Decider
from smid.daemon.inputs import Input, LogRead, LogState, OperatorCommand, SnapshotRead, StepFinished, StoreState, Tick
from smid.extensions.loading import load_catalog
from smid.extensions.remediations import load_remediations
from smid.model.clock import Now
from smid.model.control import AnyRequest
from smid.model.event import Event
from smid.model.repair import DRAIN, Outcome, Step
from smid.model.settings import Settings, decode_setting
from smid.model.state import State
from tests.simulation.audit import Audit
from tests.simulation.host import Fault, Host, healthy
from tests.simulation.scheduler import Scheduler
from tests.simulation.steps import Running, Steps

_BOOT_TIME = 300
_READING_TIME = 0.05
_RELAPSE = 20  # seconds after a reset or a boot until an uncured fault is logged again


class World:
    """`haste` is the time to a node's next reading, as a share of the time since it last had news."""

    def __init__(self, size: int = 8, haste: float = 0.25, **settings: Any) -> None:
        table = {"mode": "repair", "node_name": "node", "kubernetes": {}} | settings
        self.settings = msgspec.convert(table, Settings, dec_hook=decode_setting)
        self.catalog = load_catalog(self.settings)
        self.remedies = load_remediations(self.settings)
        self.sound = healthy(size)
        self.haste = haste
        self.time = 0.0
        self.nodes: list[Node] = []
        self.scheduler = Scheduler(self)
        self.audit = Audit(self)
        self._agenda: list[tuple[float, int, Callable[[], object]]] = []
        self._order = itertools.count()

    def add(self, traits: Iterable[Fault] = ()) -> "Node":
        node = Node(self, f"node-{len(self.nodes)}", Host(self.sound, traits))
        self.nodes.append(node)
        node.start()
        return node

    def after(self, seconds: float, event: Callable[[], object]) -> None:
        heapq.heappush(self._agenda, (self.time + seconds, next(self._order), event))

    def run(self, seconds: float, until: Callable[[], object] = lambda: False) -> bool:
        """Returns whether `until` came true first."""
        end = self.time + seconds
        while self._agenda and self._agenda[0][0] <= end and not until():
            self.time, _, event = heapq.heappop(self._agenda)
            event()
        if not until():
            self.time = end
        return bool(until())


class Node:
    """A host and its daemon. It does what `smid.daemon.loop` does, and a crash loses all that it did not store."""

    def __init__(self, world: World, name: str, host: Host) -> None:
        self.world, self.name, self.host = world, name, host
        self.record = world.scheduler.register(self)
        self.steps = Steps(self)
        self.decider: Decider | None = None
        self.powered = True
        self.stored = msgspec.json.encode(State())
        self.events: list[Event] = []  # the stored ones
        self.store_works = True
        self._catalog = copy.copy(world.catalog)
        self._catalog.settings = replace(world.settings, node_name=name)
        self._inputs: deque[Input] = deque()
        self._unsaved: list[Event] = []
        self._store_problem = ""
        self._offset = self._news = 0.0
        self._life = self._poll = 0  # each ends the timers that were set before it changed

    @property
    def now(self) -> Now:
        return Now(self.host.boot, self.world.time + self._offset, self.world.time)

    # What can happen to it

    def suffer(self, fault: Fault) -> None:
        self.host.faults.append(fault)
        self._log(fault)
        if not fault.line or fault.harm != "none":
            self.stir(5)

    def recover(self, fault: Fault) -> None:
        if fault in self.host.faults:
            self.host.faults.remove(fault)
            self.world.audit.recovered(self, fault)
            if not fault.line or fault.harm != "none":
                self.stir(5)

    def treat(self, remedy: str) -> None:
        for fault in list(self.host.faults):
            if remedy in fault.cured_by:
                self.recover(fault)
            elif fault.line:
                self.world.after(_RELAPSE, partial(self._log, fault))

    def ask(self, request: AnyRequest) -> object:
        """A person's command. Returns its answer, or None if there is no daemon to ask."""
        if self.decider is None:
            return None
        self.post(asked := OperatorCommand(request))
        return asked.answer.result(0)

    def set_store(self, *, works: bool) -> None:
        self.store_works = works
        if works and self._store_problem and self.decider:  # as the recorder's retry would find
            self._save()
            self.post(Tick())

    def crash(self, down: float = 2) -> None:
        self.decider, self._life = None, self._life + 1
        self._timer(down, self.start)

    def reboot(self) -> None:
        self.crash(_BOOT_TIME)
        self.steps.going_down = False
        self.powered = self.record.busy = False
        self._timer(_BOOT_TIME - 1, self._boot)

    def _boot(self) -> None:
        self.host.boots, self.host.booted, self.host.log, self.powered = self.host.boots + 1, self.world.time, [], True
        self.steps.stopped.clear()
        self.treat("reboot")
        self.world.scheduler.fill(self)

    def _log(self, fault: Fault) -> None:
        if fault.line and self.powered and fault in self.host.faults:
            self.post(LogRead([self.host.write(fault.line)]))

    # The daemon

    def start(self) -> None:
        state = msgspec.json.decode(self.stored, type=State)
        if state.cursor.boot != self.host.boot:
            self._offset = state.cursor.clock - self.world.time
        self._inputs.clear()
        self._unsaved, self._store_problem = [], ""
        self.decider = Decider(self._catalog, self.world.remedies, state, self.now)
        self.world.audit.started(self, state)
        self.post(self.world.scheduler.view(self))
        self.post(LogState(True))
        if unread := self.host.log[state.cursor.sequence or 0 :]:
            self.post(LogRead(unread))
        self.stir(0)

    def post(self, input: Input) -> None:
        if self.decider:
            self._inputs.append(input)
            if len(self._inputs) == 1:
                while self._inputs:
                    self._handle(self.decider, self._inputs[0])
                    self._inputs.popleft()

    def _handle(self, decider: Decider, input: Input) -> None:
        effects = decider.step(input, self.now)
        self._unsaved += effects.events
        if effects.save or effects.events:
            self._save()
        self.world.audit.decided(self, input, effects)
        if isinstance(input, OperatorCommand):
            input.answer.set_result(effects.answer)
        for step in effects.steps:
            self._run(step)
        if effects.cancel:
            self.steps.cancelled = True
        if isinstance(input, StepFinished) and input.outcome is Outcome.QUEUED:
            return  # standing in line is no news
        if effects.read_host:
            self.stir(0.2)
        elif any(event.action != "repair-queued" and "incident" in event.fields for event in effects.events):
            self.stir(10)

    def _save(self) -> None:
        assert self.decider
        if self.store_works:
            self.stored = msgspec.json.encode(self.decider.state)
            self.events += self._unsaved
            self._unsaved = []
        if (problem := "" if self.store_works else "the disk is full") != self._store_problem:
            self._store_problem = problem
            self.post(StoreState(problem))

    def _run(self, step: Step) -> None:
        remedy = self.world.remedies.get(step.name)
        if self._store_problem and (step.name == DRAIN or (remedy and remedy.action)):
            self.post(StepFinished(step, Outcome.WAIT, "the store cannot be written"))
        else:
            self.world.audit.starting(self, step)
            self._timer(0, partial(self._advance, self.steps.run(step)))

    def _advance(self, running: Running) -> None:
        try:
            self._timer(next(running), partial(self._advance, running))
        except StopIteration as end:
            self.post(end.value)

    def _timer(self, seconds: float, event: Callable[[], object]) -> None:
        life = self._life
        self.world.after(seconds, lambda: life == self._life and event())

    def stir(self, seconds: float) -> None:
        """There is news, so read the host that soon."""
        self._news = self.world.time
        self._read_in(seconds)

    def _read_in(self, seconds: float) -> None:
        self._poll = poll = self._poll + 1
        self._timer(seconds, lambda: poll == self._poll and self._read())

    def _read(self) -> bool:
        if (decider := self.decider) is None:
            return False
        nvml, poll = not decider.health.suspended, self._poll
        snapshot = self.host.snapshot(self.world.time, nvml=nvml, outage=self.world.scheduler.outage)
        self._timer(_READING_TIME, partial(self._deliver, decider, SnapshotRead(snapshot, self.now.clock), poll))
        return True

    def _deliver(self, decider: Decider, looked: SnapshotRead, poll: int) -> None:
        self.post(looked)
        state, repair = decider.state, decider.state.repair
        in_hand = self.record.ours or repair.lift_asked is not None or self.record.marked != self.record.flagged
        in_hand = in_hand or repair.plan or repair.repair_slot or repair.undo or repair.paused_until is not None
        if poll == self._poll and (in_hand or state.incidents or state.maintenance.active or decider.health.waiting):
            quiet = self.world.time - self._news
            self._read_in(max(self.world.settings.host.interval, self.world.haste * quiet))

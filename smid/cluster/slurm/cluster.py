"""A Slurm node: a cordon is a drain whose reason starts `smid:`, and slots are marks in the nodes' comments.

Slurm has no compare-and-set. A node first says that it wants a slot, then reads every node, and goes on only if
there is room even with all who want one counted as holders. Of any that race, the last to speak sees all the others,
so no limit is passed. The first by name keep waiting and the rest step back, so that some get through.

The comment also has the daemon's note for `smid fleet`, which goes with a drain, or waits for the node's next read.
"""

import random
import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from enum import Enum, auto
from functools import partial

import msgspec

from ...model.findings import Verdict
from ...model.node import NodeView
from ...model.reading import UNSUPPORTED, Reading
from ...model.repair import Isolation
from ...model.settings import Settings, SlurmSettings
from ...model.snapshot import NodeReport
from ..base import ClusterError, OverBudget, Workload
from . import pace
from .note import Note
from .scontrol import PAUSE, PREFIX, Control, Marks, Node

_CLAIM_LIFE = 900  # far longer than taking a slot can last; then a dead node's claim stops counting
_ROUNDS = 8
_ROUND = 0.25
_FEW, _READS_OF_A_REFUSAL = 20, 3
_REFUSED_WAIT = 120  # seconds; the controller logs each refusal
_SINFO_WIDTH = 20  # of a reason in `sinfo -R`

# How many slots are free, given every node; and what to say when none is.
Room = Callable[[list[Node]], tuple[int, str]]


class _Kind(Enum):
    """The nodes of a kind share one rate of reads, so that a cluster drained for maintenance slows no repair."""

    URGENT = auto()  # smid has it in hand, or must drain it once it is resumed
    DRAINED = auto()  # by someone else
    IN_SERVICE = auto()


def _kind(marked: bool, theirs: bool, note: Note | None) -> _Kind:
    if marked or (theirs and note is not None and note.verdict is Verdict.FAULTY):
        return _Kind.URGENT
    return _Kind.DRAINED if theirs else _Kind.IN_SERVICE


class SlurmCluster:
    clients = None

    def __init__(self, settings: Settings, interval: float = 10) -> None:
        self._control = Control((settings.slurm or SlurmSettings()).scontrol, settings.node_name)
        self._budget = settings.budget
        self._interval = interval
        self._lock = threading.Lock()  # from a read until its view is posted, so that no older view follows a write
        self._view = NodeView(uid=settings.node_name)
        self._post: Callable[[NodeView], None] = lambda view: None
        self._reads, self._switch_reads = pace.Turn(pace.READS), pace.Turn(pace.SWITCH_READS)
        self._spent: dict[object, tuple[pace.Turn, str]] = {}  # by what was asked for: when to ask again, and why
        self._kinds: Counter[_Kind] = Counter()  # of all nodes, at the last poll
        self._note: Note | None = None
        self._refusal, self._refused_until = "", 0.0  # of the note

    def watch(self, post: Callable[[NodeView], None], stop: threading.Event) -> None:
        with self._lock:
            self._follow(self._poll)
            self._post = post
            post(self._view)
        while not stop.wait(self._interval * random.uniform(0.75, 1.25)):
            with self._lock:
                self._follow(self._poll)

    def refresh(self) -> None:
        with self._lock:
            self._follow(self._read)

    def publish(self, note: Note) -> None:
        """Have a coming poll write the note. Raises `ClusterError` if the last one was refused."""
        self._note = note
        if refusal := self._refusal:
            raise ClusterError(refusal)

    def report(self) -> Reading[NodeReport]:
        return UNSUPPORTED

    def cordon(self, why: str, isolation: Isolation) -> None:
        with self._in_line(isolation), self._changing() as node:
            if not (node.ours or node.theirs or isolation.held or isolation.amends):
                node = self._claim("cordon", partial(self._cordon_room, suspected=isolation.suspected))
            marks = replace(node.marks, wants="")
            if node.theirs or (isolation.amends and not node.ours):
                self._control.update(node, marks)
                return
            drain = () if node.ours else ("State=DRAIN", f"Reason={_reason(why)}")
            marks = replace(marks, drained=True, held=isolation.held, waiting=False)
            self._control.update(node, marks, *drain, note=self._news(node))

    def uncordon(self) -> None:
        """A drain names its owner, so smid needs no second mark for people."""

    def release(self) -> None:
        with self._changing() as node:
            if node.ours and "INVALID_REG" in node.state:
                # Slurm would take the comment and refuse the state, and so leave a drain that is nobody's.
                self._control.update(node, Marks(drained=True, repairs=node.marks.repairs))
                raise ClusterError(f"restart slurmd, whose last report Slurm refused: {_safe(node.reason)}")
            # RESUME would also call off an administrator's `scontrol reboot`.
            state = "UNDRAIN" if node.state & {"REBOOT_REQUESTED", "REBOOT_ISSUED"} else "RESUME"
            self._control.update(node, Marks(repairs=node.marks.repairs), *[f"State={state}"] * node.ours)

    def take_repair_slot(self, counted: bool = True) -> None:
        with self._in_line("repair"), self._changing() as node:
            if not node.marks.repairing:
                node = self._claim("repair", self._repair_room)
                repairs = (*node.marks.repairs, int(time.time())) if counted else node.marks.repairs
                self._control.update(node, replace(node.marks, wants="", repairing=True, repairs=repairs))

    def give_repair_slot(self) -> None:
        with self._changing() as node:
            self._control.update(node, replace(node.marks, wants="", repairing=False))

    def workloads(self) -> list[Workload]:
        return self._control.jobs()

    def evict(self, work: list[Workload], why: str) -> list[Workload]:
        return work

    def set_labels(self, labels: dict[str, str]) -> None:
        """Slurm has no labels."""

    def _cordon_room(self, nodes: list[Node], suspected: bool) -> tuple[int, str]:
        limit = self._budget.cordoned.of(len(nodes), suspected=suspected)
        taken = sum(node.ours and not node.marks.held for node in nodes)
        return limit - taken, f"the budget for drains ({limit}) is spent"

    def _repair_room(self, nodes: list[Node]) -> tuple[int, str]:
        at_once, hourly = self._budget.repairing.of(len(nodes)), self._budget.repairs_per_hour.of(len(nodes))
        return min(
            (at_once - sum(node.marks.repairing for node in nodes), f"the budget for repairs ({at_once}) is spent"),
            (hourly - sum(len(node.marks.last_hour) for node in nodes), f"this hour's repairs ({hourly}) are spent"),
        )

    def _claim(self, slot: str, room: Room) -> Node:
        """Returns the node, freshly read, once the slot is its to take. Its next write must end the claim."""
        if self._control.paused():  # a node that was healthy may not have asked for a while
            raise ClusterError(f"the cluster-wide switch {PAUSE} is set")
        nodes = self._control.nodes()
        node, (free, spent) = self._control.among(nodes), room(nodes)
        if free > 0:
            self._control.update(node, replace(node.marks, wants=slot, since=int(time.time())))
            for _ in range(_ROUNDS):
                nodes = self._control.nodes()
                node, (free, spent) = self._control.among(nodes), room(nodes)
                live = [each for each in nodes if each.marks.since > time.time() - _CLAIM_LIFE]
                queue = sorted(each.name for each in live if each.marks.wants == slot)
                if node.name not in queue[: max(free, 0)]:
                    break
                if len(queue) <= free:
                    return self._control.node()  # reading them all takes long enough for a person to step in
                time.sleep(_ROUND)
        marks = replace(node.marks, wants="", waiting=node.marks.waiting or slot == "cordon")
        self._control.update(node, marks, note=self._news(node))
        raise OverBudget(spent if free <= 0 else "other nodes are taking the last of the budget")

    @contextmanager
    def _in_line(self, wish: object) -> Iterator[None]:
        """When a switch fails, thousands wait for the budget. Beyond the first few, they take turns to ask again."""
        if wish in self._spent:
            turn, spent = self._spent[wish]
            if not turn.is_due(self._kinds[_Kind.URGENT] - _FEW):
                raise OverBudget(spent)
            del self._spent[wish]
        try:
            yield
        except OverBudget as error:
            turn = pace.Turn(pace.READS)
            turn.take(_READS_OF_A_REFUSAL)
            self._spent[wish] = turn, str(error)
            raise

    @contextmanager
    def _changing(self) -> Iterator[Node]:
        with self._lock:
            try:
                yield self._control.node()
            except ClusterError:
                # A write that failed may still have been made. The poll tells of an outage.
                with suppress(ClusterError):
                    self._show(self._read())
                raise
            self._show(self._read())

    def _follow(self, read: Callable[[], NodeView]) -> None:
        try:
            self._show(read())
        except ClusterError as error:
            self._show(msgspec.structs.replace(self._view, problem=str(error)))

    def _poll(self) -> NodeView:
        """A node can be read seldom, since every change and repair reads it afresh."""
        view, note = self._view, self._note
        kind = _kind(view.leftovers, view.theirs, note)
        if self._reads.is_due(self._kinds[kind]):
            nodes = self._control.nodes()
            node = self._control.among(nodes)
            self._kinds = Counter(_kind(each.marked, each.theirs, each.note) for each in nodes)
            self._show(view := self._view_of(node))
            self._reads.take()
            if time.monotonic() >= self._refused_until and self._news(node):
                self._reads.take(2)
                self._write_note()
            return view
        calm = note is not None and note.verdict is Verdict.HEALTHY and kind is not _Kind.URGENT and not view.problem
        if calm and not self._switch_reads.is_due(self._kinds.total()):
            return view
        self._switch_reads.take()
        return msgspec.structs.replace(view, problem="", switched_off=self._control.paused())

    def _news(self, node: Node) -> Note | None:
        """The note to write, if it has changed or a heartbeat is due."""
        note, last, now = self._note, node.note, time.time()
        if note and self._view.switched_off:  # `smid fleet` asks for the switch itself, which spares every node a write
            note = replace(note, paused=last is not None and last.paused)
        if note is None or (last == note and 0 <= now - last.heard < pace.heartbeat_period(self._kinds.total())):
            return None
        return replace(note, heard=int(now))

    def _write_note(self) -> None:
        try:
            node = self._control.node()  # again, or a comment that a person has set meanwhile would be lost
            self._control.update(node, node.marks, note=self._news(node))
            self._refusal = ""
        except ClusterError as error:
            self._refusal, self._refused_until = str(error), time.monotonic() + _REFUSED_WAIT

    def _read(self) -> NodeView:
        try:
            return self._view_of(self._control.node())
        except ClusterError:
            self._reads.give_back()  # the view may now be wrong
            raise

    def _view_of(self, node: Node) -> NodeView:
        return NodeView(
            uid=node.name,
            ours=node.ours,
            slotless=node.ours and node.marks.held,
            theirs=node.theirs,
            leftovers=node.marked,
            switched_off=self._control.paused(),
        )

    def _show(self, view: NodeView) -> None:
        if view != self._view:
            self._view = view
            self._post(view)


def _reason(why: str) -> str:
    """What comes before the first colon has the width of `sinfo -R` to itself, so that no half word trails it there."""
    label, _, rest = _safe(why).partition(": ")
    return f"{f'{PREFIX} {label}':{_SINFO_WIDTH - 2}}  {rest}".rstrip()


def _safe(text: str) -> str:
    """Without what scontrol, or a script that reads its output, would take for syntax."""
    return " ".join(re.sub(r"[^A-Za-z0-9.,:;()/_+%-]", " ", text).split())[:200].rstrip()

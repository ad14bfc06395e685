"""Everything that can reach the decision loop."""

from concurrent.futures import Future
from dataclasses import dataclass, field

from ..model.control import AnyRequest
from ..model.counters import Counters
from ..model.diagnosis import Progress
from ..model.log import LogRecord
from ..model.node import NodeView
from ..model.reading import Reading
from ..model.repair import Outcome, Step, Undo
from ..model.snapshot import Snapshot


@dataclass(frozen=True)
class Tick:
    """Only time has passed."""


@dataclass(frozen=True)
class SnapshotRead:
    snapshot: Snapshot
    started: float  # the clock when the reading began
    complete: bool = True
    sequence: int | None = None  # how far the kernel log was read, its ordinary lines included


@dataclass(frozen=True)
class LogRead:
    records: list[LogRecord]


@dataclass(frozen=True)
class LogState:
    reading: Reading[bool]


@dataclass(frozen=True)
class LogGap:
    lost: int


@dataclass(frozen=True)
class PluginRan:
    """A plug-in has run."""

    name: str
    counters: Counters


@dataclass(frozen=True)
class StoreState:
    problem: str


@dataclass(frozen=True)
class StepFinished:
    step: Step
    outcome: Outcome
    said: str


@dataclass(frozen=True)
class Evicted:
    names: list[str]


@dataclass(frozen=True)
class TestDue:
    """The schedule's time has come."""


@dataclass(frozen=True)
class Undone:
    undo: Undo
    problem: str


@dataclass(frozen=True)
class SaveUndo:
    undo: Undo
    answer: Future[object] = field(default_factory=Future)


@dataclass(frozen=True)
class OperatorCommand:
    request: AnyRequest
    who: str = "root"
    answer: Future[object] = field(default_factory=Future)
    remote: bool = False


Input = (
    Tick
    | SnapshotRead
    | LogRead
    | LogState
    | LogGap
    | PluginRan
    | StoreState
    | NodeView
    | StepFinished
    | Evicted
    | Progress
    | TestDue
    | Undone
    | SaveUndo
    | OperatorCommand
)

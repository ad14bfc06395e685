"""Everything that can reach the decision loop."""

from concurrent.futures import Future
from dataclasses import dataclass, field

from ..model.control import AnyRequest
from ..model.counters import Counters
from ..model.log import LogRecord
from ..model.node import NodeView
from ..model.reading import Reading
from ..model.repair import Outcome, Undo
from ..model.snapshot import Snapshot


@dataclass(frozen=True)
class Tick:
    """Only time has passed."""


@dataclass(frozen=True)
class Looked:
    snapshot: Snapshot
    started: float  # the clock when the reading began
    complete: bool = True
    sequence: int | None = None  # how far the kernel log was read, its ordinary lines included


@dataclass(frozen=True)
class Logged:
    records: list[LogRecord]


@dataclass(frozen=True)
class LogState:
    reading: Reading[bool]


@dataclass(frozen=True)
class LogGap:
    lost: int


@dataclass(frozen=True)
class Counted:
    """A plug-in has run."""

    name: str
    counters: Counters


@dataclass(frozen=True)
class StoreState:
    problem: str


@dataclass(frozen=True)
class Finished:
    outcome: Outcome
    said: str


@dataclass(frozen=True)
class Undone:
    undo: Undo
    problem: str


@dataclass(frozen=True)
class Remember:
    undo: Undo
    answer: Future[object] = field(default_factory=Future)


@dataclass(frozen=True)
class Asked:
    request: AnyRequest
    who: str = "root"
    answer: Future[object] = field(default_factory=Future)


Input = (
    Tick | Looked | Logged | LogState | LogGap | Counted | StoreState | NodeView | Finished | Undone | Remember | Asked
)

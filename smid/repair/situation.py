"""All that a decision about the node rests on, besides the repair state."""

from collections.abc import Set
from dataclasses import dataclass

from ..model.clock import Now
from ..model.findings import Clears
from ..model.incident import Incident, Key, Signal
from ..model.node import NodeView


@dataclass
class Situation:
    now: Now
    incidents: list[Incident]
    node: NodeView  # has a `problem` until the scheduler first answers
    node_asked: bool  # the scheduler has answered, or failed to
    read_at: float | None  # the clock when the last complete snapshot began; None before the first
    fit_for_work: bool  # by that snapshot, and nothing faulty is waiting out a window
    mended: Set[Key]  # signals that only wait for their repair's test. They leave the node fit for work.
    busy_gpus: Set[str]  # those that a job has
    maintenance: str
    store_works: bool

    @property
    def has_faults(self) -> bool:
        return any(signal.key not in self.mended for incident in self.incidents for signal in incident.faults)

    def is_live(self, signal: Signal) -> bool:
        """Whether it is known to hold now. What merely has not been disproved never starts a repair."""
        if self.read_at is None or signal.boot != self.now.boot or signal.recovered:
            return False
        return signal.reason.clears is not Clears.READING or signal.last >= self.read_at

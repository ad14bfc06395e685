"""All that a decision about the node rests on, besides the repair state."""

from dataclasses import dataclass

from ..model.clock import Now
from ..model.findings import Clears
from ..model.incident import Incident, Signal
from ..model.node import NodeView


@dataclass
class Situation:
    now: Now
    incidents: list[Incident]
    node: NodeView  # has a `problem` until the scheduler first answers
    node_asked: bool  # the scheduler has answered, or failed to
    read_at: float | None  # the clock when the last complete snapshot began; None before the first
    fit_for_work: bool  # by that snapshot, and nothing faulty is waiting out a window
    maintenance: str
    store_works: bool

    def is_live(self, signal: Signal) -> bool:
        """Whether it is known to hold now. What merely has not been disproved never starts a repair."""
        if self.read_at is None or signal.boot != self.now.boot or signal.recovered:
            return False
        return signal.reason.clears is not Clears.READING or signal.last >= self.read_at

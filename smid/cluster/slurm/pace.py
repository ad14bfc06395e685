"""How often a daemon turns to the controller. All of them share fixed rates, so more nodes bring no more load."""

import math
import random
import time

READS = 5  # a second, for each kind of node. scontrol fetches every node to show one.
SWITCH_READS = 100  # a second, for the healthy nodes in service. The answer is tiny.
_HEARTBEATS = 1  # a second. Each locks the controller's nodes, and has it save them.
_FASTEST_HEARTBEAT = 120  # seconds


def heartbeat_period(nodes: int) -> float:
    return max(_FASTEST_HEARTBEAT, nodes / _HEARTBEATS)


def silent_after(nodes: int) -> float:
    """A heartbeat that is due waits for the node's next read."""
    return 2 * heartbeat_period(nodes) + 60


class Turn:
    """One daemon's share of a rate."""

    def __init__(self, rate: float) -> None:
        self._rate = rate
        self._taken = -math.inf
        self._turns = 0.0

    def is_due(self, sharers: int) -> bool:
        return time.monotonic() >= self._taken + self._turns * sharers / self._rate

    def take(self, turns: int = 1) -> None:
        # Uneven, or daemons that started together would keep asking together.
        self._taken, self._turns = time.monotonic(), turns * random.uniform(0.5, 1.5)

    def give_back(self) -> None:
        self._taken = -math.inf

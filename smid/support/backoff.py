"""Pauses between tries."""

import random
from collections.abc import Callable


class Backoff:
    """A delay that grows each time it is taken, up to `longest`."""

    def __init__(self, first: float, longest: float, factor: float = 2) -> None:
        self._first, self._longest, self._factor = first, longest, factor
        self.delay = first

    def take(self) -> float:
        delay, self.delay = self.delay, min(self.delay * self._factor, self._longest)
        return delay

    def reset(self) -> None:
        self.delay = self._first


def jittered(seconds: float, uniform: Callable[[float, float], float] = random.uniform) -> float:
    """Between half and all of `seconds`, so that nodes that failed together do not retry together."""
    return seconds * uniform(0.5, 1)

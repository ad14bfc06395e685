"""The recent growth of counters. A lifetime total says nothing of today."""

from collections import deque


class Counters:
    """Keeps only the increases, and only for as long as they were last asked about."""

    def __init__(self) -> None:
        self._last: dict[tuple[str, str], int] = {}
        self._increases: dict[tuple[str, str], deque[tuple[float, int]]] = {}

    def growth(self, subject: str, name: str, value: int, window: float, clock: float) -> int:
        key = subject, name
        last, self._last[key] = self._last.get(key, value), value
        if value > last:  # a first or a lower value is only a new starting point
            self._increases.setdefault(key, deque()).append((clock, value - last))
        increases = self._increases.get(key)
        while increases and increases[0][0] <= clock - window:
            increases.popleft()
        return sum(step for _, step in increases) if increases else 0

    def forget(self, subject: str) -> None:
        """After a reset or a replacement, what grew before is not this device's growth."""
        for key in [key for key in self._last if key[0] == subject]:
            del self._last[key]
            self._increases.pop(key, None)

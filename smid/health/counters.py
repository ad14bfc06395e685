"""The recent growth of counters. A lifetime total says nothing of today."""

import math

import msgspec


class Counter(msgspec.Struct, array_like=True):
    last: int | None  # None takes the next value as it comes
    clock: float  # when it was read
    increases: list[tuple[float, int]] = []  # (clock, step), for as long as a rule asks about them


class Counters(msgspec.Struct):
    subjects: dict[str, dict[str, Counter]] = {}

    def growth(self, subject: str, name: str, value: int, window: float, clock: float) -> int | None:
        """None at the first look. A lower value is only a new starting point."""
        counters = self.subjects.setdefault(subject, {})
        if name not in counters:
            counters[name] = Counter(value, clock)
            return None
        counter = counters[name]
        if counter.last is not None and value > counter.last:
            # After a long gap between two readings, only its share of the step belongs to the window.
            share = window / max(window, clock - counter.clock)
            counter.increases.append((clock, math.ceil((value - counter.last) * share)))
        counter.last, counter.clock = value, clock
        if not counter.increases:
            return 0
        counter.increases = [increase for increase in counter.increases if increase[0] > clock - window]
        return sum(step for _, step in counter.increases)

    def skip(self) -> None:
        """What has grown since the last reading does not count."""
        for counters in self.subjects.values():
            for counter in counters.values():
                counter.last = None

    def forget(self, subject: str) -> None:
        """What grew before a reset or a replacement is not this device's growth."""
        self.subjects.pop(subject, None)

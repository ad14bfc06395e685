"""The recent growth of counters. A lifetime total says nothing of today."""

import msgspec


class Counter(msgspec.Struct, array_like=True):
    last: int
    increases: list[tuple[float, int]] = []  # (clock, step), for as long as a rule asks about them


class Counters(msgspec.Struct):
    subjects: dict[str, dict[str, Counter]] = {}

    def growth(self, subject: str, name: str, value: int, window: float, clock: float) -> int | None:
        """None at the first look. A lower value is only a new starting point."""
        counters = self.subjects.setdefault(subject, {})
        if name not in counters:
            counters[name] = Counter(value)
            return None
        counter = counters[name]
        if value > counter.last:
            counter.increases.append((clock, value - counter.last))
        counter.last = value
        if not counter.increases:
            return 0
        counter.increases = [increase for increase in counter.increases if increase[0] > clock - window]
        return sum(step for _, step in counter.increases)

    def forget(self, subject: str) -> None:
        """What grew before a reset or a replacement is not this device's growth."""
        self.subjects.pop(subject, None)

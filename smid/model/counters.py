"""The recent growth of counters, and what explains it. A lifetime total says nothing of today."""

import math
from collections.abc import Collection

import msgspec

CLEARED = "cleared"  # as a note: a person has closed an incident of this subject

_LONGEST_GAP = 3600  # seconds between two readings, past which a step may be anyone's work on the host
_EXPLAINS_FOR = 60  # seconds by which a count may lag behind the message about the same error


class Counter(msgspec.Struct, array_like=True):
    last: int | None  # None takes the next value as it comes
    clock: float  # when it was read
    increases: list[tuple[float, int]] = []  # (clock, step), for as long as a rule asks about them


class Note(msgspec.Struct, array_like=True):
    """That the log has given some reason for a subject."""

    clock: float
    history: bool = False


class Counters(msgspec.Struct, omit_defaults=True):
    """Each by subject."""

    subjects: dict[str, dict[str, Counter]] = {}
    notes: dict[str, dict[str, Note]] = {}  # by reason
    explained: dict[str, int] = {}  # how many of its uncorrected errors are no fault of today

    def growth(self, subject: str, name: str, value: int, window: float, clock: float) -> int | None:
        """None at the first look. A lower value is only a new starting point."""
        counters = self.subjects.setdefault(subject, {})
        if name not in counters or clock - counters[name].clock > max(window, _LONGEST_GAP):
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

    def unexplained(self, subject: str, errors: int, by: Collection[str], old: bool, clock: float) -> int:
        """The errors that came with no note named in `by`. With `old`, those of the first look are explained too."""
        notes = self.notes.get(subject, {})
        excuses = notes.keys() & by
        known = errors if excuses or (old and subject not in self.explained) else self.explained.get(subject, 0)
        self.explained[subject] = min(known, errors)
        for name in excuses:
            if name == CLEARED or clock - notes[name].clock > _EXPLAINS_FOR:
                del notes[name]
        return errors - self.explained[subject]

    def note(self, subject: str, reason: str, note: Note) -> None:
        self.notes.setdefault(subject, {})[reason] = note

    def skip(self) -> None:
        """What has grown since the last reading does not count."""
        for counters in self.subjects.values():
            for counter in counters.values():
                counter.last = None

    def clear(self, subject: str, clock: float) -> None:
        """A person has dealt with what has grown and what was logged so far."""
        self.subjects.pop(subject, None)
        self.notes[subject] = {CLEARED: Note(clock)}

    def forget(self, subject: str) -> None:
        for table in (self.subjects, self.notes, self.explained):
            table.pop(subject, None)

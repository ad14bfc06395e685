"""Counting what the log says: once for two sources, within a site's window, and folded when it storms."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from ..model.event import Event
from ..model.findings import Finding
from ..model.log import LogRecord, Source
from ..model.pci import pci_of
from ..model.text import printable

_SAME_XID = 5  # seconds within which NVML's event and the kernel's line may be the same Xid
_FOLD = 60  # seconds for which repeats become one event

Key = tuple[str, str]  # reason, subject


def notice(check: str, finding: Finding, count: int = 1, line: str = "") -> Event:
    """The event for a finding that opens no incident."""
    fields = {
        "check": check,
        "reason": finding.reason.name,
        "subject": finding.subject,
        "pci": pci_of(finding.subject),
        "severity": "info",
        "action": finding.action,
        "code": finding.code,
        "count": count,
        "lines": [printable(line)] if line else [],
    }
    return Event("finding", finding.headline + (f" {count:,} more times." if count > 1 else ""), fields)


def reaches(count: int, window: float, times: list[float], new: int, at: float) -> bool:
    """Add `new` occurrences to `times`, and say whether they make the count within the window."""
    times += [at] * min(new, count)
    while times and (len(times) > count or abs(at - times[0]) > window):
        del times[0]
    return len(times) >= count


@dataclass
class _Fold:
    check: str
    finding: Finding
    since: float
    repeats: int = 0


class Occurrences:
    def __init__(self) -> None:
        self._sources: dict[Key, tuple[float, Counter[Source]]] = {}
        self._folds: dict[Key, _Fold] = {}

    def is_new(self, finding: Finding, record: LogRecord, clock: float) -> bool:
        """False for the second report of something that the other source has told already."""
        key = finding.reason.name, finding.subject
        last, told = self._sources.get(key) or (clock, Counter())
        if clock - last > _SAME_XID:
            told.clear()
        self._sources[key] = clock, told
        most = max(told.values(), default=0)
        told[record.source] += 1
        return told[record.source] > most

    def fold(self, check: str, finding: Finding, line: str, clock: float) -> Event | None:
        """The first of a kind is an event at once. Repeats wait for `flush`."""
        key = finding.reason.name, finding.subject
        if fold := self._folds.get(key):
            fold.repeats += 1
            return None
        self._folds[key] = _Fold(check, finding, clock)
        return notice(check, finding, line=line)

    def flush(self, clock: float, everything: bool = False) -> Iterator[Event]:
        for key, fold in list(self._folds.items()):
            if everything or clock - fold.since >= _FOLD:
                if fold.repeats:
                    yield notice(fold.check, fold.finding, fold.repeats)
                    fold.since, fold.repeats = clock, 0
                else:
                    del self._folds[key]
        self._sources = {key: told for key, told in self._sources.items() if clock - told[0] <= _SAME_XID}
